// What an instruction works on: its operands in a warp's registers, and its block's memory.
#pragma once

#include <type_traits>
#include <vector>

#include "tests/gpu/model/memory.hpp"
#include "tests/gpu/model/program.hpp"
#include "tests/gpu/model/warp.hpp"

namespace tutti::gpu_model {

// The high words of generic addresses that name these spaces. No address on the host has them.
inline constexpr std::uint32_t kSharedWindow = 0xf000'0001;
inline constexpr std::uint32_t kLocalWindow = 0xf000'0002;
inline constexpr std::uint32_t kConstantWindow = 0xf000'0003;

struct Block {
  const Program* program;
  MemoryPort* port;
  int index;
  int blocks;
  int threads;
  std::vector<std::vector<std::byte>> constant_banks;  // the first has the parameters
  std::vector<std::byte> shared;
  std::vector<std::byte> stacks;
  Cycle shared_end = 0;  // when shared memory has served all that was issued
};

// A loop over all lanes with no branch in it, which the compiler turns into vector instructions.
template <typename Compute>
auto each_lane(Compute compute) {
  PerLane<decltype(compute(0))> values;
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = compute(lane);
  return values;
}

// Vector instructions can test a lane's bit against this table, though they may be unable to shift by it.
inline constexpr Lanes kLaneBits = [] {
  Lanes bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

inline bool includes(Mask mask, int lane) { return (mask & kLaneBits[lane]) != 0; }

template <typename Test>
Mask lanes_where(Test test) {
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= kLaneBits[lane] & -static_cast<Mask>(test(lane));
  return mask;
}

inline Lanes choose(Mask mask, const Lanes& if_set, const Lanes& if_clear) {
  return each_lane([&](int lane) {
    const std::uint32_t set = -static_cast<std::uint32_t>(includes(mask, lane));
    return (if_set[lane] & set) | (if_clear[lane] & ~set);
  });
}

// One instruction, as one warp issues it. Operands are numbered from the left, and only `lanes` are written.
class Execution {
 public:
  Execution(const Instruction& issued, Warp& issuer, Block& home, Cycle time)
      : instruction(issued), warp(issuer), block(home), now(time), lanes(warp.active() & test(issued.guard)) {
    if (instruction.uniform && lanes != 0) lanes = kAllLanes;
  }

  [[nodiscard]] bool has(Modifier modifier) const { return instruction.has(modifier); }
  [[nodiscard]] const Operand& operand(int number) const { return instruction.operands[number]; }
  [[nodiscard]] const Operand& last_operand() const { return operand(instruction.operand_count - 1); }
  [[nodiscard]] int first_lane() const { return std::countr_zero(lanes); }

  // An operand's bits, with no negation or inversion.
  [[nodiscard]] const Lanes& bits(int number) const {
    const Operand& source = operand(number);
    return source.broadcast ? *source.broadcast : warp.registers[source.index];
  }
  [[nodiscard]] Lanes integers(int number) const {
    const Lanes& plain = bits(number);
    const std::uint32_t flip = operand(number).negated || operand(number).inverted ? ~0U : 0;
    const std::uint32_t one = operand(number).negated ? 1 : 0;
    return each_lane([&](int lane) { return (plain[lane] ^ flip) + one; });
  }
  [[nodiscard]] PerLane<std::uint64_t> pair(int first_register) const {
    const Lanes& low = warp.registers[first_register];
    const Lanes& high = warp.registers[first_register + 1];
    return each_lane([&](int lane) { return std::uint64_t{high[lane]} << 32 | low[lane]; });
  }
  [[nodiscard]] Mask test(const Operand& predicate) const {
    return warp.predicates[predicate.index] ^ (predicate.inverted ? kAllLanes : 0);
  }
  [[nodiscard]] Mask test(int number) const { return test(operand(number)); }

  // Writes operand 0, or a register that follows it.
  void write(const Lanes& values, int word = 0) {
    if (operand(0).index == kZeroRegister) return;
    Lanes& target = warp.registers[operand(0).index + word];
    target = lanes == kAllLanes ? values : choose(lanes, values, target);
  }
  template <typename Compute>
  void write_each(Compute compute) {
    write(each_lane([&](int lane) { return static_cast<std::uint32_t>(compute(lane)); }));
  }
  void write_all(std::uint32_t value, int word = 0) {
    write(each_lane([value](int) { return value; }), word);
  }
  void write_pair(const PerLane<std::uint64_t>& values) {
    write(each_lane([&](int lane) { return static_cast<std::uint32_t>(values[lane]); }));
    write(each_lane([&](int lane) { return static_cast<std::uint32_t>(values[lane] >> 32); }), 1);
  }
  void set(const Operand& predicate, Mask values) {
    if (predicate.index == kTruePredicate) return;
    Mask& target = warp.predicates[predicate.index];
    target = (target & ~lanes) | (values & lanes);
  }
  // Ends ISETP and its kin, which combine a comparison and its opposite with the predicate in operand 4.
  void set_combined(Mask comparison) {
    const auto combine = [this, other = test(4)](Mask mask) {
      if (has("XOR")) return mask ^ other;
      return has("OR") ? mask | other : mask & other;
    };
    set(operand(0), combine(comparison));
    set(operand(1), combine(~comparison));
  }

  // The comparison that the modifiers name. A final U also accepts a NaN.
  template <typename T>
  [[nodiscard]] Mask compare(const PerLane<T>& a, const PerLane<T>& b) const {
    const auto less = [&] { return lanes_where([&](int lane) { return a[lane] < b[lane]; }); };
    const auto greater = [&] { return lanes_where([&](int lane) { return a[lane] > b[lane]; }); };
    const auto equal = [&] { return lanes_where([&](int lane) { return a[lane] == b[lane]; }); };
    constexpr bool kOrdered = std::is_integral_v<T>;
    if (has("EQ")) return equal();
    if (has("LT")) return less();
    if (has("GT")) return greater();
    if (has(kOrdered ? Modifier("NE") : Modifier("NEU"))) return ~equal();
    if (has(kOrdered ? Modifier("GE") : Modifier("GEU"))) return ~less();
    if (has(kOrdered ? Modifier("LE") : Modifier("LEU"))) return ~greater();
    if (has("LE")) return less() | equal();
    if (has("GE")) return greater() | equal();
    if (has("NE")) return less() | greater();
    if (has("GTU")) return ~(less() | equal());
    if (has("LTU")) return ~(greater() | equal());
    if (has("EQU")) return ~(less() | greater());
    const Mask numbers = less() | greater() | equal();
    return has("NUM") ? numbers : ~numbers;
  }

  // How far B1, B2, B3 or H1 moves a part of a register from its low end.
  [[nodiscard]] int part_shift() const {
    if (has("B3")) return 24;
    if (has("B2") || has("H1")) return 16;
    return has("B1") ? 8 : 0;
  }

  const Instruction& instruction;
  Warp& warp;
  Block& block;
  Cycle now;
  Mask lanes;
  Cycle written = now + kResultCycles;         // when the write scoreboard is released
  Cycle operands_read = now + kOperandCycles;  // when the read scoreboard is
};

}  // namespace tutti::gpu_model
