// What the host hands to the kernel, and what the kernel keeps between launches. Plain data.
//
// A rank's calls form queues: one of collectives, and one for each direction of each pair. Tile t of every
// call belongs to stripe t % stripes, which has FIFOs and scratch of its own and meets only the same stripe
// of its peers. NCCL calls a stripe a channel; here a channel is one of a stripe's FIFOs to a peer. A job is
// one stripe of one queue, and a team is the part of a block that runs it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/step.hpp"
#include "algorithms/tiling.hpp"
#include "cuda/kernel/fifo.hpp"
#include "tutti/detail/core/reduction.hpp"
#include "tutti/detail/core/uneven.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

inline constexpr int kMaxRanks = 384;
// The operands that a block's teams hold at once; an all-reduce may have every rank on both sides of a stage.
// They fill most of the block's shared memory.
inline constexpr int kMaxOperands = 2 * kMaxRanks + 32;
inline constexpr int kMaxThreads = 512;
inline constexpr int kWarpThreads = 32;
inline constexpr int kMaxTeams = 8;
inline constexpr int kInlineTasks = 16;

// ---- Programs ----

// A program is a schedule compiled into 8-byte words. Each lane is a list of stages, and each stage is a
// Stage followed by its OperandSpecs. A stage is one or more moves that start together, when all their peers
// are ready. A move reads its sources, reduces them if they are several, and writes its destinations.
struct alignas(8) Stage {
  std::uint16_t words = 0;  // the distance from this stage to the next
  std::uint16_t moves = 1;
  std::uint16_t sources = 0;  // of each move
  std::uint16_t destinations = 0;
  std::uint16_t repeats = 1;        // repeats run one after another
  std::uint16_t run = 0;            // see Step::run
  std::uint16_t first_operand = 0;  // an index among the team's operands
  bool finishes = false;
  bool is_wide = false;  // the moves are the members of one message, and only the first has specs

  [[nodiscard]] TUTTI_PORTABLE int operands() const { return moves * (sources + destinations); }
};

struct alignas(8) OperandSpec {
  std::uint16_t index = 0;  // the index of a block, or of a FifoEnd among the stripe's
  std::int8_t stride = 0;   // what each repeat adds to the index of a block
  Where where = Where::input;
  bool is_source = false;
  bool is_reordered = false;   // the block lies where DeviceComm::order says
  std::uint8_t ordinal = 0;    // its place among the messages on this FIFO that are prepared together
  std::uint8_t completes = 1;  // the number of those messages if this is the last of them, or else 0
};

// The small-message path takes a short program in another form: exactly this many Stages, and then all their
// specs.
inline constexpr int kSmallStages = kMaxLanes;
struct SmallForm {
  std::uint16_t first_word = 0;      // within the program
  std::uint16_t operands = 0;        // 0 if there is no such form
  std::uint16_t first_operands = 0;  // how many operands the first stage has
  std::uint8_t stages = 0;
  bool ends_locally = false;  // the last stage reduces, and writes to no peer
};

// Where a lane's stages lie in its program, and its share of the team's operands.
struct alignas(8) LaneSpec {
  std::uint16_t first_word = 0;
  std::uint16_t words = 0;
  std::uint16_t first_operand = 0;
  std::int16_t after = -1;  // see Lane::after
};

TUTTI_PORTABLE constexpr int fifo_ends_per_stripe(int ranks) { return kChannels * ranks * 2; }
constexpr int fifo_end_index(int channel, int peer, bool receives, int ranks) {
  return (channel * ranks + peer) * 2 + (receives ? 1 : 0);
}

TUTTI_PORTABLE constexpr int peer_in(int fifo_end_index, int ranks) { return fifo_end_index / 2 % ranks; }

// ---- State ----

struct alignas(16) LaneCursor {
  std::uint64_t tile = 0;
  int word = 0;  // where the lane's current stage starts, from the lane's first word
  int repeat = 0;
};

// Where a job stands. It is kept in GPU memory only while its team runs another job.
struct Cursor {
  LaneCursor lanes[kMaxLanes];
  std::uint64_t waiting_since = 0;  // nanoseconds; 0 while the job moves
  std::uint64_t next_check = 0;     // when to read the stop flag again
  int task = 0;
  bool reported = false;  // the job's KernelStatus describes a wait
  bool done = false;
};

// The state of a queue between launches. The last job of a launch to leave the queue updates it.
struct alignas(8) Queue {
  std::uint32_t number = 0;  // the number of the latest call
  std::uint32_t failed = 0;  // the FIFOs were left in the middle of a call, so they are never used again
  std::uint32_t left = 0;    // jobs of this launch that have left, and in the high half those that failed
  std::uint32_t counted_launches = 0;
  // Counts the jobs that reach a task with a barrier, and publishes earlier tasks.
  std::uint32_t arrivals = 0;
};

// What a job tells the host, in pinned memory. The job stores each word with release order and the host loads
// it with acquire order, so words read between two equal readings of `state` belong together.
struct KernelStatus {
  static constexpr std::uint64_t kFine = 0;
  static constexpr std::uint64_t kMismatch = ~std::uint64_t{0};
  std::uint64_t state = kFine;  // or a number for the wait, usually the time at which it began
  std::uint64_t peer = 0;
  std::uint64_t heartbeats = 0;
  Header call;
  Header theirs;
  // Only a queue's first stripe has these two.
  Header latest;                       // the collective that was begun last
  std::uint32_t counted_launches = 0;  // the queue's count; publishes all that those launches have sent
};

// One block of an uneven task. In an all-to-all only the two ranks that it joins know its count, so each
// block is cut and sent as it would be in an even call of that count.
struct alignas(16) UnevenBlock {
  Block place;
  std::uint64_t count_bits = 0;  // ORed into the first word of the task's header
  std::uint32_t tile = 0;
  std::uint32_t ll = 0;
};

// What a rank's calls share, and seldom need.
struct DeviceComm {
  const std::uint32_t* stop = nullptr;  // set by the host, in pinned memory; orders nothing
  KernelStatus* statuses = nullptr;     // by job slot
  Cursor* cursors = nullptr;            // by job slot
  const int* order = nullptr;           // see Schedule::order
  std::byte* scratch = nullptr;         // by stripe
  std::size_t scratch_bytes = 0;        // the scratch of one stripe
  UnevenBlock* blocks = nullptr;        // by stripe, 2 * ranks each: the blocks of the stripe's latest task
};

// ---- Launches ----

// One call. It holds all the addresses that a small call starts with, so that no load waits for another. The
// tasks of a queue lie side by side, in order.
struct alignas(16) Task {
  // For an uneven task this is the longest block's tiling, but with the most tiles of any block and the
  // output's total.
  Tiling tiling;
  LaneSpec lanes[kMaxLanes];
  Header header;  // the header of the task's messages, with no call number yet
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  const std::uint64_t* program = nullptr;
  FifoEnd* fifo_ends = nullptr;  // by stripe
  Queue* queue = nullptr;
  const DeviceComm* comm = nullptr;
  Reduction reduction;
  std::int32_t first_slot = 0;      // the status and cursor slot of the queue's first job
  std::int32_t first_job = 0;       // the index of the queue's first job within the launch
  std::int32_t first_block = 0;     // an index among the launch's uneven blocks, which follow its tasks
  std::uint16_t uneven_blocks = 0;  // counts the input's and the output's; 0 for an even task
  // Stripes cut each task differently, so one that uses an earlier task's memory waits for all the queue's
  // jobs to arrive at it. This numbers such tasks within the queue, and is 0 for the others.
  std::uint16_t barrier = 0;
  std::uint16_t jobs = 0;
  std::uint16_t stripes = 0;
  std::uint16_t position = 0;  // among the queue's tasks in this launch
  std::uint16_t ranks = 0;
  std::uint16_t operands = 0;  // how many operands the task's lanes hold at once
  SmallForm small;
  std::uint8_t lane_count = 0;
  Kind kind = Kind::send;
  DataType type = DataType::int8;
  bool ll = false;       // messages take the LL protocol, except to and from proxied peers
  bool last = false;     // this is the last task of its queue
  bool counted = false;  // a proxy stays awake until its jobs have ended
};

struct Arguments {
  // Tasks that are too many for one launch are first put in a table, by launches that do only that.
  Task* table = nullptr;
  bool fills_table = false;
  bool is_small = false;  // every task takes the small-message path, and every job has a team of its own
  int task_count = 0;
  int jobs = 0;
  int teams = 1;          // in each block
  int team_shift = 0;     // a team has 2^team_shift threads
  int team_operands = 0;  // each team's share of kMaxOperands
  Task tasks[kInlineTasks];
};

static_assert(sizeof(Arguments) <= 4096);

// The kernel, for a launch. It takes one Arguments.
const void* kernel();

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
