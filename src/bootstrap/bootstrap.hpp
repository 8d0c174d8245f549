// Brings the ranks together. On each host the first to arrive, the founder, makes the segment, hands it to
// the others, and speaks for them at the hub. So ranks count as sharing a host only if that has worked.
#pragma once

#include <optional>
#include <vector>

#include "src/bootstrap/unique_id.hpp"
#include "src/health/status_table.hpp"
#include "src/health/watchdog.hpp"
#include "src/host/cpu_pressure.hpp"
#include "src/topology/machine.hpp"
#include "transport/socket/fd_server.hpp"

namespace tutti {

class Bootstrap {
 public:
  // Returns when every rank is seated and all agree on the terms.
  Bootstrap(const BootstrapHandle& ticket, int rank, int ranks, const Settings& settings);

  [[nodiscard]] const shm::Segment& segment() const { return *segment_; }
  [[nodiscard]] const StatusTable& table() const { return *table_; }
  Watchdog& watchdog() { return *watchdog_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  // This host's RDMA devices, the nearest to this rank first.
  [[nodiscard]] std::vector<std::string> nearest_devices() const;
  [[nodiscard]] host::CpuPressure cpu_pressure() const { return cpu_pressure_; }
  // How long init has taken so far, and how much of that went on hwloc and on waiting for the other ranks.
  struct Times {
    Seconds all, topology, rendezvous;
  };
  [[nodiscard]] Times times() const { return {age_.waited(), topology_time_, meeting_time_}; }
  // The sockets at which the other ranks were told to call this one.
  ListeningSockets take_listener() { return std::move(listener_.sockets); }

 private:
  void enter(const BootstrapHandle& ticket, int ranks);
  [[nodiscard]] PeerInfo own_card() const;
  void take_seat(int ranks);
  void found(FdServer& fd_server, const BootstrapHandle& ticket);
  void look_for_early_deaths(FdServer& fd_server);
  void miss_founder();
  void check_arrivals();
  void give_up();
  void compare_cards() const;
  void refuse_other_hosts();
  void report_other_users() const;

  const int rank_;
  const Settings& settings_;
  const WaitTimer age_;
  const topology::Affinity affinity_;
  const Locality locality_ = topology::locality_here(affinity_);
  const Seconds topology_time_ = age_.waited();
  Seconds meeting_time_{};
  WaitTimer timer_;
  Listener listener_;
  std::optional<shm::Segment> segment_;
  std::optional<StatusTable> table_;
  std::optional<Watchdog> watchdog_;
  Layout layout_;
  host::CpuPressure cpu_pressure_ = host::CpuPressure::dedicated;
  Debounce founder_lost_;
  std::string lost_founder_;  // what happened there
};

}  // namespace tutti
