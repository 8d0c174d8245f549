#include "src/communicator/link_table.hpp"

#include <fmt/ranges.h>

#include "src/communicator/call_counts.hpp"
#include "src/host/task.hpp"

namespace tutti {

LinkTable::LinkTable(Bootstrap& bootstrap, const Secret& secret, int rank, Settings& settings)
    : table_(bootstrap.table()),
      rank_(rank),
      // With no transport for host memory at all, set-up and split still need one.
      shares_memory_(settings.shared.allows_shm || settings.shared.networks == 0),
      on_one_board_(shares_memory_ && bootstrap.layout().hosts() == 1),
      region_({&bootstrap.segment(),
               StatusTable::bytes(table_.ranks()) +
                   CallCounts::table_bytes(bootstrap.layout().host_with(rank).size),
               table_.doorbells(), bootstrap.layout().host_with(rank).size, host::kHostChannels,
               shm::slot_bytes(bootstrap.layout().most_on_a_host(), !on_one_board_),
               // A failure reaches other hosts too late to stop the use of a buffer that its lender has taken
               // back.
               on_one_board_ ? &lent_ : nullptr},
              rank) {
  ListeningSockets listener = bootstrap.take_listener();
  bool all_shared = shares_memory_ && !(settings.gpus_need_network() && table_.all_have_gpus());
  for (int peer = 0; peer < table_.ranks(); ++peer) all_shared &= by_shared_memory(peer);
  if (all_shared) {
    names_ = "shm";
    return;
  }
  try {
    settings.network.nearest_devices = bootstrap.nearest_devices();
    connection_manager_.emplace(std::move(listener), secret, table_, rank, settings, slot_bytes());
    connection_manager_->join_grapevine(settings);
  } catch (const std::exception& error) {
    throw bootstrap.watchdog().fail_all(as_error(error));
  }
}

Link* LinkTable::link(int peer, int channel) {
  Link* link = by_shared_memory(peer) ? shared_.emplace_back(region_.open(peer, channel)).get()
                                      : connection_manager_->link(peer, channel);
  if (link && connection_manager_ && peer != rank_) note(*link);
  return link;
}

void LinkTable::note(const Link& link) {
  used_.insert(link.name());
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  names_ = texts->insert(fmt::format("{}", fmt::join(used_, "+"))).first->c_str();
}

}  // namespace tutti
