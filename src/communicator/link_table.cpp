#include "src/communicator/link_table.hpp"

#include <fmt/ranges.h>

#include "src/host/open_links.hpp"

namespace tutti {

LinkTable::LinkTable(const shm::Segment& segment, std::size_t offset, const StatusTable& table,
                     const Layout& layout, int rank, const Settings& settings)
    : table_(table),
      rank_(rank),
      // With no transport for host memory at all, set-up and split still need one.
      shares_memory_(settings.shared.allows_shm || settings.shared.networks == 0),
      all_share_memory_(shares_memory_ && layout.hosts() == 1),
      needs_network_(!all_share_memory_ || (settings.gpus_need_network() && table.all_have_gpus())),
      region_({&segment, offset, table.doorbells(), layout.host_with(rank).size, host::kHostChannels,
               shm::slot_bytes(layout.most_on_a_host(), !all_share_memory_), settings.forced_copy},
              rank) {}

Link* LinkTable::link(int peer, int channel) {
  Link* link = by_shared_memory(peer) ? shared_.emplace_back(region_.open(peer, channel)).get()
                                      : connections_->link(peer, channel);
  if (link && connections_ && peer != rank_) note(*link);
  return link;
}

void LinkTable::confirm_zero_copy(int sender) {
#ifndef __SANITIZE_THREAD__  // which knows no fences
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
  if (table_.slot(sender).has_given_up.load(std::memory_order_acquire))
    fail(tuttiRemoteError, "{} gave up in the midst of a call. See its own error.", table_.who(sender));
}

void LinkTable::note(const Link& link) {
  used_.insert(link.name());
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  names_ = texts->insert(fmt::format("{}", fmt::join(used_, "+"))).first->c_str();
}

}  // namespace tutti
