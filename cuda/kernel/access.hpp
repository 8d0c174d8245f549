// Device code that reads and writes operands. A thread starts all the loads of a batch before it waits for
// any, since the bytes in flight decide a block's bandwidth.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/chunks.hpp"
#include "cuda/kernel/status.hpp"
#include "tutti/detail/core/arithmetic.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

template <int size>
struct Chunks {
  Chunk at[size];
};
inline constexpr int kBatchChunks = 8;
using Batch = Chunks<kBatchChunks>;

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
  static constexpr int kCount = sizeof(Bytes) / size_of(type);
  ElementOf<type> at[kCount];
};

TUTTI_DEVICE Extent extent_of(int operand) { return device::load_record(shared().extents[operand]); }
TUTTI_DEVICE std::uint32_t least(std::uint32_t a, std::uint32_t b) { return a < b ? a : b; }

// ---- Operands that are misaligned, cut short or scaled ----

template <DataType type>
TUTTI_DEVICE WideOf<type> multiplier_in(const Task& task) {
  Factor factor = task.reduction.factor;
  if (factor.resident)
    factor.resident = device::global(static_cast<const std::byte*>(factor.resident), size_of(type));
  return multiplier_of<type>(factor);
}

template <DataType type, typename Bytes>
TUTTI_DEVICE Bytes scale_as(Bytes bytes, WideOf<type> multiplier) {
  auto elements = same_bits<Elements<type, Bytes>>(bytes);
  TUTTI_UNROLL
  for (auto& element : elements.at) element = scaled<type>(element, multiplier);
  return same_bits<Bytes>(elements);
}

// This takes half a chunk, so that it needs few registers beside its callers' batches.
TUTTI_DEVICE_OUTLINED std::uint64_t scale(std::uint64_t bytes) {
  const Task& task = own_team().task();
  return with_type(task.type, [&](auto known) {
    constexpr DataType kType = decltype(known)::value;
    return scale_as<kType>(bytes, multiplier_in<kType>(task));
  });
}

TUTTI_DEVICE_OUTLINED Chunk read_edge(int operand, std::uint32_t offset, std::uint32_t size) {
  const std::uint32_t bytes = shared().operands[operand].bytes;
  if (offset >= bytes) return {0, 0};
  Chunk chunk = load_up_to(shared().extents[operand].data + offset, least(bytes - offset, size));
  if (!shared().operands[operand].is_scaled) return chunk;
  chunk.low = scale(chunk.low);
  if (size > sizeof chunk.low) chunk.high = scale(chunk.high);
  return chunk;
}

TUTTI_DEVICE_OUTLINED void write_edge(int operand, std::uint32_t offset, std::uint32_t size, Chunk chunk) {
  const std::uint32_t bytes = shared().operands[operand].bytes;
  if (offset < bytes)
    store_up_to(shared().extents[operand].data + offset, least(bytes - offset, size), chunk);
}

// ---- The Simple protocol ----

// Reads a chunk from each of up to `size` sources.
template <int size>
TUTTI_DEVICE_OUTLINED Chunks<size> read_simple(int first, int sources, std::uint32_t offset) {
  Chunks<size> batch{};
  std::uint32_t plain_bytes = ~0U;
  TUTTI_UNROLL
  for (int k = 0; k < size; ++k) {
    const Extent from = extent_of(k < sources ? first + k : first);
    plain_bytes = least(plain_bytes, from.plain_bytes);
    if (k < sources && offset < from.plain_bytes) batch.at[k] = device::load16(from.data + offset);
  }
  if (offset < plain_bytes) return batch;
  TUTTI_UNROLL
  for (int k = 0; k < size; ++k) {
    if (k < sources && offset >= shared().extents[first + k].plain_bytes)
      batch.at[k] = read_edge(first + k, offset, kChunkBytes);
  }
  return batch;
}

// Writes a chunk to every destination.
TUTTI_DEVICE_OUTLINED void write_simple(int first, int destinations, std::uint32_t offset, Chunk chunk) {
  TUTTI_NO_UNROLL
  for (int operand = first; operand < first + destinations; ++operand) {
    const Extent to = extent_of(operand);
    offset < to.plain_bytes ? device::store16(to.data + offset, chunk)
                            : write_edge(operand, offset, kChunkBytes, chunk);
  }
}

// True if all these operands are aligned, and hold exactly `bytes` bytes.
TUTTI_DEVICE bool are_whole(int first, int operands, std::uint32_t bytes) {
  std::uint32_t wrong_bits = 0;
  TUTTI_NO_UNROLL
  for (int operand = first; operand < first + operands; ++operand)
    wrong_bits |=
        skew_of(shared().extents[operand].data, kChunkBytes) | (shared().operands[operand].bytes ^ bytes);
  return wrong_bits == 0;
}

// ---- The LL protocol ----

template <int size>
struct Units {
  std::uint64_t at[size];
};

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

// Repeats `poll` until it returns true. Returns false if that takes so long that the caller must call
// review_stall().
template <typename Poll>
TUTTI_DEVICE bool arrives(Poll poll) {
  constexpr int kSpinsPerReview = 1024;
  TUTTI_NO_UNROLL
  for (int spins = 0; !poll(); ++spins) {
    if (spins == kSpinsPerReview || own_stall() == Stall::gave_up) return false;
    device::pause();
  }
  return true;
}

// Reads one unit of any operand, however late it is. It gives 0 if the thread has to give up.
TUTTI_DEVICE_OUTLINED std::uint64_t read_unit(int operand, std::uint32_t offset) {
  const Extent from = extent_of(operand);
  if (from.flag == 0) return read_edge(operand, offset, kLlUnitBytes).low;
  Chunk words{};
  const auto poll = [&] {
    words = load_ll(from, offset);
    return flag_errors(words, from.flag) == 0;
  };
  while (!arrives(poll)) {
    if (review_stall(operand)) return 0;
  }
  return data_in(words);
}

// Polls the units of up to `size` sources together.
template <int size>
TUTTI_DEVICE_OUTLINED Units<size> read_ll(int first, int sources, std::uint32_t offset) {
  Chunk words[size];
  const std::byte* from[size];
  std::uint32_t flags[size];
  bool is_plain = true;
  TUTTI_UNROLL
  for (int k = 0; k < size; ++k) {
    // A unit that has no source reads the first again, so that no load is behind a branch.
    const Extent extent = extent_of(k < sources ? first + k : first);
    flags[k] = extent.flag;
    from[k] = extent.data + (extent.flag != 0 ? 2 * offset : offset);
    is_plain = is_plain && offset < extent.plain_bytes;
    // Plain data is laid out as LL words with the flag 0, so it passes the same test.
    words[k] = extent.flag == 0 && offset < extent.plain_bytes ? load_as_words(from[k]) : Chunk{};
  }
  const bool has_arrived = arrives([&] {
    TUTTI_UNROLL
    for (int k = 0; k < size; ++k) {
      if (flag_errors(words[k], flags[k]) != 0) words[k] = device::load_pair_relaxed(from[k]);
    }
    std::uint32_t errors = 0;
    TUTTI_UNROLL
    for (int k = 0; k < size; ++k) errors |= flag_errors(words[k], flags[k]);
    return errors == 0;
  });
  Units<size> units;
  TUTTI_UNROLL
  for (int k = 0; k < size; ++k) units.at[k] = data_in(words[k]);
  if (has_arrived && is_plain) return units;
  TUTTI_UNROLL
  for (int k = 0; k < size; ++k) {
    if (k < sources && (!has_arrived || offset >= shared().extents[first + k].plain_bytes))
      units.at[k] = read_unit(first + k, offset);
  }
  return units;
}

// Writes a unit to every destination, unless the thread has given up and so has nothing that it may pass on.
TUTTI_DEVICE_OUTLINED void write_ll(int first, int destinations, std::uint32_t offset, std::uint64_t unit) {
  Extent to = extent_of(first);
  if (own_stall() == Stall::gave_up) return;
  TUTTI_NO_UNROLL
  for (int operand = first;; to = extent_of(operand)) {
    if (to.flag != 0) {
      store_ll(to, offset, unit);
    } else if (offset < to.plain_bytes) {
      *device::global(reinterpret_cast<std::uint64_t*>(to.data + offset)) = unit;
    } else {
      write_edge(operand, offset, kLlUnitBytes, {unit, 0});
    }
    if (++operand == first + destinations) return;
  }
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
