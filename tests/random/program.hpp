// A random program: its ranks, communicators and buffers, and the calls that each thread makes.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "tests/conformance/numbers.hpp"

namespace tutti::random_programs {

inline constexpr int kMostRanks = 8;
inline constexpr int kMostThreads = 3;  // in one rank
inline constexpr int kNone = -1;

enum class Kind : std::uint8_t {
  broadcast,
  scatter,
  gather,
  reduce,
  all_gather,
  all_reduce,
  reduce_scatter,
  all_to_all,
  barrier,
  all_gather_v,
  reduce_scatter_v,
  all_to_all_v,
  send,
  recv
};
bool is_transfer(Kind kind);
bool has_root(Kind kind);
bool reduces(Kind kind);

// A call takes the GPU path if its memory is `device` or a later kind.
enum class Memory : std::uint8_t { malloc, mem_alloc, registered, device, gpu_mem_alloc, pinned, managed };

struct Buffer {
  int rank;
  int thread;
  Memory memory;
  tuttiDataType_t type;
  std::size_t offset;  // the byte at which calls use it; it starts and ends with bytes that no call may write
  std::size_t bytes = 0;
};

struct Range {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

// One rank's call. An argument that its kind lacks keeps its default, so that calls can be compared.
struct Call {
  int operation = 0;  // the calls that are meant to meet have the same number, and earlier ones a lower one
  int comm = 0;
  int rank = 0;  // in that communicator
  int ranks = 1;
  bool on_gpu = false;

  Kind kind = Kind::barrier;
  tuttiDataType_t type = tuttiInt8;
  tuttiRedOp_t op = tuttiSum;
  int peer = 0;  // or root
  int tag = kNone;
  std::size_t count = 0;
  std::vector<std::size_t> counts{};
  std::vector<std::size_t> send_counts{};
  std::vector<std::size_t> recv_counts{};

  int input = kNone;  // a buffer's number, or kNone for NULL; a call in place has the same one twice
  int output = kNone;

  [[nodiscard]] const conformance::Format& format() const { return conformance::kFormats.at(type); }
  [[nodiscard]] bool is_from_any_rank() const { return kind == Kind::recv && peer == TUTTI_ANY_RANK; }
  // The arguments that must be the same on all ranks of a collective.
  [[nodiscard]] auto signature() const { return std::tie(kind, type, op, peer, tag, count, counts); }
  // Calls with the same queue are matched in the order in which they were made.
  [[nodiscard]] auto queue() const {
    return is_transfer(kind) ? std::tuple(comm, kind, peer, tag) : std::tuple(comm, Kind::barrier, 0, 0);
  }
  // What the call reads and writes, from the buffer's offset on.
  [[nodiscard]] Range input_range() const;
  [[nodiscard]] Range output_range() const;
};

// The bytes that the first `blocks` of those counts take.
std::size_t bytes_before(const Call& call, const std::vector<std::size_t>& counts, int blocks);

// One call or one group.
struct Step {
  enum class Form : std::uint8_t { call, group, background };
  Form form = Form::call;
  std::vector<Call> calls{};
  double seconds = 0;  // for tuttiGroupEndAsync
  int late_microseconds = 0;
  bool then_waits = false;  // for all of the thread's calls that are still in progress
};

struct Comm {
  int split = 0;  // those with the same number come from one call; 0 is the init
  int parent = kNone;
  std::vector<int> members{};
  int thread = 0;
  const char* algorithm = "auto";
};

struct Program {
  std::uint64_t seed = 0;
  int ranks = 1;
  bool processes = false;
  std::string hosts;           // a letter for each rank
  int gpus = 0;                // the ranks take them in turn
  std::vector<bool> blocking;  // for each thread, the config.blocking of its communicators
  std::vector<Comm> comms;
  std::vector<Buffer> buffers;
  std::vector<std::vector<std::vector<Step>>> steps;  // by rank and thread

  std::string change;  // in words; empty in a correct program
  bool needs_timeout = false;

  [[nodiscard]] int threads() const { return static_cast<int>(blocking.size()); }
  [[nodiscard]] std::vector<const Call*> calls() const;  // of all ranks
  // False if the step's calls have ended when it returns.
  [[nodiscard]] bool outlasts_return(const Step& step, int thread) const;
};

std::string describe(const Call& call);
std::string describe(const Program& program);

}  // namespace tutti::random_programs
