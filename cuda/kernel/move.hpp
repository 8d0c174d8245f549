// Device code that moves a step's data: it reads the sources, folds them and writes the destinations.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/block.hpp"
#include "cuda/kernel/chunks.hpp"
#include "tutti/arithmetic.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not device code
namespace tutti::cuda {

// One member of a move. Its threads form teams, and each team takes neighbouring chunks at once.
struct Member {
  int lane;
  int index;
  std::uint32_t length;
  std::uint32_t team;
};

// The chunks that one thread has in flight, a team's width apart.
inline constexpr int kMaxBatch = 4;
template <int size>
struct Batch {
  Chunk chunks[size];
};

// Where a member lies at one end.
struct Extent {
  std::byte* start;
  std::uint32_t size;
  bool flagged;
};

TUTTI_DEVICE bool is_buffer(Where where) { return where == Where::input || where == Where::output; }

TUTTI_DEVICE Extent extent_of(Member member, int end_index) {
  const Block& block = this_block();
  const Move& move = block.moves[member.lane];
  const End& end = block.ends[move.first_end + end_index];
  const Tiling& tiling = block.task.tiling;
  const auto padded = static_cast<std::uint32_t>(round_up(member.length, kChunkBytes));
  if (end.place.where == Where::peer) {
    // The two ends of a message may see different lengths, so a flagged one always fills its pitch.
    const auto pitch = static_cast<std::uint32_t>(tiling.pitch(move.tile));
    if (is_flagged(block, end)) return {end.data + 2 * member.index * pitch, pitch, true};
    return {end.data + member.index * pitch, padded, false};
  }
  const int index = end.place.at(move.repeat, move.step.offset_of(member.index), block.station.ranks);
  if (end.place.where == Where::scratch) return {end.data + index * tiling.tile, padded, false};
  const int lies_at =
      has_block_per_rank(block.task.call.kind, end.place.where) ? rank_at(block, index) : index;
  return {end.data + lies_at * tiling.block, member.length, false};
}

// The header left after these words, so they are on their way unless their sender has died.
TUTTI_DEVICE_OUTLINED Chunk take_flagged(std::byte* from) {
  Block& block = this_block();
  bool& gave_up = block.gave_up[device::thread_index()];
  for (std::uint32_t spins = 1; !gave_up; ++spins) {
    const Chunk low = device::load_pair_relaxed(from);
    const Chunk high = device::load_pair_relaxed(from + kChunkBytes);
    if ((low.low & low.high & high.low & high.high & kFlag) != 0) {
      device::store_pair_relaxed(from, {0, 0});
      device::store_pair_relaxed(from + kChunkBytes, {0, 0});
      return {join(low.low, low.high), join(high.low, high.high)};
    }
    gave_up = spins % 256 == 0 && must_stop(block);
    device::pause();
  }
  return {0, 0};
}

TUTTI_DEVICE void put_flagged(std::byte* to, Chunk chunk) {
  device::store_pair_relaxed(to, {chunk.low % kFlag | kFlag, chunk.low / kFlag | kFlag});
  device::store_pair_relaxed(to + kChunkBytes, {chunk.high % kFlag | kFlag, chunk.high / kFlag | kFlag});
}

template <DataType type, int size = 1>
struct Elements {
  static constexpr int kCount = size * kChunkBytes / sizeof(ElementOf<type>);
  ElementOf<type> at[kCount];
};

TUTTI_DEVICE_OUTLINED Chunk scale(Chunk chunk) {
  const Task& task = this_block().task;
  return with_type(task.call.type, [&](auto known) {
    constexpr DataType kType = decltype(known)::value;
    const auto multiplier = multiplier_of<kType>(task.reduction.factor);
    auto elements = same_bits<Elements<kType>>(chunk);
    TUTTI_UNROLL
    for (auto& element : elements.at) element = scaled<kType>(element, multiplier);
    return same_bits<Chunk>(elements);
  });
}

template <int size>
TUTTI_DEVICE bool holds_whole(Extent extent, std::uint32_t at, std::uint32_t stride) {
  return !extent.flagged && at + (size - 1) * stride + kChunkBytes <= extent.size;
}

template <int size>
TUTTI_DEVICE_OUTLINED Batch<size> read(Member member, int end, std::uint32_t at) {
  const Extent from = extent_of(member, end);
  const std::uint32_t stride = member.team * kChunkBytes;
  Batch<size> batch{};
  if (!holds_whole<size>(from, at, stride)) {
    TUTTI_UNROLL
    for (int i = 0; i < size; ++i) {
      const std::uint32_t offset = at + i * stride;
      if (offset >= from.size) continue;
      batch.chunks[i] = from.flagged ? take_flagged(from.start + 2 * offset)
                                     : load_up_to(from.start + offset, from.size - offset);
    }
  } else if (skew_of(from.start, kChunkBytes) == 0) {
    TUTTI_UNROLL
    for (int i = 0; i < size; ++i) batch.chunks[i] = device::load16(from.start + at + i * stride);
  } else {
    TUTTI_UNROLL
    for (int i = 0; i < size; ++i) batch.chunks[i] = load_skewed(from.start + at + i * stride);
  }
  const Block& block = this_block();
  if (block.task.reduction.scales_input &&
      block.ends[block.moves[member.lane].first_end + end].place.where == Where::input) {
    TUTTI_UNROLL
    for (Chunk& chunk : batch.chunks) chunk = scale(chunk);
  }
  return batch;
}

template <int size>
TUTTI_DEVICE void write_one(Extent to, std::uint32_t at, std::uint32_t stride, const Batch<size>& batch) {
  if (holds_whole<size>(to, at, stride) && skew_of(to.start, kChunkBytes) == 0) {
    TUTTI_UNROLL
    for (int i = 0; i < size; ++i) device::store16(to.start + at + i * stride, batch.chunks[i]);
    return;
  }
  TUTTI_UNROLL
  for (int i = 0; i < size; ++i) {
    const std::uint32_t offset = at + i * stride;
    if (offset >= to.size) continue;
    if (to.flagged) {
      put_flagged(to.start + 2 * offset, batch.chunks[i]);
    } else {
      store_up_to(to.start + offset, to.size - offset, batch.chunks[i]);
    }
  }
}

template <int size>
TUTTI_DEVICE_OUTLINED void write(Member member, std::uint32_t at, Batch<size> batch) {
  const Move& move = this_block().moves[member.lane];
  TUTTI_NO_UNROLL
  for (int end = move.sources; end < move.end_count; ++end)
    write_one(extent_of(member, end), at, member.team * kChunkBytes, batch);
}

template <DataType type, Fold fold, int size>
TUTTI_DEVICE_OUTLINED Batch<size> fold_sources(Member member, std::uint32_t at) {
  using Pack = Elements<type, size>;
  const Block& block = this_block();
  const Move& move = block.moves[member.lane];
  Accumulator<type, fold> accumulators[Pack::kCount];
  auto pack = same_bits<Pack>(read<size>(member, 0, at));
  TUTTI_UNROLL
  for (int i = 0; i < Pack::kCount; ++i) accumulators[i].start(pack.at[i]);
  TUTTI_NO_UNROLL
  for (int source = 1; source < move.sources; ++source) {
    pack = same_bits<Pack>(read<size>(member, source, at));
    TUTTI_UNROLL
    for (int i = 0; i < Pack::kCount; ++i) accumulators[i].add(pack.at[i]);
  }
  const auto divisor = static_cast<WideOf<type>>(move.step.finishes ? block.task.reduction.last_divisor : 1);
  TUTTI_UNROLL
  for (int i = 0; i < Pack::kCount; ++i) pack.at[i] = accumulators[i].result(divisor);
  return same_bits<Batch<size>>(pack);
}

// A thread takes the same offsets of every member and every end, so a move needs no barrier inside it.
template <int size, typename Produce>
TUTTI_DEVICE void sweep(Member member, std::uint32_t span, Produce produce) {
  const std::uint32_t thread = device::thread_index();
  const std::uint32_t seat = thread % member.team;
  const std::uint32_t round = device::thread_count() * size * kChunkBytes;
  TUTTI_NO_UNROLL
  for (std::uint32_t at = ((thread - seat) * size + seat) * kChunkBytes; at < span; at += round)
    write<size>(member, at, produce(at));
}

TUTTI_DEVICE void fold_member(Member member, std::uint32_t span) {
  const Task& task = this_block().task;
  const auto fold_as = [&](auto type, auto fold) {
    // At most 16 accumulators, which leaves the kernel within its registers.
    constexpr int kWidth = sizeof(ElementOf<decltype(type)::value>);
    constexpr int kSize = kWidth < kMaxBatch ? kWidth : kMaxBatch;
    sweep<kSize>(member, span, [&](std::uint32_t at) {
      return fold_sources<decltype(type)::value, decltype(fold)::value, kSize>(member, at);
    });
  };
  const auto fold_bits = [&](auto fold) { fold_as(Known<DataType::uint32>{}, fold); };
  if (task.reduction.fold > Fold::mean)
    return with_known<Fold::bit_and, Fold::bit_xor>(task.reduction.fold, fold_bits);
  with_type(task.call.type,
            [&](auto type) { with_fold(task.reduction.fold, [&](auto fold) { fold_as(type, fold); }); });
}

TUTTI_DEVICE std::uint32_t length_of(const Block& block, const Move& move, int member) {
  const Step& step = move.step;
  TUTTI_NO_UNROLL
  for (int i = 0; i < step.source_count + step.destination_count; ++i) {
    const Place& place = i < step.source_count ? step.sources[i] : step.destinations[i - step.source_count];
    if (!is_buffer(place.where)) continue;
    const int index = place.at(move.repeat, step.offset_of(member), block.station.ranks);
    return block.task.tiling.length(index, move.tile);
  }
  return block.task.tiling.longest(move.tile);
}

TUTTI_DEVICE void move_data(int lane) {
  const Block& block = this_block();
  const Move& move = block.moves[lane];
  const bool flagged = block.task.flagged;
  // A small message is spread over all threads; a large one keeps each warp's accesses together.
  const std::uint32_t team = flagged ? device::thread_count() : kWarpThreads;
  for (int index = 0; index < move.step.width; ++index) {
    const Member member{lane, index, length_of(block, move, index), team};
    const std::uint32_t span = flagged ? block.task.tiling.pitch(move.tile) : member.length;
    if (move.sources == 1) {
      sweep<kMaxBatch>(member, span, [&](std::uint32_t at) { return read<kMaxBatch>(member, 0, at); });
    } else {
      fold_member(member, span);
    }
  }
}

}  // namespace tutti::cuda
// NOLINTEND(modernize-avoid-c-arrays)
