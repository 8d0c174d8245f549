#include "bench/pattern.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "tutti/detail/core/arithmetic.hpp"

namespace tutti::bench {
namespace {

static_assert(std::endian::native == std::endian::little, "an element is the first bytes of its word");

// Data repeats within a block, so that filling and checking run at the speed of memcpy. The period is
// prime, so that no shift by a tile or a vector hides in it.
constexpr std::uint64_t kPeriod = 4093;

// The limit up to which both the type and a double hold every whole number.
std::uint64_t exact_limit(DataType type) {
  constexpr std::uint64_t kDouble = 1ULL << 53;
  constexpr std::array<std::uint64_t, kDataTypes> kLimits = {
      INT8_MAX, UINT8_MAX, INT32_MAX, UINT32_MAX, kDouble, kDouble, 1 << 11, 1 << 24, kDouble, 1 << 8, 16, 8};
  return kLimits.at(static_cast<std::size_t>(type));
}

bool is_unsigned(DataType type) {
  return type == DataType::uint8 || type == DataType::uint32 || type == DataType::uint64;
}

std::uint64_t scramble(std::uint64_t word) {
  for (int round = 0; round < 2; ++round) word = (word ^ word >> 32) * 0x9e3779b97f4a7c15;
  return word ^ word >> 32;
}

template <typename Bits>
std::vector<std::byte> make_period(const Call& call, Bits bits_at) {
  const std::size_t width = size_of(call.type);
  std::vector<std::byte> period(std::min(call.count, kPeriod) * width);
  for (std::size_t index = 0; index * width < period.size(); ++index) {
    const std::uint64_t bits = bits_at(index);
    std::memcpy(&period[index * width], &bits, width);
  }
  return period;
}

// Calls visit(piece, data) for each period-long piece of each block of `buffer`.
template <typename Byte, typename PeriodOf, typename Visit>
void for_each_piece(const Call& call, std::span<Byte> buffer, PeriodOf period_of, Visit visit) {
  const std::size_t block_bytes = call.count * size_of(call.type);
  for (int block = 0; block * block_bytes < buffer.size(); ++block) {
    const std::vector<std::byte> period = period_of(block);
    for (std::size_t at = 0; at < block_bytes; at += period.size())
      visit(buffer.subspan(block * block_bytes + at, std::min(period.size(), block_bytes - at)),
            period.data());
  }
}

void copy_piece(std::span<std::byte> piece, const std::byte* data) {
  std::memcpy(piece.data(), data, piece.size());
}

}  // namespace

std::uint64_t encode(DataType type, double value) {
  return with_type(type, [value](auto known) {
    constexpr DataType kType = decltype(known)::value;
    const auto element = Format<kType>::narrow(static_cast<WideOf<kType>>(value));
    std::uint64_t bits = 0;
    std::memcpy(&bits, &element, sizeof element);
    return bits;
  });
}

Pattern::Pattern(const Call& call, int ranks, std::uint64_t seed)
    : call_(call), ranks_(ranks), seed_(scramble(seed + 1)) {}

std::uint64_t Pattern::noise(int rank, int block, std::uint64_t index) const {
  return scramble(seed_ + (std::uint64_t(rank) << 44 | std::uint64_t(block) << 24 | index));
}

// A narrow type cannot hold a contribution from each of many ranks. So the ranks take turns, moving on by one
// with each element: the first few in turn contribute, and the rest pass a value that changes little.
double Pattern::operand(int rank, int block, std::uint64_t index) const {
  const std::uint64_t turn = (rank + index + block + seed_ % ranks_) % ranks_;
  const std::uint64_t random = noise(rank, block, index);
  const auto up_to = [random](std::uint64_t most) { return static_cast<double>(1 + (random >> 1) % most); };
  const double sign = is_unsigned(call_.type) || random % 2 == 0 ? 1 : -1;
  std::uint64_t limit = exact_limit(call_.type);

  if (call_.op == Operator::prod) {  // at most 8 * 2^3
    if (turn == 0) return sign * (1 + up_to(7));
    return turn <= 3 ? sign * 2 : sign;
  }
  if (call_.op == Operator::max || call_.op == Operator::min) {  // the first in turn wins outright
    const std::uint64_t half = limit / 2;
    const double value = turn == 0 ? static_cast<double>(half) + up_to(half) : sign * up_to(half);
    if (call_.op == Operator::max) return value;
    return is_unsigned(call_.type) ? static_cast<double>(limit) - value : -value;
  }
  if (call_.op == Operator::premul_sum) limit /= 2;
  const std::uint64_t contributors = std::min<std::uint64_t>(ranks_, limit / 2);
  // An average may first divide by up to 1,024, which must not take a value below e4m3's range.
  const double unit = call_.op == Operator::avg && call_.type == DataType::float8e4m3 ? 16 : 1;
  return turn < contributors ? sign * unit * up_to(limit / contributors) : 0;
}

double Pattern::reduced(int block, std::uint64_t index) const {
  const auto term = [&](int rank) {
    return operand(rank, block, index) * (call_.op == Operator::premul_sum ? premultiplier(rank) : 1);
  };
  double value = term(0);
  for (int rank = 1; rank < ranks_; ++rank) {
    switch (call_.op) {
      case Operator::prod:
        value *= term(rank);
        break;
      case Operator::max:
        value = std::max(value, term(rank));
        break;
      case Operator::min:
        value = std::min(value, term(rank));
        break;
      default:
        value += term(rank);
    }
  }
  if (call_.op != Operator::avg) return value;
  if (is_float(call_.type)) return value / ranks_;
  const std::int64_t truncated = static_cast<std::int64_t>(value) / ranks_;
  return static_cast<double>(truncated);
}

Pattern::Period Pattern::input_period(int rank, int block) const {
  return make_period(call_, [&](std::uint64_t index) {
    return reduces(call_.kind) ? encode(call_.type, operand(rank, block, index)) : noise(rank, block, index);
  });
}

Pattern::Period Pattern::output_period(int rank, int block) const {
  const int source_block = input_per_rank(call_.kind) ? rank : 0;
  if (!reduces(call_.kind))
    return input_period(output_per_rank(call_.kind) ? block : call_.root, source_block);
  return make_period(call_,
                     [&](std::uint64_t index) { return encode(call_.type, reduced(source_block, index)); });
}

void Pattern::write_input(int rank, std::span<std::byte> input) const {
  for_each_piece(
      call_, input, [&](int block) { return input_period(rank, block); }, copy_piece);
}

void Pattern::poison(int rank, std::span<std::byte> output) const {
  const auto inverse = [&](int block) {
    Period period = output_period(rank, block);
    for (std::byte& byte : period) byte = ~byte;
    return period;
  };
  for_each_piece(call_, output, inverse, copy_piece);
}

std::uint64_t Pattern::count_wrong(int rank, std::span<const std::byte> output) const {
  const std::size_t width = size_of(call_.type);
  std::uint64_t wrong = 0;
  const auto compare = [&](std::span<const std::byte> piece, const std::byte* expected) {
    if (std::memcmp(piece.data(), expected, piece.size()) == 0) return;
    for (std::size_t at = 0; at < piece.size(); at += width)
      wrong += std::memcmp(&piece[at], expected + at, width) == 0 ? 0 : 1;
  };
  for_each_piece(
      call_, output, [&](int block) { return output_period(rank, block); }, compare);
  return wrong;
}

}  // namespace tutti::bench
