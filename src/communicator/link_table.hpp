// Gives each peer its transport: shared memory within the host, and the switchboard's otherwise.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "src/bootstrap/bootstrap.hpp"
#include "src/communicator/connection_manager.hpp"
#include "transport/shm/links.hpp"

namespace tutti {

class LinkTable final : public Links {
 public:
  // Completes the settings' network options if a network is needed.
  LinkTable(Bootstrap& bootstrap, const Secret& secret, int rank, Settings& settings);

  [[nodiscard]] std::size_t slot_bytes() const override { return region_.slot_bytes(); }
  Link* link(int peer, int channel) override;

  // Whether the ranks of a host do; the same on all ranks.
  [[nodiscard]] bool shares_memory() const { return shares_memory_; }
  [[nodiscard]] bool by_shared_memory(int peer) const {
    return peer == rank_ || (shares_memory_ && table_.is_local(peer));
  }
  // Whether a peer may be reading one of this rank's buffers in place.
  [[nodiscard]] bool has_zero_copy_sends() const { return lent_ > 0; }
  // Null if every peer is reached by shared memory.
  ConnectionManager* connection_manager() { return connection_manager_ ? &*connection_manager_ : nullptr; }
  // The transports of the links so far, such as "shm+tcp". The text is never freed.
  [[nodiscard]] const char* names() const { return names_; }

 private:
  void note(const Link& link);

  const StatusTable& table_;
  const int rank_;
  const bool shares_memory_;
  const bool on_one_board_;  // no host memory crosses a network
  std::atomic<int> lent_{0};
  shm::Region region_;
  std::vector<std::unique_ptr<Link>> shared_;
  std::optional<ConnectionManager> connection_manager_;
  std::set<std::string_view> used_;
  std::atomic<const char*> names_ = "none";  // a worker may set it
};

}  // namespace tutti
