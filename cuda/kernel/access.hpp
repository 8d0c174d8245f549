// Device code that reads and writes operands. A thread starts all the loads of a batch before it waits for
// any, since the bytes in flight decide a block's bandwidth.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/chunks.hpp"
#include "cuda/kernel/status.hpp"
#include "tutti/arithmetic.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

inline constexpr int kBatchChunks = 8;
struct Batch {
  Chunk at[kBatchChunks];
};

// The offsets that one thread takes in every operand of a move.
struct Rows {
  std::uint32_t first;
  std::uint32_t stride;
  std::uint32_t end;

  [[nodiscard]] TUTTI_DEVICE std::uint32_t at(int row) const { return first + row * stride; }
};

// The elements that some bytes hold.
template <DataType type, typename Bytes>
struct Elements {
  static constexpr int kCount = sizeof(Bytes) / sizeof(ElementOf<type>);
  ElementOf<type> at[kCount];
};

TUTTI_DEVICE Extent extent_of(int operand) { return device::load_record(shared().extents[operand]); }
TUTTI_DEVICE std::uint32_t least(std::uint32_t a, std::uint32_t b) { return a < b ? a : b; }

// ---- What plain accesses cannot move ----

// It takes half a chunk, so that it needs few registers beside its callers' batches.
TUTTI_DEVICE_OUTLINED std::uint64_t scale(int operand, std::uint64_t bytes) {
  const Task& task = shared().teams[shared().operands[operand].team].task;
  Factor factor = task.reduction.factor;
  if (factor.resident)
    factor.resident = device::global(static_cast<const std::byte*>(factor.resident), size_of(task.type));
  return with_type(task.type, [&](auto known) {
    constexpr DataType kType = decltype(known)::value;
    const auto multiplier = multiplier_of<kType>(factor);
    auto elements = same_bits<Elements<kType, std::uint64_t>>(bytes);
    TUTTI_UNROLL
    for (auto& element : elements.at) element = scaled<kType>(element, multiplier);
    return same_bits<std::uint64_t>(elements);
  });
}

TUTTI_DEVICE_OUTLINED Chunk read_edge(int operand, std::uint32_t offset, std::uint32_t size) {
  const std::uint32_t bytes = shared().operands[operand].bytes;
  if (offset >= bytes) return {0, 0};
  Chunk chunk = load_up_to(shared().extents[operand].data + offset, least(bytes - offset, size));
  if (!shared().operands[operand].is_scaled) return chunk;
  chunk.low = scale(operand, chunk.low);
  if (size > sizeof chunk.low) chunk.high = scale(operand, chunk.high);
  return chunk;
}

TUTTI_DEVICE_OUTLINED void write_edge(int operand, std::uint32_t offset, std::uint32_t size, Chunk chunk) {
  const std::uint32_t bytes = shared().operands[operand].bytes;
  if (offset < bytes)
    store_up_to(shared().extents[operand].data + offset, least(bytes - offset, size), chunk);
}

// ---- The Simple protocol ----

// The batch has `width` chunks for each row, of which the first `sources` are used.
template <int width>
TUTTI_DEVICE Batch read_simple(int first, int sources, Rows rows) {
  Batch batch{};
  std::uint32_t plain_bytes = rows.end;
  TUTTI_UNROLL
  for (int source = 0; source < width; ++source) {
    if (source >= sources) break;
    const Extent from = extent_of(first + source);
    plain_bytes = least(plain_bytes, from.plain_bytes);
    TUTTI_UNROLL
    for (int row = 0; row < kBatchChunks / width; ++row) {
      if (rows.at(row) < from.plain_bytes)
        batch.at[row * width + source] = device::load16(from.data + rows.at(row));
    }
  }
  if (plain_bytes == rows.end) return batch;
  TUTTI_UNROLL
  for (int k = 0; k < kBatchChunks; ++k) {
    const std::uint32_t offset = rows.at(k / width);
    if (k % width < sources && offset < rows.end && offset >= shared().extents[first + k % width].plain_bytes)
      batch.at[k] = read_edge(first + k % width, offset, kChunkBytes);
  }
  return batch;
}

TUTTI_DEVICE void write_simple(int operand, std::uint32_t offset, Chunk chunk) {
  const Extent to = extent_of(operand);
  if (offset < to.plain_bytes) return device::store16(to.data + offset, chunk);
  write_edge(operand, offset, kChunkBytes, chunk);
}

// ---- The LL protocol ----

// A unit is two words, each with the flag in its upper half.
TUTTI_DEVICE Chunk load_ll(Extent from, std::uint32_t offset) {
  return device::load_pair_relaxed(from.data + 2 * offset);
}
TUTTI_DEVICE void store_ll(Extent to, std::uint32_t offset, std::uint64_t unit) {
  device::store_pair_relaxed(to.data + 2 * offset, {join(unit, to.flag), join(upper_half(unit), to.flag)});
}
TUTTI_DEVICE std::uint64_t data_in(Chunk words) { return join(words.low, words.high); }
TUTTI_DEVICE Chunk load_as_words(const std::byte* unit) {
  const auto* halves = device::global(reinterpret_cast<const std::uint32_t*>(unit), 2);
  return {halves[0], halves[1]};
}
// The bits in which either flag differs from the one that is awaited.
TUTTI_DEVICE std::uint32_t flag_errors(Chunk words, std::uint32_t flag) {
  return (upper_half(words.low) ^ flag) | (upper_half(words.high) ^ flag);
}

// Repeats `poll` until it returns true. False if that takes so long that the wait must be reviewed.
template <typename Poll>
TUTTI_DEVICE bool arrives(Poll poll) {
  constexpr int kSpinsPerReview = 2048;
  TUTTI_NO_UNROLL
  for (int spins = 0; !poll(); ++spins) {
    if (spins == kSpinsPerReview || own_stall() == Stall::gave_up) return false;
    device::pause();
  }
  return true;
}

// Reviews the wait for the first of the sources whose unit has not come. True if the thread must give up.
TUTTI_DEVICE_OUTLINED bool gives_up(int first, int sources, std::uint32_t offset) {
  if (own_stall() == Stall::gave_up) return true;
  TUTTI_NO_UNROLL
  for (int source = first; source < first + sources; ++source) {
    const Extent from = extent_of(source);
    if (from.flag != 0 && flag_errors(load_ll(from, offset), from.flag) != 0) return review_stall(source);
  }
  return false;
}

// Polls the units of up to eight sources together. Each chunk of the batch holds its unit twice.
TUTTI_DEVICE Batch read_ll(int first, int sources, std::uint32_t offset) {
  Batch batch;
  std::uint32_t plain_bytes = 0;
  for (bool done = false; !done;) {
    const std::byte* words[kBatchChunks];
    std::uint32_t flags[kBatchChunks];
    plain_bytes = ~0U;
    TUTTI_UNROLL
    for (int k = 0; k < kBatchChunks; ++k) {
      // A chunk that has no source reads the first again, so that no load is behind a branch.
      const Extent from = extent_of(k < sources ? first + k : first);
      plain_bytes = least(plain_bytes, from.plain_bytes);
      flags[k] = from.flag;
      words[k] = from.data + (from.flag != 0 ? 2 * offset : offset);
      // Plain data is laid out as LL words with the flag 0, so it passes the same test.
      batch.at[k] = {0, 0};
      if (from.flag == 0 && offset < from.plain_bytes) batch.at[k] = load_as_words(words[k]);
    }
    done = arrives([&] {
      TUTTI_UNROLL
      for (int k = 0; k < kBatchChunks; ++k) {
        if (flags[k] != 0) batch.at[k] = device::load_pair_relaxed(words[k]);
      }
      std::uint32_t errors = 0;
      TUTTI_UNROLL
      for (int k = 0; k < kBatchChunks; ++k) errors |= flag_errors(batch.at[k], flags[k]);
      return errors == 0;
    });
    if (!done && gives_up(first, least(sources, kBatchChunks), offset)) return {};
  }
  TUTTI_UNROLL
  for (Chunk& chunk : batch.at) chunk = {data_in(chunk), data_in(chunk)};
  if (offset < plain_bytes) return batch;
  TUTTI_UNROLL
  for (int k = 0; k < kBatchChunks; ++k) {
    if (k < sources && offset >= shared().extents[first + k].plain_bytes)
      batch.at[k].low = read_edge(first + k, offset, kLlUnitBytes).low;
  }
  return batch;
}

TUTTI_DEVICE void write_ll(int operand, Extent to, std::uint32_t offset, std::uint64_t unit) {
  if (to.flag != 0) return store_ll(to, offset, unit);
  if (offset >= to.plain_bytes) return write_edge(operand, offset, kLlUnitBytes, {unit, 0});
  *device::global(reinterpret_cast<std::uint64_t*>(to.data + offset)) = unit;
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
