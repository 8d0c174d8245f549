// Device code that runs a stage's moves. Each offset of a move is read and written by one thread, so a
// destination may be a source, and a stage needs no barrier inside it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/batch.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

// ---- Copies ----

inline constexpr int kLlCopyRows = 4;

TUTTI_DEVICE void copy_ll(int source, int destinations, Rows rows) {
  const Batch batch = read_ll<1, kLlCopyRows>(source, 1, rows);
  TUTTI_UNROLL
  for (int row = 0; row < kLlCopyRows; ++row) {
    if (rows.at(row) >= rows.end) break;
    write_to_all(source + 1, destinations, true, rows.at(row), batch.at[row]);
  }
}

// Rows past the end of the source read the first again, so that no load is behind a branch.
TUTTI_DEVICE Batch read_misaligned(int source, Rows rows) {
  const Extent from = extent_of(source);
  Batch batch;
  TUTTI_UNROLL
  for (int row = 0; row < kBatchChunks; ++row)
    batch.at[row] = load_skewed(from.data + rows.at(holds(from, rows.at(row), kChunkBytes, 1) ? row : 0));
  TUTTI_UNROLL
  for (int row = 0; row < kBatchChunks; ++row) {
    const bool is_loaded = holds(from, rows.at(row), kChunkBytes, 1);
    if (rows.at(row) < rows.end && (!is_loaded || from.is_scaled))
      batch.at[row] = finish_read(source, rows.at(row), kChunkBytes, batch.at[row], is_loaded);
  }
  return batch;
}

TUTTI_DEVICE void copy_simple(int source, int destinations, Rows rows) {
  // Misaligned stores cost far more than misaligned loads, so the rows follow a lone destination's alignment.
  const std::uint32_t skew = destinations == 1 ? skew_of(extent_of(source + 1).data, kChunkBytes) : 0;
  if (skew != 0) {
    const std::uint32_t head = kChunkBytes - skew;
    if (rows.first == 0) write_edge(source + 1, 0, head, finish_read(source, 0, head, {}, false));
    rows.first += head;
  }
  const Extent from = extent_of(source);
  const bool is_misaligned =
      skew_of(from.data + rows.first, kChunkBytes) != 0 && holds(from, rows.first, kChunkBytes, 1);
  const Batch batch = is_misaligned ? read_misaligned(source, rows) : read_simple<1>(source, 1, rows);
  TUTTI_NO_UNROLL
  for (int operand = source + 1; operand <= source + destinations; ++operand) {
    const Extent to = extent_of(operand);
    if (holds(to, rows.at(kBatchChunks - 1), kChunkBytes, kChunkBytes)) {
      TUTTI_UNROLL
      for (int row = 0; row < kBatchChunks; ++row) device::store16(to.data + rows.at(row), batch.at[row]);
      continue;
    }
    TUTTI_UNROLL
    for (int row = 0; row < kBatchChunks; ++row) {
      if (rows.at(row) >= to.bytes) break;
      write_simple(operand, to, rows.at(row), batch.at[row]);
    }
  }
}

// The whole team shares a lone move. Several moves are dealt to its warps a batch at a time, so that all
// peers are served at once.
template <bool ll>
TUTTI_DEVICE_OUTLINED void copy_all(int thread, int threads, int first, int moves, int destinations,
                                    std::uint32_t pitch) {
  constexpr std::uint32_t kUnit = ll ? kLlUnitBytes : kChunkBytes;
  constexpr int kRows = ll ? kLlCopyRows : kBatchChunks;
  const bool is_lone = moves == 1;
  const int together = is_lone ? threads : kWarpThreads;
  Rows rows{(thread & (together - 1)) * kUnit, together * kUnit, pitch};
  for (int move = is_lone ? 0 : thread / kWarpThreads;; move += is_lone ? 1 : threads / kWarpThreads) {
    TUTTI_NO_UNROLL
    for (; move >= moves; move -= moves) rows.first = rows.at(kRows);
    if (rows.first >= pitch) return;
    const int source = first + move * (1 + destinations);
    ll ? copy_ll(source, destinations, rows) : copy_simple(source, destinations, rows);
  }
}

// ---- Reductions ----

// With few sources a batch holds several rows.
TUTTI_DEVICE int batch_width(int sources, bool ll) {
  return ll || sources > 4 ? kBatchChunks : sources > 2 ? 4 : 2;
}

TUTTI_DEVICE_OUTLINED Batch read_sources(int first, int sources, int width, bool ll, Rows rows) {
  if (ll) return read_ll<kBatchChunks, kBatchChunks>(first, sources, rows);
  if (width == kBatchChunks) return read_simple<kBatchChunks>(first, sources, rows);
  return width == 4 ? read_simple<4>(first, sources, rows) : read_simple<2>(first, sources, rows);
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
  using Pack = Elements<type>;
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
    write_to_all(move.first + move.sources, move.destinations, move.ll, rows.first, same_bits<Chunk>(pack));
  }
}

TUTTI_DEVICE void reduce_as_asked(const Task& task, Move move, Rows rows, double divisor) {
  const auto reduce_as = [&](auto type, auto fold) {
    reduce<decltype(type)::value, decltype(fold)::value>(move, rows, divisor);
  };
  const auto reduce_bits = [&](auto fold) { reduce_as(Known<DataType::uint32>{}, fold); };
  const Fold asked = task.reduction.fold;
  if (asked > Fold::mean) return with_known<Fold::bit_and, Fold::bit_xor>(asked, reduce_bits);
  with_type(task.type, [&](auto type) { with_fold(asked, [&](auto fold) { reduce_as(type, fold); }); });
}

TUTTI_DEVICE void move_data(const Team& team, int first, const ActiveStage& active) {
  const Task& task = team.task();
  const Stage& stage = active.stage;
  if (stage.sources == 1) {
    if (task.ll)
      return copy_all<true>(team.thread, team.threads, first, stage.moves, stage.destinations, active.pitch);
    return copy_all<false>(team.thread, team.threads, first, stage.moves, stage.destinations, active.pitch);
  }
  const std::uint32_t unit = task.ll ? kLlUnitBytes : kChunkBytes;
  TUTTI_NO_UNROLL
  for (int move = 0; move < stage.moves; ++move) {
    reduce_as_asked(
        task,
        {first + move * (stage.sources + stage.destinations), stage.sources, stage.destinations, task.ll},
        {team.thread * unit, team.threads * unit, active.pitch},
        stage.finishes ? task.reduction.last_divisor : 1);
  }
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
