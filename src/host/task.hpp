#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "algorithms/catalogue.hpp"
#include "algorithms/tiling.hpp"
#include "src/host/reduce.hpp"
#include "transport/link.hpp"
#include "tutti/detail/core/uneven.hpp"

namespace tutti::host {

struct TagRequest;

inline constexpr int kTagChannel = kChannels;  // for tagged transfers
inline constexpr int kHostChannels = kChannels + 1;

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
  static constexpr int kNobody = -2;
  struct Cursor {
    std::uint64_t tile = 0;
    int step = 0;
    int repeat = 0;
    int awaited = kNobody;  // the peer that held this lane up when it last tried; may be TUTTI_ANY_RANK
    bool receiving = false;
    Link* link = nullptr;  // the link to that peer, if it is connected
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
  Queue* queue = nullptr;
  std::uint32_t turn = 0;
  bool in_place = false;
  bool stable_input = false;    // no step changes the input, so it may be sent zero-copy
  bool outgrows_cache = false;  // the output is too large to be worth keeping in the cache
  bool running = false;
  std::size_t lanes_left = 0;
  std::array<Cursor, kMaxLanes> cursors;
  TagRequest* tag_request = nullptr;  // set for a tagged transfer, which has no schedule or queue

  [[nodiscard]] bool done() const { return !running; }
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
