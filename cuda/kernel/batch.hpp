// Device code that reads and writes operands in either protocol. A thread starts all the loads of a batch
// before it waits for any, since the bytes in flight decide a block's bandwidth.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/chunks.hpp"
#include "cuda/kernel/status.hpp"
#include "tutti/arithmetic.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

// In an LL call a thread takes half a chunk at a time, which with its flags fills one store.
inline constexpr std::uint32_t kLlUnitBytes = kChunkBytes / 2;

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

template <DataType type>
struct Elements {
  static constexpr int kCount = kChunkBytes / sizeof(ElementOf<type>);
  ElementOf<type> at[kCount];
};

TUTTI_DEVICE Extent extent_of(int operand) { return device::load_record(shared().extents[operand]); }

// True if `size` bytes at `offset` exist and have that alignment.
TUTTI_DEVICE bool holds(Extent extent, std::uint32_t offset, std::uint32_t size, std::uint32_t alignment) {
  return offset + size <= extent.bytes && skew_of(extent.data + offset, alignment) == 0;
}

// ---- Reading ----

TUTTI_DEVICE Chunk scale(const Task& task, Chunk chunk) {
  Factor factor = task.reduction.factor;
  if (factor.resident)
    factor.resident = device::global(static_cast<const std::byte*>(factor.resident), size_of(task.type));
  return with_type(task.type, [&](auto known) {
    constexpr DataType kType = decltype(known)::value;
    const auto multiplier = multiplier_of<kType>(factor);
    auto elements = same_bits<Elements<kType>>(chunk);
    TUTTI_UNROLL
    for (auto& element : elements.at) element = scaled<kType>(element, multiplier);
    return same_bits<Chunk>(elements);
  });
}

// Finishes a read that a plain load could not: one that is misaligned, cut short or scaled.
TUTTI_DEVICE_OUTLINED Chunk finish_read(int operand, std::uint32_t offset, std::uint32_t size, Chunk chunk,
                                        bool is_loaded) {
  const Extent from = extent_of(operand);
  if (offset >= from.bytes) return {0, 0};
  if (!is_loaded)
    chunk = load_up_to(from.data + offset, from.bytes - offset < size ? from.bytes - offset : size);
  return from.is_scaled ? scale(shared().teams[from.team].task, chunk) : chunk;
}

// A batch has `width` chunks for each row, of which the first `sources` are used.
template <int width>
TUTTI_DEVICE int operand_in(int chunk, int first, int sources) {
  return first + (width == 1 || chunk % width < sources ? chunk % width : 0);
}

template <int width>
TUTTI_DEVICE Batch read_simple(int first, int sources, Rows rows) {
  Batch batch{};
  unsigned loaded = 0;
  unsigned unfinished = 0;
  TUTTI_UNROLL
  for (int k = 0; k < kBatchChunks; ++k) {
    const Extent from = extent_of(operand_in<width>(k, first, sources));
    const std::uint32_t offset = rows.at(k / width);
    const bool wanted = k % width < sources && offset < rows.end;
    const bool loads = wanted && holds(from, offset, kChunkBytes, kChunkBytes);
    if (loads) batch.at[k] = device::load16(from.data + offset);
    loaded |= loads ? 1U << k : 0;
    unfinished |= wanted && (!loads || from.is_scaled) ? 1U << k : 0;
  }
  if (unfinished == 0) return batch;
  TUTTI_UNROLL
  for (int k = 0; k < kBatchChunks; ++k) {
    if ((unfinished >> k & 1) != 0)
      batch.at[k] = finish_read(first + k % width, rows.at(k / width), kChunkBytes, batch.at[k],
                                (loaded >> k & 1) != 0);
  }
  return batch;
}

// Polls all the LL words of the batch together. Their headers have come, so they are on their way.
template <int chunks>
TUTTI_DEVICE void await_words(int first_operand, int width, const std::byte* const (&from)[chunks],
                              const std::uint32_t (&flags)[chunks], Batch& batch) {
  constexpr std::uint32_t kSpinsPerReview = 2048;
  for (std::uint32_t spins = 1;; ++spins) {
    TUTTI_UNROLL
    for (int k = 0; k < chunks; ++k) {
      if (flags[k] != 0) batch.at[k] = device::load_pair_relaxed(from[k]);
    }
    std::uint32_t wrong = 0;
    TUTTI_UNROLL
    for (int k = 0; k < chunks; ++k)
      wrong |= (upper_half(batch.at[k].low) ^ flags[k]) | (upper_half(batch.at[k].high) ^ flags[k]);
    if (wrong == 0) return;
    device::pause();
    if (spins % kSpinsPerReview != 1 || (spins == 1 && own_stall() != Stall::gave_up)) continue;
    int late = 0;
    TUTTI_UNROLL
    for (int k = chunks - 1; k >= 0; --k) {
      if (upper_half(batch.at[k].low) != flags[k] || upper_half(batch.at[k].high) != flags[k])
        late = k % width;
    }
    if (review_stall(first_operand + late)) return;
  }
}

// Fills the lower halves of the first `chunks` chunks.
template <int width, int chunks>
TUTTI_DEVICE Batch read_ll(int first, int sources, Rows rows) {
  Batch batch{};
  const std::byte* words[chunks];
  std::uint32_t flags[chunks];
  unsigned loaded = 0;
  unsigned unfinished = 0;
  TUTTI_UNROLL
  for (int k = 0; k < chunks; ++k) {
    const Extent from = extent_of(operand_in<width>(k, first, sources));
    const std::uint32_t offset = rows.at(k / width);
    const bool wanted = k % width < sources && offset < rows.end;
    words[k] = from.data + 2 * offset;
    flags[k] = wanted ? from.flag : 0;
    // Plain data is laid out as LL words with the flag 0, so it passes the same test.
    const bool is_plain = wanted && from.flag == 0;
    const bool loads = is_plain && holds(from, offset, kLlUnitBytes, sizeof(std::uint32_t));
    if (loads) {
      const auto* halves = device::global(reinterpret_cast<const std::uint32_t*>(from.data + offset), 2);
      batch.at[k] = {halves[0], halves[1]};
    }
    loaded |= loads ? 1U << k : 0;
    unfinished |= is_plain && (!loads || from.is_scaled) ? 1U << k : 0;
  }
  await_words(first, width, words, flags, batch);
  TUTTI_UNROLL
  for (int k = 0; k < chunks; ++k) batch.at[k] = {join(batch.at[k].low, batch.at[k].high), 0};
  if (unfinished == 0) return batch;
  TUTTI_UNROLL
  for (int k = 0; k < chunks; ++k) {
    if ((unfinished >> k & 1) != 0)
      batch.at[k] = finish_read(first + k % width, rows.at(k / width), kLlUnitBytes, batch.at[k],
                                (loaded >> k & 1) != 0);
  }
  return batch;
}

// ---- Writing ----

TUTTI_DEVICE_OUTLINED void write_edge(int operand, std::uint32_t offset, std::uint32_t size, Chunk chunk) {
  const Extent to = extent_of(operand);
  if (offset < to.bytes)
    store_up_to(to.data + offset, to.bytes - offset < size ? to.bytes - offset : size, chunk);
}

TUTTI_DEVICE void write_simple(int operand, Extent to, std::uint32_t offset, Chunk chunk) {
  if (holds(to, offset, kChunkBytes, kChunkBytes)) return device::store16(to.data + offset, chunk);
  write_edge(operand, offset, kChunkBytes, chunk);
}

TUTTI_DEVICE void write_ll(int operand, Extent to, std::uint32_t offset, std::uint64_t unit) {
  if (to.flag != 0) {
    device::store_pair_relaxed(to.data + 2 * offset, {join(unit, to.flag), join(upper_half(unit), to.flag)});
  } else if (holds(to, offset, kLlUnitBytes, kLlUnitBytes)) {
    *device::global(reinterpret_cast<std::uint64_t*>(to.data + offset)) = unit;
  } else {
    write_edge(operand, offset, kLlUnitBytes, {unit, 0});
  }
}

// Writes one chunk to each of a move's destinations. A thread that gave up has nothing that it may pass on.
TUTTI_DEVICE_OUTLINED void write_to_all(int first, int destinations, bool ll, std::uint32_t offset,
                                        Chunk chunk) {
  if (ll && own_stall() == Stall::gave_up) return;
  Extent next = extent_of(first);
  TUTTI_NO_UNROLL
  for (int operand = first; operand < first + destinations; ++operand) {
    const Extent to = next;
    if (operand + 1 < first + destinations) next = extent_of(operand + 1);
    ll ? write_ll(operand, to, offset, chunk.low) : write_simple(operand, to, offset, chunk);
  }
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
