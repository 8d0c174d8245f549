// The steps that bring the ranks of a new communicator together, for init, split, shrink and grow alike.
// Communicator::init takes them in order.
#pragma once

#include "src/bootstrap/unique_id.hpp"
#include "src/health/watchdog.hpp"
#include "src/topology/machine.hpp"
#include "transport/socket/fd_server.hpp"

namespace tutti {

class Bootstrap {
 public:
  // Reads this host's topology.
  Bootstrap(const BootstrapHandle& handle, int rank, int ranks, const Settings& settings);

  // The first rank of a host makes its segment, and the others get it from that rank. So ranks count as
  // sharing a host only if they can share memory.
  shm::Segment join_host();
  // `port` is null if this rank needs no network.
  [[nodiscard]] PeerInfo own_info(const StatusTable& table, const EventLoop& loop,
                                  const SharedPort* port) const;
  // Returns when every host's table has every rank.
  void await_all_ranks(const shm::Segment& segment, Watchdog& watchdog);
  // Throws unless all ranks have the same settings, and may take part.
  void check_peers(const StatusTable& table) const;
  // Returns when this rank's notices would reach the other hosts.
  void await_neighbours(Watchdog& watchdog);

  [[nodiscard]] const topology::Affinity& affinity() const { return affinity_; }

 private:
  void check_wait(const StatusTable* table, const std::function<std::string()>& describe);

  const BootstrapHandle& handle_;
  const int rank_;
  const int ranks_;
  const Settings& settings_;
  const topology::Affinity affinity_;
  const Locality locality_ = topology::locality_here(affinity_);
  WaitTimer timer_;
  std::optional<FdServer> server_;  // the leader's
  Descriptor to_leader_;
  std::string lost_leader_;  // what happened at a leader that stopped answering
  Debounce leader_lost_;
};

}  // namespace tutti
