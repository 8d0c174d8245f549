// Cuts a buffer into blocks, and blocks into tiles that fit a slot. All sizes are in bytes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "algorithms/step.hpp"

namespace tutti {

inline constexpr std::uint64_t kMemberAlignment = 16;
inline constexpr std::uint64_t kCacheLine = 64;

template <typename Whole, typename Part>
TUTTI_PORTABLE constexpr auto div_up(Whole whole, Part part) {
  return (whole + part - 1) / part;
}

TUTTI_PORTABLE constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return div_up(value, unit) * unit;
}

// A member of a step is as long as its tile of the step's first input or output block, or `longest` if the
// step names none. It may be empty; its message is sent all the same.
struct Tiling {
  std::uint64_t total = 0;  // the size of the larger buffer
  std::uint64_t block = 0;  // the size of a block; the last blocks may be shorter, or empty
  std::uint64_t tile = 0;   // the size of a tile, which is also the distance between scratch blocks
  std::uint64_t tiles = 0;  // the number of tiles in a block; at least 1

  [[nodiscard]] TUTTI_PORTABLE std::uint64_t offset(int block_index, std::uint64_t tile_index) const {
    return block_index * block + tile_index * tile;
  }
  [[nodiscard]] TUTTI_PORTABLE std::uint64_t longest(std::uint64_t tile_index) const {
    const std::uint64_t left = block - tile_index * tile;
    return left < tile ? left : tile;
  }
  [[nodiscard]] TUTTI_PORTABLE std::uint64_t length(int block_index, std::uint64_t tile_index) const {
    const std::uint64_t start = offset(block_index, tile_index);
    const std::uint64_t left = start < total ? total - start : 0;
    return left < longest(tile_index) ? left : longest(tile_index);
  }
  // The distance between the members of a message.
  [[nodiscard]] TUTTI_PORTABLE std::uint64_t pitch(std::uint64_t tile_index) const {
    return round_up(longest(tile_index), kMemberAlignment);
  }
};

// `blocks` and `widest` are the schedule's. `slot_bytes` is at least `widest * kMemberAlignment`.
TUTTI_PORTABLE Tiling tiling_for(const Call& call, int blocks, int widest, std::uint64_t slot_bytes) {
  const std::uint64_t bytes = call.count * size_of(call.type);
  Tiling tiling{bytes, bytes, 0, 1};
  if (has_block_per_rank(call.kind)) {
    tiling.total = bytes * blocks;
  } else if (blocks > 1) {
    tiling.block = round_up(div_up(bytes, blocks), kCacheLine);
  }
  const std::uint64_t per_member = slot_bytes / widest;
  tiling.tile = per_member - per_member % (per_member >= kCacheLine ? kCacheLine : kMemberAlignment);
  if (tiling.block > tiling.tile) tiling.tiles = div_up(tiling.block, tiling.tile);
  return tiling;
}

// Shortens the tiles until the last is about as long as the others. On a host, a message then goes into the
// very cache lines that the one before it used. Whole pages keep each tile's alignment the same.
inline void equalize_tiles(Tiling& tiling) {
  constexpr std::uint64_t kPage = 4096;
  if (tiling.tiles == 1) return;
  const std::uint64_t equal = round_up(div_up(tiling.block, tiling.tiles), kPage);
  tiling.tile = std::min(tiling.tile, equal);
}

}  // namespace tutti
