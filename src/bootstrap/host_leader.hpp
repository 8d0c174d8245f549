// The first rank of a host to arrive is its leader. On the control thread it hands the host's segment to the
// other local ranks, speaks for them at the bootstrap root, and admits them once all hosts know all ranks.
#pragma once

#include "src/bootstrap/root.hpp"
#include "src/bootstrap/unique_id.hpp"
#include "src/health/watchdog.hpp"

namespace tutti {

class HostLeader {
 public:
  HostLeader(const BootstrapHandle& handle, FdServer server, const shm::Segment& segment, Watchdog& watchdog,
             const Settings& settings);

  // True once nobody needs it any more. It then rings the leader's doorbell.
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  void step(Waits& waits, Time now);
  void serve_local_ranks(Waits& waits);
  void talk_to_root(Waits& waits, Time now);
  void check_root(Time now);

  const BootstrapHandle& handle_;
  FdServer server_;
  const shm::Segment& segment_;
  Watchdog& watchdog_;
  const Settings& settings_;
  const StatusTable& table_ = watchdog_.status().table();
  const int rank_ = table_.leader();
  const RootHeader header_{random_word(), rank_};

  std::optional<RedialedConnection> root_;
  bool root_is_done_ = !handle_.root;
  bool root_has_answered_ = false;
  bool sent_done_ = false;
  bool sent_failure_ = false;
  Time refused_at_;
  Debounce port_closed_;
  Debounce ended_;
  std::atomic<bool> finished_{false};  // orders nothing
  EventLoop::Task task_;
};

}  // namespace tutti
