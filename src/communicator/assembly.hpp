// Brings the ranks together. On each host the first to arrive, the founder, makes the segment, hands it to
// the others, and speaks for them at the hub. So ranks count as sharing a host only if that has worked.
#pragma once

#include <optional>
#include <vector>

#include "src/board/board.hpp"
#include "src/bootstrap/handout.hpp"
#include "src/bootstrap/unique_id.hpp"
#include "src/communicator/monitor.hpp"
#include "src/host/pace.hpp"
#include "src/topology/machine.hpp"

namespace tutti {

class Assembly {
 public:
  // Returns when every rank is seated and all agree on the terms.
  Assembly(const Ticket& ticket, int rank, int ranks, const Settings& settings);

  [[nodiscard]] const shm::Segment& segment() const { return *segment_; }
  [[nodiscard]] const Board& board() const { return *board_; }
  Monitor& monitor() { return *monitor_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  // This host's RDMA devices, the nearest to this rank first.
  [[nodiscard]] std::vector<std::string> nearest_devices() const;
  [[nodiscard]] host::Pace pace() const { return pace_; }
  // How long init has taken so far, and how much of that went on hwloc and on waiting for the other ranks.
  struct Times {
    Seconds all, topology, meeting;
  };
  [[nodiscard]] Times times() const { return {age_.waited(), topology_time_, meeting_time_}; }
  // The sockets at which the other ranks were told to call this one.
  ListeningSockets take_listener() { return std::move(listener_.sockets); }

 private:
  void enter(const Ticket& ticket, int ranks);
  [[nodiscard]] Card own_card() const;
  void take_seat(int ranks);
  void found(Handout& handout, const Ticket& ticket);
  void look_for_early_deaths(Handout& handout);
  void miss_founder();
  void check_arrivals();
  void give_up();
  void compare_cards() const;
  void refuse_other_hosts();
  void report_other_users() const;

  const int rank_;
  const Settings& settings_;
  const Patience age_;
  const topology::Whereabouts whereabouts_;
  const Locality locality_ = topology::locality_here(whereabouts_);
  const Seconds topology_time_ = age_.waited();
  Seconds meeting_time_{};
  Patience patience_;
  Listener listener_;
  std::optional<shm::Segment> segment_;
  std::optional<Board> board_;
  std::optional<Monitor> monitor_;
  Layout layout_;
  host::Pace pace_ = host::Pace::roomy;
  Grace founder_lost_;
  std::string lost_founder_;  // what happened there
};

}  // namespace tutti
