// Device code for the moves that have several sources. Each offset is read and written by one thread, so a
// destination may be a source.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/access.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

// With few sources a batch holds several rows, each of 2^width_shift chunks.
TUTTI_DEVICE int width_shift_for(int sources, bool ll) { return ll || sources > 4 ? 3 : sources > 2 ? 2 : 1; }

// An LL unit fills its chunk twice, so that the same code reduces it.
template <int size>
TUTTI_DEVICE Chunks<size> read_sources(int first, int sources, int width_shift, bool ll, Rows rows) {
  if (!ll) return read_simple<size>(first, sources, width_shift, rows);
  const Units<size> units = read_ll<size>(first, sources, rows.first);
  Chunks<size> batch;
  TUTTI_UNROLL
  for (int k = 0; k < size; ++k) batch.at[k] = {units.at[k], units.at[k]};
  return batch;
}

// Sources past the first batch come in smaller ones, which leaves registers for the accumulators.
inline constexpr int kLaterChunks = 4;

// A thread that gave up on an LL message has nothing that it may pass on.
TUTTI_DEVICE_OUTLINED void write_result(int first, int destinations, bool ll, std::uint32_t offset,
                                        Chunk chunk) {
  Extent to = extent_of(first);
  if (own_stall() == Stall::gave_up) return;
  TUTTI_NO_UNROLL
  for (int operand = first;; to = extent_of(operand)) {
    ll ? write_ll(operand, to, offset, chunk.low) : write_simple(operand, to, offset, chunk);
    if (++operand == first + destinations) return;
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
  const int width_shift = width_shift_for(move.sources, move.ll);
  Batch batch{};
  TUTTI_NO_UNROLL
  for (int used = kBatchChunks; rows.first < rows.end; rows.first += rows.stride, used += 1 << width_shift) {
    if (used == kBatchChunks) {
      batch = read_sources<kBatchChunks>(move.first, move.sources, width_shift, move.ll, rows);
      used = 0;
    } else {
      drop_row(batch, 1 << width_shift);
    }
    Accumulator<type, fold> accumulators[Pack::kCount];
    auto pack = same_bits<Pack>(batch.at[0]);
    TUTTI_UNROLL
    for (int i = 0; i < Pack::kCount; ++i) accumulators[i].start(pack.at[i]);
    // Later sources take the places after the first, so the same code adds them.
    TUTTI_NO_UNROLL
    for (int filled = least(move.sources, kBatchChunks), taken = filled;; taken += kLaterChunks) {
      TUTTI_UNROLL
      for (int k = 1; k < kBatchChunks; ++k) {
        if (k >= filled) break;
        pack = same_bits<Pack>(batch.at[k]);
        TUTTI_UNROLL
        for (int i = 0; i < Pack::kCount; ++i) accumulators[i].add(pack.at[i]);
      }
      if (taken >= move.sources) break;
      filled = 1 + least(move.sources - taken, kLaterChunks);
      const auto later =
          read_sources<kLaterChunks>(move.first + taken, filled - 1, width_shift, move.ll, rows);
      batch = {{{}, later.at[0], later.at[1], later.at[2], later.at[3]}};
    }
    TUTTI_UNROLL
    for (int i = 0; i < Pack::kCount; ++i) pack.at[i] = accumulators[i].result(divisor);
    write_result(move.first + move.sources, move.destinations, move.ll, rows.first, same_bits<Chunk>(pack));
  }
}

TUTTI_DEVICE void reduce_as(DataType type, Fold fold, Move move, Rows rows, double divisor) {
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
