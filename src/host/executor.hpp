// Runs schedules on host memory. It never waits: a task goes as far as it can and is resumed later, so that
// one thread can advance a whole group.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "src/host/plans.hpp"
#include "src/host/reduce.hpp"
#include "transport/link.hpp"
#include "tutti/operation.hpp"

namespace tutti::host {

// Tasks that use the same FIFOs run one after another.
struct Queue {
  struct Unflushed {
    Link* link;
    int peer;
    bool operator==(const Unflushed&) const = default;
  };
  std::vector<Unflushed> unflushed;  // the running task ends only when these are flushed
  std::uint32_t started = 0;
  std::uint32_t finished = 0;
};

// One call in progress.
struct Task {
  static constexpr int kNobody = -1;
  struct Cursor {
    std::uint64_t tile = 0;
    int step = 0;
    int repeat = 0;
    int awaited = kNobody;  // the peer that held this lane up when it last tried
    bool receiving = false;
    Link* link = nullptr;  // to that peer, if connected
  };

  Call call;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  const Schedule* schedule = nullptr;
  Tiling tiling;
  Reduction reduction;
  FoldKernel fold = nullptr;
  Queue* queue = nullptr;
  std::uint32_t turn = 0;
  bool steady_input = false;  // no step changes it
  bool running = false;
  std::size_t lanes_left = 0;
  std::array<Cursor, kMaxLanes> cursors;

  [[nodiscard]] bool done() const { return !running; }
  void add_waits(Waits& waits) const;
};

// Thrown at a message that belongs to another call than the task's.
struct Mismatch {
  int peer;
  Call theirs;
};

class Executor {
 public:
  Executor(Links& links, int rank, const Layout& layout, bool shares_memory, Preferences preferences);

  // Fills in a fresh task, and returns its algorithm; null for a send or receive.
  const Algorithm* start(const Operation& operation, Task& task);
  // Takes each lane at most to the end of a tile, so that lanes and tasks share the thread. True if any
  // moved.
  bool advance(Task& task);

 private:
  struct Peer {
    std::array<Link*, kChannels> links{};
    Queue sends;
    Queue receives;
  };
  class StepRun;

  bool advance_lane(Task& task, const Lane& lane, Task::Cursor& cursor);
  Link* link_to(int peer, int channel);
  std::byte* scratch();

  Links& links_;
  int ranks_;
  std::size_t slot_bytes_;
  Plans plans_;
  Queue collectives_;
  std::vector<Peer> peers_;
  std::vector<std::byte> scratch_;  // the schedule's slots, then one for a scaled tile of input

  // The step being run.
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> destinations_;
  std::vector<Link*> receivers_;
  std::vector<Queue::Unflushed> senders_;
};

}  // namespace tutti::host
