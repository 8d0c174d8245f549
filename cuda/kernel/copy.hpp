// Device code for the moves that have one source. They are cut into pieces of one batch for each thread of a
// warp, which are distributed over the team's warps, so that all peers are served at once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/access.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

// Calls visit(item, rows) for this thread's part of each piece of `items` items of `pitch` bytes.
template <std::uint32_t unit, int rows_per_piece, typename Visit>
TUTTI_DEVICE void for_pieces(const Team& team, int items, std::uint32_t pitch, Visit visit) {
  Rows rows{(team.thread & (kWarpThreads - 1)) * unit, kWarpThreads * unit, pitch};
  const unsigned warps = static_cast<unsigned>(team.threads) / kWarpThreads;
  TUTTI_NO_UNROLL
  for (int item = static_cast<unsigned>(team.thread) / kWarpThreads;; item += warps) {
    if (items == 1) {
      rows.first = rows.at(item * rows_per_piece);
      item = 0;
    }
    TUTTI_NO_UNROLL
    for (; item >= items && rows.first < pitch; item -= items) rows.first = rows.at(rows_per_piece);
    if (rows.first >= pitch) return;
    visit(item, rows);
  }
}

// ---- The LL protocol ----

inline constexpr int kLlRows = 4;

TUTTI_DEVICE void write_ll_piece(Extent to, int destination, Rows rows,
                                 const std::uint64_t (&units)[kLlRows]) {
  if (to.flag != 0) {
    TUTTI_UNROLL
    for (int row = 0; row < kLlRows; ++row) {
      if (rows.at(row) < rows.end) store_ll(to, rows.at(row), units[row]);
    }
    return;
  }
  TUTTI_UNROLL
  for (int row = 0; row < kLlRows; ++row) {
    if (rows.at(row) < to.plain_bytes)
      *device::global(reinterpret_cast<std::uint64_t*>(to.data + rows.at(row))) = units[row];
  }
  if (to.plain_bytes == rows.end) return;
  TUTTI_UNROLL
  for (int row = 0; row < kLlRows; ++row) {
    if (rows.at(row) >= to.plain_bytes) write_edge(destination, rows.at(row), kLlUnitBytes, {units[row], 0});
  }
}

// Polls until a piece's LL data has arrived. Returns false if it is late.
TUTTI_DEVICE bool poll_ll_piece(Extent from, Rows rows, std::uint64_t (&units)[kLlRows]) {
  return arrives([&] {
    Chunk words[kLlRows];
    // A row past the end polls the first again, so that no load is behind a branch.
    TUTTI_UNROLL
    for (int row = 0; row < kLlRows; ++row)
      words[row] = load_ll(from, rows.at(row) < rows.end ? rows.at(row) : rows.first);
    std::uint32_t errors = 0;
    TUTTI_UNROLL
    for (int row = 0; row < kLlRows; ++row) {
      errors |= flag_errors(words[row], from.flag);
      units[row] = data_in(words[row]);
    }
    return errors == 0;
  });
}

TUTTI_DEVICE void copy_ll_piece(int source, int destination, Rows rows) {
  const Extent from = extent_of(source);
  const Extent to = extent_of(destination);
  // Other warps are reading the source for its other destinations, so a copy in place must not write to it.
  if (to.data == from.data && !shared().operands[source].is_scaled) return;
  std::uint64_t units[kLlRows] = {};
  std::uint32_t read_bytes = from.plain_bytes;
  if (from.flag != 0) {
    if (!poll_ll_piece(from, rows, units)) read_bytes = 0;
  } else {
    TUTTI_UNROLL
    for (int row = 0; row < kLlRows; ++row) {
      if (rows.at(row) < read_bytes)
        units[row] = *device::global(reinterpret_cast<const std::uint64_t*>(from.data + rows.at(row)));
    }
  }
  if (read_bytes < rows.end) {
    TUTTI_UNROLL
    for (int row = 0; row < kLlRows; ++row) {
      if (rows.at(row) >= read_bytes && rows.at(row) < rows.end) units[row] = read_unit(source, rows.at(row));
    }
    if (own_stall() == Stall::gave_up) return;  // the thread has nothing that it may pass on
  }
  write_ll_piece(to, destination, rows, units);
}

// Each destination of a move has pieces of its own, so no warp writes to one peer after another.
TUTTI_DEVICE void copy_ll(const Team& team, int first, int moves, int destinations, std::uint32_t pitch) {
  for_pieces<kLlUnitBytes, kLlRows>(team, moves * destinations, pitch, [&](int item, Rows rows) {
    int move = moves == 1 ? 0 : item;
    if (moves > 1 && destinations > 1) move = item / destinations;
    copy_ll_piece(first + move * (1 + destinations), first + move + 1 + item, rows);
  });
}

// ---- The Simple protocol ----

inline constexpr int kIrregularRows = kBatchChunks / 2;  // a misaligned chunk takes more registers

TUTTI_DEVICE bool has_whole_chunk(int operand, std::uint32_t offset) {
  return offset + kChunkBytes <= shared().operands[operand].bytes;
}

TUTTI_DEVICE Chunks<kIrregularRows> read_irregular_rows(int source, Rows rows) {
  const std::byte* from = extent_of(source).data;
  Chunks<kIrregularRows> batch{};
  if (skew_of(from + rows.first, kChunkBytes) == 0) {
    TUTTI_UNROLL
    for (int row = 0; row < kIrregularRows; ++row) {
      if (has_whole_chunk(source, rows.at(row))) batch.at[row] = device::load16(from + rows.at(row));
    }
  } else if (has_whole_chunk(source, rows.at(0))) {
    // A row past the end reads the first again, so that no load is behind a branch.
    TUTTI_UNROLL
    for (int row = 0; row < kIrregularRows; ++row)
      batch.at[row] = load_skewed(from + rows.at(has_whole_chunk(source, rows.at(row)) ? row : 0));
  }
  TUTTI_UNROLL
  for (int row = 0; row < kIrregularRows; ++row) {
    Chunk& chunk = batch.at[row];
    if (!has_whole_chunk(source, rows.at(row))) {
      if (rows.at(row) < rows.end) chunk = read_edge(source, rows.at(row), kChunkBytes);
    } else if (shared().operands[source].is_scaled) {
      chunk = {scale(chunk.low), scale(chunk.high)};
    }
  }
  return batch;
}

// Copies rows of a move that has a misaligned, short or scaled operand.
TUTTI_DEVICE_OUTLINED void copy_irregular_rows(int source, int destinations, Rows rows) {
  // Misaligned stores cost far more than misaligned loads, so the rows follow a lone destination's alignment.
  if (const std::uint32_t skew = skew_of(extent_of(source + 1).data, kChunkBytes);
      destinations == 1 && skew != 0) {
    const std::uint32_t head = kChunkBytes - skew;
    if (rows.first == 0) write_edge(source + 1, 0, head, read_edge(source, 0, head));
    rows.first += head;
  }
  const Chunks<kIrregularRows> batch = read_irregular_rows(source, rows);
  TUTTI_NO_UNROLL
  for (int operand = source + 1; operand <= source + destinations; ++operand) {
    std::byte* to = extent_of(operand).data;
    if (skew_of(to + rows.first, kChunkBytes) == 0 && has_whole_chunk(operand, rows.at(kIrregularRows - 1))) {
      TUTTI_UNROLL
      for (int row = 0; row < kIrregularRows; ++row) device::store16(to + rows.at(row), batch.at[row]);
      continue;
    }
    TUTTI_UNROLL
    for (int row = 0; row < kIrregularRows; ++row) {
      if (rows.at(row) < rows.end) write_edge(operand, rows.at(row), kChunkBytes, batch.at[row]);
    }
  }
}

TUTTI_DEVICE void copy_simple_piece(int source, int destinations, Rows rows) {
  const Extent from = extent_of(source);
  if (from.plain_bytes < rows.end || !are_whole(source + 1, destinations, rows.end)) {
    TUTTI_NO_UNROLL
    for (int row = 0; row < kBatchChunks && rows.at(row) < rows.end; row += kIrregularRows)
      copy_irregular_rows(source, destinations, {rows.at(row), rows.stride, rows.end});
    return;
  }
  const std::byte* row_from = from.data + rows.first;
  Batch batch{};
  TUTTI_UNROLL
  for (int row = 0; row < kBatchChunks; ++row) {
    if (rows.at(row) < rows.end) batch.at[row] = device::load16(row_from + row * rows.stride);
  }
  TUTTI_NO_UNROLL
  for (int operand = source + 1; operand <= source + destinations; ++operand) {
    std::byte* row_to = shared().extents[operand].data + rows.first;
    if (row_to == row_from) continue;
    TUTTI_UNROLL
    for (int row = 0; row < kBatchChunks; ++row) {
      if (rows.at(row) < rows.end) device::store16(row_to + row * rows.stride, batch.at[row]);
    }
  }
}

TUTTI_DEVICE void copy_simple(const Team& team, int first, int moves, int destinations, std::uint32_t pitch) {
  for_pieces<kChunkBytes, kBatchChunks>(team, moves, pitch, [&](int move, Rows rows) {
    copy_simple_piece(first + move * (1 + destinations), destinations, rows);
  });
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
