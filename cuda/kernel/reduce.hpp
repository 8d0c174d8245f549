// Device code for the moves that have several sources. Each offset is read and written by one thread, so a
// destination may be a source.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/access.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

// With few sources a batch holds several rows.
TUTTI_DEVICE int batch_width(int sources, bool ll) {
  return ll || sources > 4 ? kBatchChunks : sources > 2 ? 4 : 2;
}

TUTTI_DEVICE_OUTLINED Batch read_sources(int first, int sources, int width, bool ll, Rows rows) {
  if (ll) return read_ll(first, sources, rows.first);
  if (width == kBatchChunks) return read_simple<kBatchChunks>(first, sources, rows);
  return width == 4 ? read_simple<4>(first, sources, rows) : read_simple<2>(first, sources, rows);
}

TUTTI_DEVICE_OUTLINED void write_result(int first, int destinations, bool ll, std::uint32_t offset,
                                        Chunk chunk) {
  if (!ll) {
    TUTTI_NO_UNROLL
    for (int operand = first; operand < first + destinations; ++operand) write_simple(operand, offset, chunk);
  } else if (own_stall() != Stall::gave_up) {  // a thread that gave up has nothing that it may pass on
    TUTTI_NO_UNROLL
    for (int operand = first; operand < first + destinations; ++operand)
      write_ll(operand, extent_of(operand), offset, chunk.low);
  }
}

// Registers cannot be indexed at run time, so the next row is moved to the front.
TUTTI_DEVICE void drop_row(Batch& batch, int width) {
  TUTTI_NO_UNROLL
  for (int dropped = 0; dropped < width; dropped += 2) {
    TUTTI_UNROLL
    for (int k = 0; k + 2 < kBatchChunks; ++k) batch.at[k] = batch.at[k + 2];
  }
}

struct Move {
  int first;  // operand
  int sources;
  int destinations;
  bool ll;
};

// Only this is compiled for each type and operator.
template <DataType type, Fold fold>
TUTTI_DEVICE_OUTLINED void reduce(Move move, Rows rows, double last_divisor) {
  using Pack = Elements<type, Chunk>;
  const auto divisor = static_cast<WideOf<type>>(last_divisor);
  const int width = batch_width(move.sources, move.ll);
  Batch batch{};
  TUTTI_NO_UNROLL
  for (int used = kBatchChunks; rows.first < rows.end; rows.first += rows.stride, used += width) {
    if (used == kBatchChunks) {
      batch = read_sources(move.first, move.sources, width, move.ll, rows);
      used = 0;
    } else {
      drop_row(batch, width);
    }
    Accumulator<type, fold> accumulators[Pack::kCount];
    auto pack = same_bits<Pack>(batch.at[0]);
    TUTTI_UNROLL
    for (int i = 0; i < Pack::kCount; ++i) accumulators[i].start(pack.at[i]);
    // A further batch starts with the source that was added last, so every batch adds all but its first.
    TUTTI_NO_UNROLL
    for (int left = move.sources;;) {
      TUTTI_UNROLL
      for (int k = 1; k < kBatchChunks; ++k) {
        if (k >= left) break;
        pack = same_bits<Pack>(batch.at[k]);
        TUTTI_UNROLL
        for (int i = 0; i < Pack::kCount; ++i) accumulators[i].add(pack.at[i]);
      }
      left -= kBatchChunks - 1;
      if (left <= 1) break;
      batch = read_sources(move.first + move.sources - left, left, width, move.ll, rows);
    }
    TUTTI_UNROLL
    for (int i = 0; i < Pack::kCount; ++i) pack.at[i] = accumulators[i].result(divisor);
    write_result(move.first + move.sources, move.destinations, move.ll, rows.first, same_bits<Chunk>(pack));
  }
}

TUTTI_DEVICE_OUTLINED void reduce_as(DataType type, Fold fold, Move move, Rows rows, double divisor) {
  const auto run = [&](auto known_type, auto known_fold) {
    reduce<decltype(known_type)::value, decltype(known_fold)::value>(move, rows, divisor);
  };
  const auto run_on_bits = [&](auto known_fold) { run(Known<DataType::uint32>{}, known_fold); };
  if (fold > Fold::mean) return with_known<Fold::bit_and, Fold::bit_xor>(fold, run_on_bits);
  with_type(type,
            [&](auto known_type) { with_fold(fold, [&](auto known_fold) { run(known_type, known_fold); }); });
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
