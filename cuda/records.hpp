// What the host hands to the kernel, and what the kernel keeps between launches. Plain data.
//
// A rank's calls form queues: one of collectives, and one for each direction of each pair. Tile t of every
// call belongs to stripe t % stripes, which has FIFOs, counters and scratch of its own and meets only the
// same stripe of its peers. A job is one stripe of one queue. The queue of collectives may have further
// stripes with no FIFOs, which work only on buffers that the ranks lend each other.
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/step.hpp"
#include "algorithms/tiling.hpp"
#include "cuda/fifo.hpp"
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
inline constexpr int kMaxLoanJobs = 64;
inline constexpr int kMaxLenders = 32;
inline constexpr std::uint32_t kMaxExports = 256;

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
  bool in_process = false;      // it has the same addresses as this rank
};

// A buffer that peers in other processes may open (see ledger.hpp), in pinned memory.
struct Export {
  struct Borrower {
    std::uint64_t epoch = 0;  // the peer's first in which it has the buffer open; 0 while it has not
    std::uint64_t shift = 0;  // from this rank's addresses to the peer's
  };
  std::uint64_t serial = 0;  // its place modulo kMaxExports; 0 once it is withdrawn
  Borrower borrowers[kMaxLenders];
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

// See loan.hpp.
struct Loan {
  enum class Stage : std::uint8_t { none, greeting, answering, working, closing, checking };
  std::uint64_t ticket = 0;       // counts this job's loans
  std::uint64_t recalled_at = 0;  // nanoseconds; once it is set the job can only halt
  Stage stage = Stage::none;
  bool lends = false;   // its answer
  bool posted = false;  // the peers have been told of this stage
  bool bound = false;   // peers may be using this rank's buffers
};

// Where a job stands. Only the first three outlive a launch.
struct Cursor {
  std::uint32_t number = 0;  // of the queue's latest call
  std::uint64_t ended = 0;   // counted jobs so far
  Loan loan;
  int task = 0;
  LaneCursor lanes[kMaxLanes];
  std::uint64_t waiting_since = 0;  // nanoseconds; 0 while the job moves
  std::uint64_t next_look = 0;      // when to read the stop flag again
  bool noted = false;               // the job's note describes this wait
  bool done = false;
};

// A job's part of the report, in pinned memory. The job stores each word with release order and the host
// loads it with acquire order, so words read between two equal readings of `state` belong together.
struct Note {
  static constexpr std::uint64_t kFine = 0;
  static constexpr std::uint64_t kDisagreed = ~std::uint64_t{0};
  std::uint64_t state = kFine;  // or the time at which the wait began
  std::uint64_t peer = 0;
  std::uint64_t beats = 0;
  Header call;
  Header theirs;
  Header latest;            // the call last begun; only the first stripe of collectives writes it
  std::uint64_t ended = 0;  // the cursor's; publishes all that those jobs have sent
};

// All that belongs to one rank.
struct Station {
  int rank = 0;
  int ranks = 1;
  int collective_stripes = 1;
  Geometry geometry;
  const Peer* peers = nullptr;
  Traffic* traffic = nullptr;           // by peer, then FIFO
  Note* notes = nullptr;                // by slot
  std::byte* scratch = nullptr;         // by stripe
  const std::uint32_t* stop = nullptr;  // set by the host, in pinned memory; orders nothing
  const Program* loan_program = nullptr;
  const Export* exports = nullptr;

  // Each job has a slot, by queue and then stripe.
  [[nodiscard]] TUTTI_PORTABLE int first_slot(int queue) const {
    return queue == kCollectiveQueue ? 0 : collective_stripes + (queue - 1) * geometry.stripes;
  }
};

// One call. The tasks of a queue lie side by side, in order.
struct Task {
  const Station* station = nullptr;
  const Program* program = nullptr;
  Cursor* cursors = nullptr;        // of its queue, by stripe
  std::uint32_t* halted = nullptr;  // set by the rank's first job to give up, for all others; orders nothing
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  Call call;
  Reduction reduction;
  Tiling tiling;
  std::uint32_t loan_tile = 0;  // the tiling of lent buffers
  std::uint32_t loan_tiles = 0;
  std::uint32_t input_serial = 0;  // of the buffers' exports, if there are peers in other processes
  std::uint32_t output_serial = 0;
  std::uint32_t epoch = 0;     // of this rank's ledger, when the call was made
  std::int32_t first_job = 0;  // the queue's jobs within the launch
  std::uint16_t queue = 0;
  std::uint8_t jobs = 0;
  std::uint8_t loan_jobs = 0;  // those that first try a loan
  bool lends = false;          // its buffers are of a kind that peers can reach
  bool flagged = false;        // its messages carry flags beside the data
  bool last = false;           // of its queue
  bool counted = false;        // a proxy stays awake until its jobs have ended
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
