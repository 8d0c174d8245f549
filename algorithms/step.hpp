// The records that a schedule is made of. Plain data, which the GPU kernel can use too.
#pragma once

#include <cstdint>

#include "tutti/detail/core/call.hpp"

namespace tutti {

inline constexpr int kMaxPlaces = 4;    // on each side of a step
inline constexpr int kMaxLanes = 4;     // in a schedule
inline constexpr int kPairChannel = 2;  // collectives use the channels below it; sends and receives use it
inline constexpr int kChannels = 3;     // FIFOs from one rank to another
// Every FIFO has at least this many slots, and a schedule may rely on no more.
inline constexpr int kMinFifoDepth = 2;
inline constexpr int kScratchSlots = 4;  // a schedule's scratch fits in this many slots

enum class Where : std::uint8_t { input, output, scratch, peer };

// True if the input or the output holds one block per rank.
TUTTI_PORTABLE constexpr bool has_block_per_rank(Kind kind) {
  return input_per_rank(kind) || output_per_rank(kind);
}
TUTTI_PORTABLE constexpr bool has_block_per_rank(Kind kind, Where buffer) {
  return buffer == Where::input ? input_per_rank(kind) : buffer == Where::output && output_per_rank(kind);
}

// A block of one of this rank's buffers, or a run of peers.
struct Place {
  Where where = Where::input;
  std::int8_t stride = 0;    // -1, 0 or 1: what each repeat adds to the index
  std::int16_t spacing = 1;  // from one peer of a run to the next
  std::int32_t index = 0;    // in [0, ranks)
  std::int32_t count = 1;    // peers index, index + spacing, ...; always 1 for a block

  // The index of the block or peer that lies `offset` past this place, in the given repeat. Neither `offset`
  // nor `repeat` may add as much as `ranks`.
  [[nodiscard]] TUTTI_PORTABLE int at(int repeat, int offset, int ranks) const {
    int result = index + stride * repeat;
    if (result < 0) result += ranks;
    if (result >= ranks) result -= ranks;
    result += offset * spacing;
    return result >= ranks ? result - ranks : result;
  }
};

// See Step::offset_of.
TUTTI_PORTABLE int member_offset(int member, int run) {
  return run == 0 ? member : member + member / run * run;
}

// Reads one tile of every source, reduces them in the listed order, and writes the result to every
// destination. It starts when each source peer's message has arrived and each destination peer has a free
// slot. Every element is read from all sources before it is written, so a destination may be a source.
struct Step {
  Place sources[kMaxPlaces];       // NOLINT(modernize-avoid-c-arrays): std::array is not device code
  Place destinations[kMaxPlaces];  // NOLINT(modernize-avoid-c-arrays)
  std::uint8_t source_count = 0;
  std::uint8_t destination_count = 0;
  bool finishes = false;     // this step's result is the first to hold every rank's contribution
  std::int32_t repeats = 1;  // in [1, ranks]
  // The step acts on `width` blocks, its members, which travel side by side in one message to each peer.
  std::int32_t width = 1;
  std::int32_t run = 0;  // if set, members are taken `run` blocks at a time, skipping as many in between

  // How far the member's block lies past the one that a place names.
  [[nodiscard]] TUTTI_PORTABLE int offset_of(int member) const { return member_offset(member, run); }
};

// Steps that run in order, once for each tile. The lanes of a schedule advance independently.
struct Lane {
  std::int32_t first_step = 0;
  std::int32_t step_count = 0;
  std::int32_t channel = 0;  // two lanes of a rank never share a channel to, or from, the same peer
  std::int32_t after = -1;   // if set, a tile starts only when that lane has finished the same tile
};

// Moves a lane's cursor past one repeat of `step`. True if that ends the tile.
template <typename Cursor>
TUTTI_PORTABLE bool pass_repeat(Cursor& at, const Step& step, const Lane& lane) {
  if (++at.repeat < step.repeats) return false;
  at.repeat = 0;
  if (++at.step < lane.step_count) return false;
  at.step = 0;
  return true;
}

}  // namespace tutti
