// A team is some of a block's warps, with a barrier of their own. Teams run their jobs independently, so one
// moves data while another waits for a fence or a peer.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/chunks.hpp"
#include "cuda/kernel/records.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

// In an LL call a thread takes half a chunk at a time, which with its flags fills one store.
inline constexpr std::uint32_t kLlUnitBytes = kChunkBytes / 2;

// Where one source or destination of a move lies. The loops that move data read nothing else.
struct alignas(16) Extent {
  std::byte* data;
  // The bytes that plain accesses can move: whole units only, and none if the operand is misaligned or
  // scaled.
  std::uint32_t plain_bytes;
  std::uint32_t flag;  // the flag of an LL message, or 0
};

// An operand's state, apart from its Extent. One thread watches each operand, and waits for its peer if it
// has one.
struct alignas(16) Operand {
  std::uint64_t* awaited;  // the header of a source, or the credit of a destination; null once it is ready
  // A source's credit, or a destination's header; null if there is nothing to publish.
  std::uint64_t* published;
  std::uint32_t bytes;    // reads beyond this give zero, and writes are dropped
  std::uint32_t message;  // the message's number in its FIFO
  std::uint16_t fifo_end;
  std::uint8_t depth;
  std::uint8_t completes;  // see OperandSpec::completes
  bool is_source;
  bool is_scaled;           // what is read is multiplied by the reduction's factor
  std::uint8_t free_slots;  // FifoEnd::free_slots for after the call
};

// The stage that a lane is at.
struct alignas(16) ActiveStage {
  Stage stage;
  std::uint32_t pitch;  // the bytes that each move covers
};

// A team's state in shared memory. One thread writes the cursor, with a barrier on either side.
struct TeamState {
  Task task;
  Cursor cursor;
  ActiveStage stages[kMaxLanes];
  std::uint32_t number;  // the call's number
  int stripe;
  bool queue_has_failed;
  int small_stages;  // how many stages the small-message path has to run
  // Where the interpreter is among the team's jobs.
  bool has_several_jobs;
  bool starts_task;
  bool is_first_pass;
  bool all_ended;  // every job seen so far in this pass has ended
  int job;
};

// What came of a thread's wait for LL data.
enum class Stall : std::uint8_t {
  none,
  reported,
  gave_up,
  trying  // the thread gives up without a review, and may try again
};

// Which team a thread belongs to.
struct alignas(4) Membership {
  std::uint16_t first_operand;
  std::uint8_t team;
  std::uint8_t team_shift;
};

struct SharedMemory {
  Extent extents[kMaxOperands];
  Operand operands[kMaxOperands];
  TeamState teams[kMaxTeams];
  Membership memberships[kMaxThreads];
  Stall stalls[kMaxThreads];
};

TUTTI_DEVICE SharedMemory& shared() { return device::shared<SharedMemory>(); }
TUTTI_DEVICE Stall& own_stall() { return shared().stalls[device::thread_index()]; }

// One thread's view of its team.
struct Team {
  int index;
  int thread;
  int threads;
  int first_operand;

  [[nodiscard]] TUTTI_DEVICE TeamState& state() const { return shared().teams[index]; }
  [[nodiscard]] TUTTI_DEVICE const Task& task() const { return state().task; }
  [[nodiscard]] TUTTI_DEVICE device::NamedBarrier barrier() const { return {index, threads}; }
  [[nodiscard]] TUTTI_DEVICE bool leads() const { return thread == 0; }
  // The last threads watch the operands, since the first ones move a small message.
  [[nodiscard]] TUTTI_DEVICE int first_watched() const { return threads - 1 - thread; }
  // These three take an operand's place among the team's.
  [[nodiscard]] TUTTI_DEVICE Operand operand(int place) const {
    return device::load_record(shared().operands[first_operand + place]);
  }
  [[nodiscard]] TUTTI_DEVICE bool is_ll(int place) const {
    return shared().extents[first_operand + place].flag != 0;
  }
  [[nodiscard]] TUTTI_DEVICE int lane_of(int place) const {
    int lane = task().lane_count - 1;
    TUTTI_NO_UNROLL
    while (lane > 0 && task().lanes[lane].first_operand > place) --lane;
    return lane;
  }
};

TUTTI_DEVICE Team team_of(Membership own) {
  const int threads = 1 << own.team_shift;
  return {own.team, device::thread_index() & (threads - 1), threads, own.first_operand};
}
// This thread's team. Callers ask again after data has moved rather than keep the result, which leaves the
// registers to the batches.
TUTTI_DEVICE Team own_team() { return team_of(shared().memberships[device::thread_index()]); }

TUTTI_DEVICE Team join_team(const Arguments& arguments) {
  const int team = device::thread_index() >> arguments.team_shift;
  const Membership own{static_cast<std::uint16_t>(team * arguments.team_operands),
                       static_cast<std::uint8_t>(team), static_cast<std::uint8_t>(arguments.team_shift)};
  shared().memberships[device::thread_index()] = own;
  own_stall() = Stall::none;
  return team_of(own);
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
