// A small call within a host takes less time than the executor needs to interpret its schedule. So when a
// call is repeated, its schedule is compiled once into a list of moves, and that list is run instead. At a
// long wait or a mismatch the fast path stops, and the executor continues from that step.
#pragma once

#include <array>
#include <functional>

#include "src/host/backoff.hpp"
#include "src/host/plans.hpp"
#include "src/host/reduce.hpp"
#include "transport/shm/link.hpp"
#include "tutti/detail/core/operation.hpp"

namespace tutti::host {

class FastPath {
 public:
  struct Stop {
    int step = 0;
    int repeat = 0;
  };

  // Records each call that the executor starts, and compiles one that repeats. `link_to` takes a peer and a
  // channel.
  void learn(const Plan& plan, const Reduction& reduction, int ranks,
             const std::function<Link*(int, int)>& link_to);

  [[nodiscard]] bool serves(const Call& call) const { return move_count_ > 0 && alike(call); }
  [[nodiscard]] const Plan& plan() const { return plan_; }

  // Returns true if the call is done. Otherwise `stop` says where the executor must continue.
  bool run(const Operation& operation, CpuPressure cpu_pressure, Stop& stop) const {
    const std::array<std::byte*, 2> buffers{const_cast<std::byte*>(operation.input), operation.output};
    for (const Move& move : std::span(moves_.data(), move_count_)) {
      if (!(move.sources == 1 && move.destinations == 1
                ? run<1>(move, operation.call, buffers, cpu_pressure)
                : run<0>(move, operation.call, buffers, cpu_pressure))) [[unlikely]] {
        stop = move.place;
        return false;
      }
    }
    return true;
  }

 private:
  static constexpr std::size_t kMostOnASide = 17;
  static constexpr std::uint32_t kNoLength = UINT32_MAX;
  struct Operand {
    shm::SharedLink* link = nullptr;  // null for a block, which `buffer` and `offset` locate
    std::uint32_t buffer = 0;
    std::uint32_t offset = 0;
  };
  struct Move {
    Stop place;
    std::uint32_t bytes = 0;
    std::uint8_t first_operand = 0;
    std::uint8_t sources = 0;
    std::uint8_t destinations = 0;
    bool to_several = false;  // more than one destination is a peer
    double divisor = 1;
  };

  [[nodiscard]] bool alike(const Call& call) const {
    const Call& known = plan_.call;
    return call.count == known.count && call.root == known.root && call.type == known.type &&
           call.op == known.op && call.counts_digest == known.counts_digest && call.tagged == 0;
  }
  bool compile(const Reduction& reduction, int ranks, const std::function<Link*(int, int)>& link_to);
  bool add_operands(std::span<const Place> places, Move& move, std::uint8_t& count, int ranks,
                    const std::function<Link*(int)>& link_to);

  template <typename Poll>
  static auto poll_briefly(CpuPressure cpu_pressure, const Poll& poll) {
    auto found = poll();
    for (int polls = cpu_pressure == CpuPressure::oversubscribed ? 16 : 512; !found && polls > 0; --polls) {
      cpu_pressure == CpuPressure::oversubscribed ? static_cast<void>(sched_yield()) : relax();
      found = poll();
    }
    return found;
  }

  [[gnu::always_inline]] static const std::byte* wait_for_message(shm::SharedLink& link, const Call& call,
                                                                  CpuPressure cpu_pressure) {
    const Call* theirs = poll_briefly(cpu_pressure, [&] { return link.peek_call(); });
    // Ranks that agree on a collective have identical headers, and comparing those bytes is quickest.
    return theirs && (std::memcmp(&call, theirs, sizeof call) == 0 || matches(call, *theirs)) ? link.payload()
                                                                                              : nullptr;
  }
  [[gnu::always_inline]] static std::byte* wait_for_slot(shm::SharedLink& link, std::size_t bytes,
                                                         CpuPressure cpu_pressure) {
    return poll_briefly(cpu_pressure, [&] { return link.reserve(bytes); });
  }

  // `kEach` is the number of sources and of destinations, or 0 to read both numbers from the move.
  template <std::size_t kEach>
  [[nodiscard, gnu::always_inline]] bool run(const Move& move, const Call& call,
                                             const std::array<std::byte*, 2>& buffers,
                                             CpuPressure cpu_pressure) const {
    const std::span from(&operands_[move.first_operand], kEach > 0 ? kEach : move.sources);
    const std::span to(from.data() + from.size(), kEach > 0 ? kEach : move.destinations);
    std::array<const std::byte*, kMostOnASide> sources;
    std::array<std::byte*, kMostOnASide> destinations;
    for (std::size_t i = 0; i < from.size(); ++i) {
      sources[i] = from[i].link ? wait_for_message(*from[i].link, call, cpu_pressure)
                                : buffers[from[i].buffer] + from[i].offset;
      if (!sources[i]) return false;
    }
    for (std::size_t i = 0; i < to.size(); ++i) {
      destinations[i] = to[i].link ? wait_for_slot(*to[i].link, move.bytes, cpu_pressure)
                                   : buffers[to[i].buffer] + to[i].offset;
      if (!destinations[i]) return false;
    }
    // As in the executor, a large reduction has one destination, and is copied to the others.
    std::size_t reduced_into = 0;
    if (from.size() > 1 && move.bytes > 0) {
      reduced_into = move.bytes < kLeastToCopyOut ? to.size() : 1;
      reduce_kernel_({sources.data(), from.size()}, {destinations.data(), reduced_into}, move.bytes,
                     move.divisor);
      sources[0] = destinations[0];
    }
    std::byte* shared_copy = nullptr;
    std::byte** const sharing = kEach != 1 && move.to_several ? &shared_copy : nullptr;
    for (std::size_t i = 0; i < to.size(); ++i)
      deliver(to[i], call, destinations[i], sources[0], i < reduced_into ? 0 : move.bytes, sharing);
    for (const Operand& operand : from) {
      if (operand.link) operand.link->release();
    }
    return true;
  }

  [[gnu::always_inline]] static void deliver(const Operand& operand, const Call& call, std::byte* to,
                                             const std::byte* from, std::size_t bytes,
                                             std::byte** shared_copy) {
    if (shared_copy && operand.link && bytes > 0) {
      operand.link->commit_multicast(call, from, false, *shared_copy);
      return;
    }
    if (to != from && bytes > 0)
      operand.link ? copy_out(to, from, bytes) : static_cast<void>(std::memcpy(to, from, bytes));
    if (operand.link) operand.link->commit(call);
  }

  Plan plan_;
  bool tried_ = false;
  ReduceKernel reduce_kernel_ = nullptr;
  std::size_t move_count_ = 0;
  std::size_t operand_count_ = 0;
  std::array<Move, 32> moves_;
  std::array<Operand, 96> operands_;
};

}  // namespace tutti::host
