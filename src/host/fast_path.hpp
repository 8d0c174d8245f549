// A small call within a host takes less time than the executor needs to interpret its schedule. So a schedule
// is compiled once into a list of moves between fixed links, which serves every call of one tile. At a long
// wait or a mismatch the fast path stops, and the executor continues from that step.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "src/host/backoff.hpp"
#include "src/host/scratch.hpp"
#include "src/host/task.hpp"
#include "transport/shm/link.hpp"
#include "tutti/detail/core/operation.hpp"

namespace tutti::host {

class FastPath {
 public:
  struct Stop {
    int step = 0;
    int repeat = 0;
  };
  // One call, and how it may wait.
  struct Run {
    const Operation& operation;
    const Tiling& tiling;
    const Reduction& reduction;
    ReduceKernel reduce_kernel;
    const Scratch& scratch;
    BriefWait wait;
  };

  [[nodiscard]] bool is_compiled() const { return !moves_.empty(); }
  // Tries to compile the schedule, which needs its links to be open. `link_to` takes a peer and a channel.
  void compile(const Schedule& schedule, Kind kind, int ranks, const std::function<Link*(int, int)>& link_to);
  // False once it is compiled, or known not to suit the schedule.
  [[nodiscard]] bool wants_compiling() const { return wants_compiling_; }

  // Returns true if the call is done. Otherwise `stop` says where the executor must continue.
  [[gnu::always_inline]] bool run(const Run& run, Stop& stop) const {
    for (const Move& move : moves_) {
      if (!(move.sources == 1 && move.destinations == 1 ? run_move<1>(move, run) : run_move<0>(move, run)))
          [[unlikely]] {
        stop = move.place;
        return false;
      }
    }
    return true;
  }

 private:
  static constexpr std::size_t kMostOnASide = 33;
  static constexpr int kNoBlock = -1;
  struct Operand {
    shm::SharedLink* link = nullptr;  // null for a block
    Where where = Where::peer;
    int block = 0;
  };
  // Among its destinations the peers come first, since they may be waiting.
  struct Move {
    Stop place;
    int measured_block = kNoBlock;  // the block that gives the move's length
    std::uint16_t first_operand = 0;
    std::uint8_t sources = 0;
    std::uint8_t destinations = 0;
    std::uint8_t peers = 0;  // of the destinations
    bool finishes = false;
  };

  static std::byte* address_of(const Operand& operand, const Run& run) {
    if (operand.where == Where::scratch) return run.scratch.of_schedule(0) + operand.block * run.tiling.tile;
    return (operand.where == Where::input ? const_cast<std::byte*>(run.operation.input)
                                          : run.operation.output) +
           run.tiling.offset(operand.block, 0);
  }

  [[gnu::always_inline]] static const std::byte* wait_for_message(shm::SharedLink& link, const Run& run) {
    Message message;
    if (!run.wait.until([&]() __attribute__((always_inline)) {
          return (message = link.peek({})).call != nullptr;
        }))
      return nullptr;
    // Ranks that agree on a collective have identical headers, and comparing those bytes is quickest.
    const Call& call = run.operation.call;
    return std::memcmp(&call, message.call, sizeof call) == 0 || matches(call, *message.call) ? message.data
                                                                                              : nullptr;
  }

  // `kEach` is the number of sources and of destinations, or 0 to read both numbers from the move.
  template <std::size_t kEach>
  [[nodiscard, gnu::always_inline]] bool run_move(const Move& move, const Run& run) const {
    const std::span from(&operands_[move.first_operand], kEach > 0 ? kEach : move.sources);
    const std::span to(from.data() + from.size(), kEach > 0 ? kEach : move.destinations);
    const std::span peers = to.first(move.peers);
    const std::size_t bytes =
        move.measured_block == kNoBlock ? run.tiling.block : run.tiling.length(move.measured_block, 0);
    std::array<const std::byte*, (kEach > 0 ? kEach : kMostOnASide)> sources;
    sources[0] = nullptr;  // the compiler cannot see that a move has a source
    for (std::size_t i = 0; i < from.size(); ++i) {
      sources[i] = from[i].link ? wait_for_message(*from[i].link, run) : address_of(from[i], run);
      if (!sources[i]) return false;
    }
    for (const Operand& peer : peers) {
      if (!run.wait.until([&]() __attribute__((always_inline)) {
            return peer.link->reserve(bytes) != nullptr;
          }))
        return false;
    }
    const std::byte* result = sources[0];
    if (from.size() > 1 && bytes > 0) {
      std::byte* const reduced =
          to.size() > peers.size() ? address_of(to.back(), run) : run.scratch.for_result();
      run.reduce_kernel({sources.data(), from.size()}, {&reduced, 1}, bytes,
                        run.reduction.divisor(move.finishes));
      result = reduced;
    }
    Multicast multicast{move.peers};
    for (const Operand& peer : peers)
      peer.link->commit_multicast(run.operation.call, result, false, multicast);
    for (const Operand& block : to.subspan(peers.size())) {
      if (std::byte* const place = address_of(block, run); place != result)
        copy_bytes(CopyMethod::vector, place, result, bytes);
    }
    for (const Operand& operand : from) {
      if (operand.link) operand.link->release();
    }
    return true;
  }

  bool wants_compiling_ = true;
  std::vector<Move> moves_;
  std::vector<Operand> operands_;
};

}  // namespace tutti::host
