#include "src/communicator/router.hpp"

#include <fmt/ranges.h>

#include "src/communicator/call_counts.hpp"
#include "src/host/task.hpp"

namespace tutti {

Router::Router(Assembly& assembly, const Secret& secret, int rank, Settings& settings)
    : board_(assembly.board()),
      rank_(rank),
      // With no transport for host memory at all, set-up and split still need one.
      shares_memory_(settings.terms.allows_shm || settings.terms.networks == 0),
      on_one_board_(shares_memory_ && assembly.layout().hosts() == 1),
      region_({&assembly.segment(),
               Board::bytes(board_.ranks()) + CallCounts::table_bytes(assembly.layout().host_with(rank).size),
               board_.doorbells(), assembly.layout().host_with(rank).size, host::kHostChannels,
               shm::slot_bytes(assembly.layout().most_on_a_host(), !on_one_board_),
               // A failure reaches other hosts too late to stop the use of a buffer that its lender has taken
               // back.
               on_one_board_ ? &lent_ : nullptr},
              rank) {
  ListeningSockets listener = assembly.take_listener();
  bool all_shared = shares_memory_ && !(settings.gpus_need_network() && board_.all_have_gpus());
  for (int peer = 0; peer < board_.ranks(); ++peer) all_shared &= by_shared_memory(peer);
  if (all_shared) {
    names_ = "shm";
    return;
  }
  try {
    settings.network.nearest_devices = assembly.nearest_devices();
    switchboard_.emplace(std::move(listener), secret, board_, rank, settings, slot_bytes());
    switchboard_->join_grapevine(settings);
  } catch (const std::exception& error) {
    throw assembly.monitor().fail_all(as_error(error));
  }
}

Link* Router::link(int peer, int channel) {
  Link* link = by_shared_memory(peer) ? shared_.emplace_back(region_.open(peer, channel)).get()
                                      : switchboard_->link(peer, channel);
  if (link && switchboard_ && peer != rank_) note(*link);
  return link;
}

void Router::note(const Link& link) {
  used_.insert(link.name());
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  names_ = texts->insert(fmt::format("{}", fmt::join(used_, "+"))).first->c_str();
}

}  // namespace tutti
