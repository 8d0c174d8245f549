#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "algorithms/catalogue.hpp"
#include "algorithms/tiling.hpp"
#include "src/host/open_links.hpp"
#include "src/host/reduce.hpp"
#include "transport/copy_chooser.hpp"
#include "tutti/detail/core/uneven.hpp"

namespace tutti::host {

struct Task;

// Tasks that use the same FIFOs run one after another.
struct Queue {
  struct Unflushed {
    Link* link;
    int peer;
    bool operator==(const Unflushed&) const = default;
  };
  std::vector<Unflushed> unflushed;  // the running task ends only when these are flushed
  Task* first = nullptr;             // the running task
  Task* last = nullptr;
};

// One call in progress.
struct Task {
  static constexpr int kNobody = -2;
  struct Cursor {
    std::uint64_t tile = 0;
    int step = 0;
    int repeat = 0;
    int awaited = kNobody;  // the peer that held this lane up when it last tried; may be TUTTI_ANY_RANK
    bool receiving = false;
    Link* link = nullptr;  // the link to that peer, if it is connected
  };
  // How the current tile is written to the output. Only a large call has a chooser.
  struct OutputCopy {
    CopyChooser* chooser = nullptr;
    CopyChoice choice;
    std::uint64_t bytes = 0;          // what the choice is for; 0 before the first
    std::chrono::nanoseconds time{};  // what the tile's steps have taken, if it is timed
  };
  // A tagged transfer has this in place of a schedule.
  struct Tagged {
    int peer = 0;  // a receive from any rank has its sender here once it has matched
    int* source = nullptr;
    std::size_t moved = 0;
    std::uint64_t serial = 0;  // for a send, its number among those to that peer
  };

  Call call;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  const Algorithm* algorithm = nullptr;
  const Schedule* schedule = nullptr;
  Tiling tiling;
  std::shared_ptr<const UnevenBlocks> uneven;  // if set, the tiling is that of the longest block
  Reduction reduction;
  ReduceKernel reduce_kernel = nullptr;
  Queue* queue = nullptr;  // null for a tagged receive
  Task* next = nullptr;    // in the queue
  bool in_place = false;
  bool stable_input = false;  // no step changes the input, so it may be sent zero-copy
  bool running = false;       // it has not yet left its queue
  int stripes = 1;
  std::size_t lanes_left = 0;
  std::array<Cursor, kMaxLanes> cursors;  // one for each lane, or for each stripe
  OutputCopy output_copy;
  Tagged tagged;
  std::uint64_t moves = 0;       // changes whenever the task makes progress
  std::optional<LinkLost> loss;  // once this is set, the task waits only for the watchdog's verdict
};

// Thrown when a message arrives that belongs to another call than the task's.
struct Mismatch : Error {
  Mismatch(const Call& expected, int sender, const Call& its_call)
      : Error(tuttiInvalidUsage, "ranks disagree on a call"),
        mine(expected),
        peer(sender),
        theirs(its_call) {}

  Call mine;
  int peer;
  Call theirs;
};

}  // namespace tutti::host
