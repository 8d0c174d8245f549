// What the host hands to the kernel, and what the kernel keeps between launches. Plain data.
//
// A rank's calls form queues: one of collectives, and one for each direction of each pair. Tile t of every
// call belongs to stripe t % stripes, which has FIFOs, counters and scratch of its own and meets only the
// same stripe of its peers. A job is one stripe of one queue.
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/step.hpp"
#include "algorithms/tiling.hpp"
#include "cuda/kernel/fifo.hpp"
#include "tutti/reduction.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

inline constexpr int kMaxRanks = 384;
// The sources and destinations of the steps that all lanes are at: two-shot all-reduce has every rank on both
// sides. They fill most of a block's shared memory.
inline constexpr int kMaxEnds = 2 * kMaxRanks;
inline constexpr int kMaxThreads = 512;
inline constexpr int kWarpThreads = 32;
inline constexpr int kInlineTasks = 16;

inline constexpr int kCollectiveQueue = 0;
constexpr int queue_of(const Call& call) {
  return is_collective(call.kind) ? kCollectiveQueue : 1 + 2 * call.root + (call.kind == Kind::send ? 0 : 1);
}
constexpr int queue_count(int ranks) { return 1 + 2 * ranks; }

// A schedule in device memory.
struct Program {
  const Step* steps = nullptr;
  const int* order = nullptr;  // as in Schedule; null if that is empty
  int lane_count = 0;
  Lane lanes[kMaxLanes];
  int first_end[kMaxLanes] = {};  // where each lane's share of the ends starts
};

struct Peer {
  std::byte* inbox = nullptr;   // written by the peer
  std::byte* outbox = nullptr;  // the peer's inbox for this rank
  bool proxied = false;         // both are this rank's pinned memory, which its proxy mirrors
};

// Messages so far between this rank and one peer, on one channel and stripe.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

struct LaneCursor {
  std::uint64_t tile = 0;
  int step = 0;
  int repeat = 0;
};

// Where a job stands. Only the first three outlive a launch.
struct Cursor {
  std::uint32_t number = 0;  // of the queue's latest call
  std::uint64_t ended = 0;   // counted jobs so far
  int task = 0;
  LaneCursor lanes[kMaxLanes];
  std::uint64_t waiting_since = 0;  // nanoseconds; 0 while the job moves
  std::uint64_t next_look = 0;      // when to read the stop flag again
  bool noted = false;               // the job's note describes this wait
  bool done = false;
};

// A job's part of the status, in pinned memory. The job stores each word with release order and the host
// loads it with acquire order, so words read between two equal readings of `state` belong together.
struct KernelStatus {
  static constexpr std::uint64_t kFine = 0;
  static constexpr std::uint64_t kMismatch = ~std::uint64_t{0};
  std::uint64_t state = kFine;  // or the time at which the wait began
  std::uint64_t peer = 0;
  std::uint64_t heartbeats = 0;
  Header call;
  Header theirs;
  Header latest;            // the call last begun; only the first stripe of collectives writes it
  std::uint64_t ended = 0;  // the cursor's; publishes all that those jobs have sent
};

// All that belongs to one rank.
struct DeviceComm {
  int rank = 0;
  int ranks = 1;
  int collective_stripes = 1;
  Geometry geometry;
  const Peer* peers = nullptr;
  Traffic* traffic = nullptr;           // by peer, then FIFO
  KernelStatus* notes = nullptr;        // by slot
  std::byte* scratch = nullptr;         // by stripe
  const std::uint32_t* stop = nullptr;  // set by the host, in pinned memory; orders nothing

  // Each job has a slot, by queue and then stripe.
  [[nodiscard]] TUTTI_PORTABLE int first_slot(int queue) const {
    return queue == kCollectiveQueue ? 0 : collective_stripes + (queue - 1) * geometry.stripes;
  }
};

// One call. The tasks of a queue lie side by side, in order.
struct Task {
  const DeviceComm* station = nullptr;
  const Program* program = nullptr;
  Cursor* cursors = nullptr;        // of its queue, by stripe
  std::uint32_t* halted = nullptr;  // set by the rank's first job to give up, for all others; orders nothing
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  Call call;
  Reduction reduction;
  Tiling tiling;
  std::int32_t first_job = 0;  // the queue's jobs within the launch
  std::uint16_t queue = 0;
  std::uint8_t jobs = 0;
  bool flagged = false;  // its messages carry flags beside the data
  bool last = false;     // of its queue
  bool counted = false;  // a proxy stays awake until its jobs have ended
};

struct Arguments {
  // Tasks that are too many for one launch are first put in a table, by launches that do only that.
  Task* table = nullptr;
  bool fills_table = false;
  int task_count = 0;
  int jobs = 0;
  Task tasks[kInlineTasks];
};

static_assert(sizeof(Arguments) <= 4096);

// The kernel, for cudaLaunchKernel. It takes one Arguments.
const void* kernel();

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
