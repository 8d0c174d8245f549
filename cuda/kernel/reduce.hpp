// Device code for the moves that have several sources. Each offset is read and written by one thread, so a
// destination may be a source.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cuda/kernel/access.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

struct Move {
  int first;  // the index of the first operand
  int sources;
  int destinations;
  bool ll;
  bool has_few_whole_sources;  // it has at most four sources, and all its operands are aligned and whole
};

// The reduction of one chunk.
template <DataType type, ReduceOp reduce_op>
class ChunkAccumulator {
 public:
  TUTTI_DEVICE explicit ChunkAccumulator(Chunk first) {
    const auto pack = same_bits<Pack>(first);
    TUTTI_UNROLL
    for (int i = 0; i < Pack::kCount; ++i) elements_[i].start(pack.at[i]);
  }

  // Adds chunks[1] to chunks[count - 1]. The indices are constants, since registers can have no others.
  template <int most>
  TUTTI_DEVICE void add_rest(const Chunk* chunks, int count) {
    TUTTI_UNROLL
    for (int k = 1; k < most; ++k) {
      if (k > 1 && k >= count) break;
      const auto pack = same_bits<Pack>(chunks[k]);
      TUTTI_UNROLL
      for (int i = 0; i < Pack::kCount; ++i) elements_[i].add(pack.at[i]);
    }
  }

  [[nodiscard]] TUTTI_DEVICE Chunk result(WideOf<type> divisor) const {
    if constexpr (reduce_op == ReduceOp::mean && std::is_same_v<WideOf<type>, float>) {
      constexpr std::uint32_t kMantissa = 0x7fffff;
      constexpr std::uint32_t kOne = 0x3f800000;
      // The reciprocal of a power of two has the opposite exponent.
      if (const auto bits = same_bits<std::uint32_t>(divisor); (bits & kMantissa) == 0)
        return divided_by(wide::PowerOfTwo<float>{same_bits<float>(2 * kOne - bits)});
    }
    return divided_by(divisor);
  }

 private:
  using Pack = Elements<type, Chunk>;

  template <typename Divisor>
  [[nodiscard]] TUTTI_DEVICE Chunk divided_by(Divisor divisor) const {
    Pack pack;
    TUTTI_UNROLL
    for (int i = 0; i < Pack::kCount; ++i) pack.at[i] = elements_[i].result(divisor);
    return same_bits<Chunk>(pack);
  }

  Accumulator<type, reduce_op> elements_[Pack::kCount];
};

// An LL unit fills its chunk twice, so that the same code reduces it.
template <int size>
TUTTI_DEVICE Chunks<size> read_row(int first, int sources, bool ll, std::uint32_t offset) {
  if (!ll) return read_simple<size>(first, sources, offset);
  const Units<size> units = read_ll<size>(first, sources, offset);
  Chunks<size> batch;
  TUTTI_UNROLL
  for (int k = 0; k < size; ++k) batch.at[k] = {units.at[k], units.at[k]};
  return batch;
}

// Reduces any number of sources, in either protocol, a row at a time.
template <DataType type, ReduceOp reduce_op>
TUTTI_DEVICE_OUTLINED void reduce_by_row(Move move, Rows rows, WideOf<type> divisor) {
  // Sources past the first batch come in smaller ones, which leaves registers for the accumulators.
  constexpr int kLater = 4;
  TUTTI_NO_UNROLL
  for (; rows.first < rows.end; rows.first += rows.stride) {
    Batch batch = read_row<kBatchChunks>(move.first, move.sources, move.ll, rows.first);
    ChunkAccumulator<type, reduce_op> accumulator(batch.at[0]);
    TUTTI_NO_UNROLL
    for (int filled = least(move.sources, kBatchChunks), taken = filled;; taken += kLater) {
      accumulator.template add_rest<kBatchChunks>(batch.at, filled);
      if (taken >= move.sources) break;
      filled = 1 + least(move.sources - taken, kLater);
      const Chunks<kLater> later = read_row<kLater>(move.first + taken, filled - 1, move.ll, rows.first);
      batch = {{{}, later.at[0], later.at[1], later.at[2], later.at[3]}};
    }
    const Chunk result = accumulator.result(divisor);
    if (move.ll) {
      write_ll(move.first + move.sources, move.destinations, rows.first, result.low);
    } else {
      write_simple(move.first + move.sources, move.destinations, rows.first, result);
    }
  }
}

template <int width>
TUTTI_DEVICE Batch load_rows(const Move& move, Rows rows) {
  Batch batch{};
  TUTTI_UNROLL
  for (int source = 0; source < width; ++source) {
    if (source > 1 && source >= move.sources) break;
    const std::byte* from = shared().extents[move.first + source].data;
    TUTTI_UNROLL
    for (int row = 0; row < kBatchChunks / width; ++row) {
      if (rows.at(row) < rows.end) batch.at[row * width + source] = device::load16(from + rows.at(row));
    }
  }
  return batch;
}

// Reduces at most `width` sources, all of them aligned and whole, and fills each batch with several rows.
// Rings and trees have too few sources to keep enough bytes in flight otherwise.
template <DataType type, ReduceOp reduce_op, int width>
TUTTI_DEVICE_OUTLINED void reduce_by_batch(Move move, Rows rows, WideOf<type> divisor) {
  constexpr int kRows = kBatchChunks / width;
  int scaled_source = -1;  // only the input is scaled, and a move names that once
  TUTTI_UNROLL
  for (int source = 0; source < width; ++source) {
    if (source < move.sources && shared().operands[move.first + source].is_scaled) scaled_source = source;
  }
  TUTTI_NO_UNROLL
  for (; rows.first < rows.end; rows.first = rows.at(kRows)) {
    Batch batch = load_rows<width>(move, rows);
    TUTTI_UNROLL
    for (int source = 0; source < width; ++source) {
      if (source != scaled_source) continue;
      const auto multiplier = multiplier_in<type>(own_team().task());
      TUTTI_UNROLL
      for (int row = 0; row < kRows; ++row)
        batch.at[row * width + source] = scale_as<type>(batch.at[row * width + source], multiplier);
    }
    Chunks<kRows> results;
    TUTTI_UNROLL
    for (int row = 0; row < kRows; ++row) {
      ChunkAccumulator<type, reduce_op> accumulator(batch.at[row * width]);
      accumulator.template add_rest<width>(batch.at + row * width, move.sources);
      results.at[row] = accumulator.result(divisor);
    }
    TUTTI_NO_UNROLL
    for (int destination = 0; destination < move.destinations; ++destination) {
      std::byte* to = shared().extents[move.first + move.sources + destination].data;
      TUTTI_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if (rows.at(row) < rows.end) device::store16(to + rows.at(row), results.at[row]);
      }
    }
  }
}

// Only the types and operators that training uses at large sizes get the extra code of reduce_by_batch().
template <DataType type, ReduceOp reduce_op>
TUTTI_DEVICE void reduce(Move move, Rows rows, double last_divisor) {
  const auto divisor = reduce_op == ReduceOp::mean ? static_cast<WideOf<type>>(last_divisor) : 1;
  if constexpr ((reduce_op == ReduceOp::sum || reduce_op == ReduceOp::mean) && is_float(type) &&
                size_of(type) > 1) {
    if (move.has_few_whole_sources && move.sources == 2)
      return reduce_by_batch<type, reduce_op, 2>(move, rows, divisor);
    if (move.has_few_whole_sources) return reduce_by_batch<type, reduce_op, 4>(move, rows, divisor);
  }
  reduce_by_row<type, reduce_op>(move, rows, divisor);
}

TUTTI_DEVICE void reduce_as(DataType type, ReduceOp reduce_op, Move move, Rows rows, double divisor) {
  const auto run = [&](auto known_type, auto known_op) {
    reduce<decltype(known_type)::value, decltype(known_op)::value>(move, rows, divisor);
  };
  const auto run_on_bits = [&](auto known_op) { run(Known<DataType::uint32>{}, known_op); };
  if (reduce_op > ReduceOp::mean)
    return with_known<ReduceOp::bit_and, ReduceOp::bit_xor>(reduce_op, run_on_bits);
  with_type(type, [&](auto known_type) {
    with_reduce_op(reduce_op, [&](auto known_op) { run(known_type, known_op); });
  });
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
