// Gives each peer its transport: shared memory within the host, and a network otherwise.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "src/communicator/connection_manager.hpp"
#include "transport/shm/links.hpp"

namespace tutti {

class LinkTable final : public Links {
 public:
  // The FIFOs take the segment from `offset` on.
  LinkTable(const shm::Segment& segment, std::size_t offset, const StatusTable& table, const Layout& layout,
            int rank, const Settings& settings);

  // True if host or GPU memory takes a network to some peer. If so, connect() must follow.
  [[nodiscard]] bool needs_network() const { return needs_network_; }
  void connect(const std::shared_ptr<SharedPort>& port, const Secret& secret, Watchdog& watchdog,
               const Settings& settings) {
    connections_.emplace(port, secret, watchdog, settings, slot_bytes());
  }

  [[nodiscard]] std::size_t slot_bytes() const override { return region_.slot_bytes(); }
  Link* link(int peer, int channel) override;
  void confirm_zero_copy(int sender) override;

  // True if the ranks of each host share memory. All ranks have the same answer.
  [[nodiscard]] bool shares_memory() const { return shares_memory_; }
  [[nodiscard]] bool by_shared_memory(int peer) const {
    return peer == rank_ || (shares_memory_ && table_.is_local(peer));
  }
  // The result is null if no peer needs a network.
  ConnectionManager* connections() { return connections_ ? &*connections_ : nullptr; }
  // Returns the transports of the links so far, such as "shm+tcp". The text is never freed.
  [[nodiscard]] const char* names() const { return names_; }

 private:
  void note(const Link& link);

  const StatusTable& table_;
  const int rank_;
  const bool shares_memory_;
  const bool all_share_memory_;
  const bool needs_network_;
  shm::Region region_;
  std::vector<std::unique_ptr<Link>> shared_;
  std::optional<ConnectionManager> connections_;
  std::set<std::string_view> used_;
  std::atomic<const char*> names_ = needs_network_ ? "none" : "shm";  // a progress thread may set it
};

}  // namespace tutti
