// What a call is, apart from its buffers: the part on which ranks must agree.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/core/portable.hpp"

namespace tutti {

// The eight collectives, then the two halves of a transfer between a pair of ranks.
enum class Kind : std::uint8_t {
  broadcast,
  scatter,
  gather,
  reduce,
  all_gather,
  all_reduce,
  reduce_scatter,
  all_to_all,
  send,
  receive
};
inline constexpr int kCollectives = 8;

// The data types, in the order of tuttiDataType_t.
enum class DataType : std::uint8_t {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  float8e4m3,
  float8e5m2
};
inline constexpr int kDataTypes = 12;

// The first five operators are in the order of tuttiRedOp_t. Calls that do not reduce carry `sum`; `barrier`
// marks an all-reduce as one.
enum class Operator : std::uint8_t {
  sum,
  prod,
  max,
  min,
  avg,
  premul_sum,
  bit_and,
  bit_or,
  bit_xor,
  barrier
};

struct Call {
  std::uint64_t count = 0;  // as the user passed it, or the largest of an uneven collective's counts
  // Counted from 1, separately for host collectives, GPU collectives and each ordered pair of ranks.
  std::uint32_t number = 0;
  std::int32_t root = 0;  // the peer, for a send or receive
  Kind kind = Kind::broadcast;
  DataType type = DataType::int8;
  Operator op = Operator::sum;
  std::uint8_t tagged = 0;  // 1 for a send or receive that has a tag in place of its number
  // A digest of the counts that all ranks share, or 0 unless the collective is uneven.
  std::uint32_t counts_digest = 0;

  bool operator==(const Call&) const = default;
};

// A message that has arrived, and that no call has taken.
struct Unreceived {
  int sender = 0;
  Call call;
};

// True if call `number` comes before call `other`, allowing for wrap-around.
constexpr bool precedes(std::uint32_t number, std::uint32_t other) {
  return static_cast<std::int32_t>(number - other) < 0;
}

constexpr std::uint32_t number_for_tag(int tag) { return static_cast<std::uint32_t>(tag) + 1; }
constexpr int tag_of(const Call& call) { return static_cast<int>(call.number - 1); }

TUTTI_PORTABLE constexpr bool is_collective(Kind kind) { return kind < Kind::send; }
TUTTI_PORTABLE constexpr bool has_root(Kind kind) { return kind <= Kind::reduce; }
// True if the call, which `rank` makes, sends to that same rank or receives from it.
constexpr bool is_self_transfer(const Call& call, int rank) {
  return !is_collective(call.kind) && call.root == rank;
}
TUTTI_PORTABLE constexpr bool reduces(Kind kind) {
  return kind == Kind::reduce || kind == Kind::all_reduce || kind == Kind::reduce_scatter;
}
// True if the input holds `count` elements for each rank, rather than `count` in all.
TUTTI_PORTABLE constexpr bool input_per_rank(Kind kind) {
  return kind == Kind::scatter || kind == Kind::reduce_scatter || kind == Kind::all_to_all;
}
TUTTI_PORTABLE constexpr bool output_per_rank(Kind kind) {
  return kind == Kind::gather || kind == Kind::all_gather || kind == Kind::all_to_all;
}
TUTTI_PORTABLE constexpr bool uses_input(Kind kind, bool is_root) {
  return kind != Kind::receive && (is_root || (kind != Kind::broadcast && kind != Kind::scatter));
}
TUTTI_PORTABLE constexpr bool uses_output(Kind kind, bool is_root) {
  return kind != Kind::send && (is_root || (kind != Kind::gather && kind != Kind::reduce));
}

// In an uneven all-to-all only each pair of ranks shares a count, so a message has that count in its header.
inline constexpr std::uint32_t kPairwiseDigest = 1;
TUTTI_PORTABLE constexpr bool has_pairwise_counts(const Call& call) {
  return call.kind == Kind::all_to_all && call.counts_digest != 0;
}
// The part of a collective that is the same on all ranks.
constexpr Call common_part(Call call) {
  if (has_pairwise_counts(call)) call.count = 0;
  return call;
}

TUTTI_PORTABLE constexpr bool is_float(DataType type) { return type >= DataType::float16; }
TUTTI_PORTABLE constexpr std::size_t size_of(DataType type) {
  switch (type) {
    case DataType::int64:
    case DataType::uint64:
    case DataType::float64:
      return 8;
    case DataType::int32:
    case DataType::uint32:
    case DataType::float32:
      return 4;
    case DataType::float16:
    case DataType::bfloat16:
      return 2;
    default:
      return 1;
  }
}

// True if the enums are in range. Check this for any call that came over a network.
TUTTI_PORTABLE constexpr bool is_valid(const Call& call) {
  return call.kind <= Kind::receive && call.type <= DataType::float8e5m2 && call.op <= Operator::barrier;
}

// True if a message with the header `theirs` belongs to the call `mine`.
TUTTI_PORTABLE constexpr bool matches(const Call& mine, const Call& theirs) {
  return mine.number == theirs.number && mine.count == theirs.count && mine.type == theirs.type &&
         (is_collective(mine.kind)
              ? mine.kind == theirs.kind && mine.op == theirs.op && mine.root == theirs.root &&
                    mine.counts_digest == theirs.counts_digest
              : theirs.kind == Kind::send);
}

}  // namespace tutti
