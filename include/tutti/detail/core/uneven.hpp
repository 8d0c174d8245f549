// The blocks of a collective whose counts differ from one rank's block to the next.
#pragma once

#include <cstdint>
#include <vector>

#include "tutti/detail/core/portable.hpp"

namespace tutti {

// Where a block lies in its buffer, in bytes.
struct Block {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  // The length of the block's tile that starts `start` bytes in. It is 0 past the block's end.
  [[nodiscard]] TUTTI_PORTABLE std::uint64_t tile_length(std::uint64_t start, std::uint64_t tile) const {
    const std::uint64_t left = start < bytes ? bytes - start : 0;
    return left < tile ? left : tile;
  }
};

// Each buffer's blocks lie end to end. A buffer has one for each rank, or just one, as in the even form.
struct UnevenBlocks {
  std::vector<Block> input;
  std::vector<Block> output;
  // An empty block is normally sent as an empty message, so that its receiver can compare the count.
  bool sends_empty_blocks = true;

  [[nodiscard]] std::uint64_t input_bytes() const { return input.back().offset + input.back().bytes; }
  [[nodiscard]] std::uint64_t output_bytes() const { return output.back().offset + output.back().bytes; }
};

}  // namespace tutti
