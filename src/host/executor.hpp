// Runs schedules on host memory. It never waits: a task goes as far as it can and is resumed later, so that
// one thread can advance a whole group.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "src/host/fast_path.hpp"
#include "src/host/plans.hpp"
#include "src/host/tag_matcher.hpp"
#include "src/host/trace.hpp"

namespace tutti::host {

class Executor {
 public:
  Executor(Links& links, int rank, const Layout& layout, LinkCost within, LinkCost between,
           Preferences preferences);

  // While no task is running. Returns the call's plan if that has done it all; otherwise `stop` is where its
  // task must begin.
  const Plan* try_fast_path(const Operation& operation, CpuPressure cpu_pressure,
                            FastPath::Stop& stop) const {
    const FastPath& fast_path = fast_paths_[static_cast<std::size_t>(operation.call.kind)];
    return fast_path.serves(operation.call) && !operation.uneven &&
                   fast_path.run(operation, cpu_pressure, stop)
               ? &fast_path.plan()
               : nullptr;
  }
  // Fills in a fresh task, and returns its algorithm; null for a send or receive.
  const Algorithm* start(const Operation& operation, Task& task);
  // Takes each lane at most to the end of a tile, so that lanes and tasks share the thread. True if any
  // moved.
  bool advance(Task& task) { return trace_ ? advance_traced(task) : advance_plainly(task); }
  void add_waits(const Task& task, Waits& waits) const;

  // No collective before the one of this number is queued. It is 0 if none is.
  [[nodiscard]] std::uint32_t oldest_queued() const {
    return collectives_.started == collectives_.finished ? 0 : oldest_collective_;
  }

  Planner& planner() { return plans_.planner(); }
  [[nodiscard]] const TagMatcher& tag_matcher() const { return tag_matcher_; }
  // It must outlive all tasks.
  void trace_to(Trace* trace) { trace_ = trace; }

 private:
  struct Peer {
    std::array<Link*, kChannels> links{};
    Queue sends;
    Queue receives;
  };
  // The tiles of users' buffers that will be read next, to be fetched while results are streamed out.
  struct Lookahead {
    std::array<const std::byte*, 2> tiles{};
    [[nodiscard]] bool empty() const { return !tiles[0]; }
    void add(const std::byte* tile) { tiles = {tile, tiles[0]}; }
    const std::byte* take() { return std::exchange(tiles[0], std::exchange(tiles[1], nullptr)); }
  };
  class StepRun;

  bool advance_plainly(Task& task);
  bool advance_traced(Task& task);
  bool advance_lane(Task& task, const Lane& lane, Task::Cursor& cursor);
  Link* link_to(int peer, int channel);
  std::byte* scratch();

  Links& links_;
  int ranks_;
  std::size_t slot_bytes_;
  Plans plans_;
  std::array<FastPath, kCollectives + 2> fast_paths_;
  TagMatcher tag_matcher_;
  Trace* trace_ = nullptr;
  Queue collectives_;
  std::uint32_t oldest_collective_ = 0;  // the number of the one that is running, or ran last
  std::vector<Peer> peers_;
  std::vector<std::byte>
      scratch_;  // the schedule's slots, then one for a scaled tile of input, and one for a reduction

  Lookahead lookahead_;

  // The step being run.
  Call header_;  // of its messages, if that is not the task's call
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> destinations_;
  std::vector<Link*> receivers_;
  std::vector<Queue::Unflushed> senders_;
};

}  // namespace tutti::host
