// A team is some of a block's warps, with a barrier of their own. Teams run their jobs independently, so one
// moves data while another waits for a fence or a peer.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/device.hpp"
#include "cuda/kernel/records.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

// Where one source or destination of a move lies.
struct alignas(16) Extent {
  std::byte* data;
  std::uint32_t bytes;  // reads beyond this give zero, and writes are dropped
  std::uint16_t flag;   // of an LL message, or 0 for plain data
  bool is_scaled;       // what is read is multiplied by the reduction's factor
  std::uint8_t team;
};

// How the operand of a FIFO is awaited and published. One thread tends each.
struct alignas(16) Handshake {
  std::uint64_t* awaited;    // the header of a source, or the credit of a destination; null once it is ready
  std::uint64_t* published;  // the other of the two; null if the operand has nothing to publish
  std::uint32_t message;     // its ordinal in the FIFO
  std::uint16_t fifo_end;
  std::uint16_t peer;
  std::uint8_t depth;
  std::uint8_t completes;  // as in OperandSpec
  bool is_source;
  bool is_proxied;
};

// The stage that a lane is at.
struct alignas(16) ActiveStage {
  Stage stage;
  std::uint32_t pitch;  // the bytes that each move covers
};

// Thread 0 writes the cursor, with a barrier on either side.
struct TeamState {
  Task task;
  Cursor cursor;
  ActiveStage stages[kMaxLanes];
  std::uint32_t number;  // of the call
  int stripe;
};

// What came of a thread's wait for LL data.
enum class Stall : std::uint8_t { none, reported, gave_up };

struct SharedMemory {
  Extent extents[kMaxOperands];
  Handshake handshakes[kMaxOperands];
  TeamState teams[kMaxTeams];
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
  // The last threads tend the operands, since the first ones move a small message.
  [[nodiscard]] TUTTI_DEVICE int first_tended() const { return threads - 1 - thread; }
  [[nodiscard]] TUTTI_DEVICE int first_operand_of(int lane) const {
    return first_operand + task().lanes[lane].first_operand;
  }
};

TUTTI_DEVICE Team own_team(const Arguments& arguments) {
  const int index = device::thread_index() >> arguments.team_shift;
  const int threads = 1 << arguments.team_shift;
  return {index, device::thread_index() & (threads - 1), threads, index * arguments.team_operands};
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
