// Integer, logic and move instructions. NVIDIA does not document them: their meanings are inferred from the
// code that nvcc writes, and held to account by the check of each collective's result.
#include "tests/gpu/model/execution.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {
namespace {

using std::int32_t;
using std::int64_t;
using std::uint32_t;
using std::uint64_t;

PerLane<int32_t> as_signed(const Lanes& lanes) { return std::bit_cast<PerLane<int32_t>>(lanes); }

bool wants_carry(const Execution& x) {
  return x.instruction.predicates[0].index != kTruePredicate ||
         x.instruction.predicates[1].index != kTruePredicate;
}

// A sum of 32-bit terms that counts its carries. A negated term is its complement and 1, which carries even
// if the term is 0.
class Sum {
 public:
  explicit Sum(Execution& x) : x_(x), counts_carries_(wants_carry(x)) {}

  void add(const Lanes& term, const Operand& sign = {}) {
    const uint32_t flip = sign.negated || sign.inverted ? ~0U : 0;
    add_each([&](int lane) { return term[lane] ^ flip; });
    if (sign.negated) add_each([](int) { return 1U; });
  }
  void add_operand(int number) { add(x_.bits(number), x_.operand(number)); }
  void add_carry(int number) {
    if (const Mask carry = x_.test(number); carry != 0)
      add_each([&](int lane) { return static_cast<uint32_t>(includes(carry, lane)); });
  }
  void write() {
    x_.write(total_);
    if (!counts_carries_) return;
    x_.set(x_.instruction.predicates[0], lanes_where([&](int lane) { return carries_[lane] != 0; }));
    x_.set(x_.instruction.predicates[1], lanes_where([&](int lane) { return carries_[lane] > 1; }));
  }

 private:
  template <typename Term>
  void add_each(Term term) {
    const Lanes sum = each_lane([&](int lane) { return total_[lane] + term(lane); });
    if (counts_carries_)
      carries_ = each_lane([&](int lane) { return carries_[lane] + (sum[lane] < total_[lane] ? 1 : 0); });
    total_ = sum;
  }

  Execution& x_;
  bool counts_carries_;
  Lanes total_{};
  Lanes carries_{};
};

void add_three(Execution& x) {
  Sum sum(x);
  for (int term = 1; term <= 3; ++term) sum.add_operand(term);
  for (int carry = 4; carry < x.instruction.operand_count; ++carry) sum.add_carry(carry);
  sum.write();
}

Lanes sum_of_two(const Execution& x) {
  return each_lane([a = x.integers(1), b = x.integers(2)](int lane) { return a[lane] + b[lane]; });
}

void add_two(Execution& x) { x.write(sum_of_two(x)); }

// The last operand is true for the minimum.
Lanes extreme(const Execution& x, const Lanes& a, const Lanes& b) {
  const uint32_t bias = x.has("U32") ? 0 : 1U << 31;
  const Mask less = lanes_where([&](int lane) { return (a[lane] ^ bias) < (b[lane] ^ bias); });
  return choose(less ^ x.test(x.last_operand()), b, a);
}

void min_max(Execution& x) { x.write(extreme(x, x.integers(1), x.integers(2))); }
void min_max_of_three(Execution& x) {
  x.write(extreme(x, extreme(x, x.integers(1), x.integers(2)), x.integers(3)));
}
void add_min_max(Execution& x) { x.write(extreme(x, sum_of_two(x), x.integers(3))); }

void absolute_value(Execution& x) {
  x.write_each([&a = x.bits(1)](int lane) { return static_cast<int32_t>(a[lane]) < 0 ? -a[lane] : a[lane]; });
}

void multiply_add_wide(Execution& x) {
  const Lanes& a = x.bits(1);
  const Lanes& b = x.bits(2);
  const Operand& third = x.operand(3);
  if (third.kind != Operand::Kind::reg || third.negated || third.inverted || x.operand(2).negated)
    fail(tuttiInternalError, "this form of a 64-bit product is not modelled");
  const auto products = x.has("U32")
                            ? each_lane([&](int lane) { return uint64_t{a[lane]} * b[lane]; })
                            : each_lane([&](int lane) -> uint64_t {
                                return int64_t{static_cast<int32_t>(a[lane])} * static_cast<int32_t>(b[lane]);
                              });
  const auto addends = x.pair(third.index);
  auto sums = each_lane([&](int lane) { return products[lane] + addends[lane]; });
  Mask carry = wants_carry(x) ? lanes_where([&](int lane) { return sums[lane] < products[lane]; }) : 0;
  if (x.has("X")) for_each_lane(x.test(4), [&](int lane) { carry |= ++sums[lane] == 0 ? 1U << lane : 0; });
  if (x.has("HI"))
    x.write_each([&](int lane) { return sums[lane] >> 32; });
  else
    x.write_pair(sums);
  x.set(x.instruction.predicates[0], carry);
}

void multiply_add(Execution& x) {
  if (x.has("WIDE") || x.has("HI")) return multiply_add_wide(x);
  if (x.has("MOV") && x.operand(1).index == kZeroRegister) return x.write(x.integers(3));
  Sum sum(x);
  sum.add(each_lane([a = x.integers(1), b = x.integers(2)](int lane) { return a[lane] * b[lane]; }));
  sum.add_operand(3);
  if (x.has("X")) sum.add_carry(4);
  sum.write();
}

// LEA adds operand 2 to the low or high word of a shifted value, whose own high word is operand 3 or a sign.
void shift_add(Execution& x) {
  const bool has_high_word = x.has("HI") && !x.has("SX32");
  const int shift_operand = has_high_word ? 4 : 3;
  const uint32_t shift = x.operand(shift_operand).value;
  const Lanes& low = x.bits(1);
  Sum sum(x);
  if (x.has("HI")) {
    const Lanes high = has_high_word ? x.bits(3) : each_lane([&](int lane) { return -(low[lane] >> 31); });
    sum.add(each_lane([&](int lane) { return high[lane] << shift | low[lane] >> 1 >> (31 - shift); }),
            x.operand(1));
  } else {
    sum.add(each_lane([&](int lane) { return low[lane] << shift; }), x.operand(1));
  }
  sum.add_operand(2);
  if (x.has("X")) sum.add_carry(shift_operand + 1);
  sum.write();
}

// A function of three bits, applied to each bit of a word. Bit 4a + 2b + c of its table is its value.
class TruthTable {
 public:
  explicit TruthTable(uint32_t table) {
    for (int row = 0; row < 8; ++row) rows_[row] = -(table >> row & 1);
  }
  uint32_t operator()(uint32_t a, uint32_t b, uint32_t c) const {
    const auto pick = [](uint32_t bits, uint32_t one, uint32_t zero) { return zero ^ (bits & (one ^ zero)); };
    const auto half = [&](int row) {
      return pick(b, pick(c, rows_[row + 3], rows_[row + 2]), pick(c, rows_[row + 1], rows_[row]));
    };
    return pick(a, half(4), half(0));
  }

 private:
  std::array<uint32_t, 8> rows_{};
};

void logic(Execution& x) {
  const TruthTable table(x.operand(4).value);
  const Lanes result = each_lane([&, &a = x.bits(1), &b = x.bits(2), &c = x.bits(3)](int lane) {
    return table(a[lane], b[lane], c[lane]);
  });
  x.write(result);
  if (wants_carry(x))
    x.set(x.instruction.predicates[0], lanes_where([&](int lane) { return result[lane] != 0; }) | x.test(5));
}

void predicate_logic(Execution& x) {
  const Mask first = TruthTable(x.operand(5).value)(x.test(2), x.test(3), x.test(4));
  const Mask second = TruthTable(x.operand(6).value)(x.test(2), x.test(3), x.test(4));
  x.set(x.operand(0), first);
  x.set(x.operand(1), second);
}

// Each hexadecimal digit of the selector picks a byte of operands 1 and 3, or with 8 added, its sign.
void permute(Execution& x) {
  const auto pick = [](uint32_t word, uint32_t digit) {
    const uint32_t byte = word >> 8 * (digit & 3) & 0xff;
    return (digit & 8) != 0 ? -(byte >> 7) & 0xff : byte;
  };
  const Lanes& low = x.bits(1);
  const Lanes& high = x.bits(3);
  Lanes result{};
  for (int place = 0; place < 4; ++place) {
    if (x.operand(2).kind == Operand::Kind::immediate) {
      const uint32_t digit = x.operand(2).value >> 4 * place;
      const Lanes& source = (digit & 4) != 0 ? high : low;
      result = each_lane([&](int lane) { return result[lane] | pick(source[lane], digit) << 8 * place; });
    } else {
      result = each_lane([&](int lane) {
        const uint32_t digit = x.bits(2)[lane] >> 4 * place;
        return result[lane] | pick((digit & 4) != 0 ? high[lane] : low[lane], digit) << 8 * place;
      });
    }
  }
  x.write(result);
}

// SHF shifts the 64 bits of operands 3 and 1 by operand 2, and keeps one word.
void funnel_shift(Execution& x) {
  const uint32_t width = x.has("U64") || x.has("S64") ? 64 : 32;
  const bool left = x.has("L");
  const uint32_t sign_mask = !left && (x.has("S32") || x.has("S64")) ? ~0U : 0;
  const Lanes& low = x.bits(1);
  const Lanes& high = x.bits(3);
  const Lanes zeros{};
  const Lanes signs = each_lane([&](int lane) { return -(high[lane] >> 31) & sign_mask; });
  const std::array words = {&zeros, &zeros, &low, &high, &signs, &signs, &signs};
  // The result is 32 consecutive bits of `words`, and this is the first of them.
  const auto first_bit = [&](uint32_t amount) {
    const uint32_t shift = x.has("W") ? amount % width : std::min(amount, width);
    return (x.has("HI") ? 96 : 64) + (left ? -shift : shift);
  };
  const auto extract = [&](uint32_t bit, int lane) {
    return (*words[bit / 32])[lane] >> bit % 32 | (*words[bit / 32 + 1])[lane] << 1 << (31 - bit % 32);
  };
  if (x.operand(2).kind == Operand::Kind::immediate)
    x.write_each([&, bit = first_bit(x.operand(2).value)](int lane) { return extract(bit, lane); });
  else
    x.write_each([&](int lane) { return extract(first_bit(x.bits(2)[lane]), lane); });
}

uint32_t low_bits(uint32_t count) { return count >= 32 ? ~0U : (1U << count) - 1; }

void extend_sign(Execution& x) {
  x.write_each([&](int lane) {
    const uint32_t kept = low_bits(x.has("W") ? x.bits(2)[lane] % 32 : x.bits(2)[lane]);
    const uint32_t sign = x.has("U32") ? 0 : kept & ~(kept >> 1);
    return ((x.bits(1)[lane] & kept) ^ sign) - sign;
  });
}

void bit_mask(Execution& x) {
  x.write_each(
      [&](int lane) { return x.bits(1)[lane] >= 32 ? 0 : low_bits(x.bits(2)[lane]) << x.bits(1)[lane]; });
}

void reverse_bits(Execution& x) {
  x.write_each([&](int lane) {
    uint32_t reversed = 0;
    for (int bit = 0; bit < 32; ++bit) reversed |= (x.bits(1)[lane] >> bit & 1) << (31 - bit);
    return reversed;
  });
}

void count_ones(Execution& x) {
  x.write_each([a = x.integers(1)](int lane) { return std::popcount(a[lane]); });
}

void find_leading_one(Execution& x) {
  if (!x.has("U32")) fail(tuttiInternalError, "a signed FLO is not modelled");
  x.write_each([&, a = x.integers(1)](int lane) {
    if (a[lane] == 0) return -1;
    return x.has("SH") ? std::countl_zero(a[lane]) : 31 - std::countl_zero(a[lane]);
  });
}

// With EX the operands are the high words of a pair, and operand 5 is the result for the low words.
void compare_integers(Execution& x) {
  const Lanes& a = x.bits(2);
  const Lanes& b = x.bits(3);
  Mask result = x.has("U32") ? x.compare(a, b) : x.compare(as_signed(a), as_signed(b));
  if (x.has("EX")) {
    const Mask equal = lanes_where([&](int lane) { return a[lane] == b[lane]; });
    result = (result & ~equal) | (x.test(5) & equal);
  }
  x.set_combined(result);
}

void move_register(Execution& x) { x.write(x.bits(1)); }
void select_register(Execution& x) { x.write(choose(x.test(3), x.bits(1), x.bits(2))); }

void move_to_uniform(Execution& x) {
  const uint32_t value = x.bits(1)[x.first_lane()];
  x.lanes = kAllLanes;
  x.write_all(value);
}

void pack_predicates(Execution& x) {
  const int first = x.instruction.uniform ? kFirstUniformPredicate : 0;
  x.write_each([&](int lane) {
    uint32_t packed = 0;
    for (int bit = 0; bit < kTruePredicate; ++bit)
      packed |= (x.warp.predicates[first + bit] >> lane & 1) << bit;
    const uint32_t mask = (x.bits(3)[lane] & 0xff) << x.part_shift();
    return (x.bits(2)[lane] & ~mask) | (packed << x.part_shift() & mask);
  });
}

void unpack_predicates(Execution& x) {
  for (std::int16_t bit = 0; bit < kTruePredicate; ++bit) {
    if ((x.operand(2).value >> bit & 1) == 0) continue;
    x.set({.index = bit},
          lanes_where([&](int lane) { return x.bits(1)[lane] >> (bit + x.part_shift()) & 1; }));
  }
}

constexpr auto kIntegerOpcodes = std::to_array<Opcode>({
    {"BMSK", bit_mask, "", Pipe::alu},
    {"BREV", reverse_bits, "", Pipe::transcendental},
    {"FLO", find_leading_one, "U32 SH", Pipe::transcendental},
    {"IABS", absolute_value, "", Pipe::alu},
    {"IADD3", add_three, "X", Pipe::alu, true},
    {"IMAD", multiply_add, "U32 X HI WIDE MOV IADD SHL", Pipe::multiplier, true},
    {"ISETP", compare_integers, "LT LE GT GE EQ NE U32 AND OR XOR EX", Pipe::alu},
    {"LEA", shift_add, "HI X SX32", Pipe::alu, true},
    {"LOP3", logic, "LUT", Pipe::alu, true},
    {"MOV", move_register, "", Pipe::alu},
    {"P2R", pack_predicates, "B1 B2 B3", Pipe::alu},
    {"P2UR", pack_predicates},  // UP2UR
    {"PLOP3", predicate_logic, "LUT", Pipe::alu},
    {"POPC", count_ones, "", Pipe::transcendental},
    {"PRMT", permute, "", Pipe::alu},
    {"R2P", unpack_predicates, "B1 B2 B3", Pipe::alu},
    {"R2UR", move_to_uniform},
    {"SEL", select_register, "", Pipe::alu},
    {"SGXT", extend_sign, "U32 W", Pipe::alu},
    {"SHF", funnel_shift, "L R W HI U32 S32 U64 S64", Pipe::alu},
    {"VIADD", add_two},
    {"VIADDMNMX", add_min_max, "U32"},
    {"VIMNMX", min_max, "U32", Pipe::alu},
    {"VIMNMX3", min_max_of_three, "U32", Pipe::alu},
});

}  // namespace

std::span<const Opcode> integer_opcodes() { return kIntegerOpcodes; }

}  // namespace tutti::gpu_model
