// The layout of an inbox, and the header that stamps each message.
//
// An inbox holds one FIFO for each channel and stripe:
//
//   FIFO:  credit | slot | slot         the credit counts what the peer has taken from the opposite FIFO
//   slot:  header | flagged | bulk
//
// A large message goes in the bulk area, and its header is stored with release order. A small one goes in
// the flagged area, where every 8-byte word holds 4 bytes of data and a flag, so that its sender needs no
// fence. The receiver clears those words as it reads them, so no flag is ever stale. Both kinds have the
// same header in the same place, so ranks that disagree find out whichever kind they chose.
//
// A proxy must have a whole message before it can pass it on, so flags would only double what it carries.
// To and from a proxied peer every message is therefore bulk, and has its length after its header.
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/step.hpp"
#include "tutti/call.hpp"

namespace tutti::cuda {

inline constexpr int kFifoDepth = kMinFifoDepth;
inline constexpr std::size_t kLineBytes = 128;
inline constexpr int kLengthWord = 2;  // of a slot
inline constexpr std::uint64_t kFlag = std::uint64_t{1} << 32;

// The same on all ranks.
struct Geometry {
  int stripes = 1;
  std::uint32_t slot_bytes = 0;  // the largest message

  // The largest flagged message, which takes twice that room.
  [[nodiscard]] TUTTI_PORTABLE std::size_t flagged_bytes() const { return slot_bytes / 8; }
  [[nodiscard]] TUTTI_PORTABLE std::size_t data_offset(bool flagged) const {
    return kLineBytes + (flagged ? 0 : 2 * flagged_bytes());
  }
  [[nodiscard]] TUTTI_PORTABLE std::size_t slot_offset(std::uint64_t slot) const {
    return kLineBytes + slot * (data_offset(false) + slot_bytes);
  }
  [[nodiscard]] TUTTI_PORTABLE std::size_t fifo_bytes() const { return slot_offset(kFifoDepth); }
  [[nodiscard]] TUTTI_PORTABLE int fifos() const { return kChannels * stripes; }
  [[nodiscard]] TUTTI_PORTABLE std::size_t inbox_bytes() const { return fifos() * fifo_bytes(); }
  [[nodiscard]] TUTTI_PORTABLE std::size_t scratch_bytes() const {
    return std::size_t{kScratchSlots} * slot_bytes;
  }
};

// A Call in two words. Only a word is atomic, so the low byte of each says which message it belongs to.
struct Header {
  std::uint64_t first = 0;
  std::uint64_t second = 0;
};

// Differs from the tag of the slot's previous message, and from zeroed memory for the first ones.
TUTTI_PORTABLE std::uint64_t tag_of(std::uint64_t message) { return (message + 1) & 0xff; }

TUTTI_PORTABLE bool stamps(Header header, std::uint64_t message) {
  return (header.first & 0xff) == tag_of(message) && (header.second & 0xff) == tag_of(message);
}

TUTTI_PORTABLE Header header_for(const Call& call, std::uint64_t message) {
  const std::uint64_t what = static_cast<std::uint64_t>(call.root) << 12 |
                             static_cast<std::uint64_t>(call.kind) << 8 |
                             static_cast<std::uint64_t>(call.type) << 4 | static_cast<std::uint64_t>(call.op);
  return {call.count << 8 | tag_of(message), std::uint64_t{call.number} << 32 | what << 8 | tag_of(message)};
}

TUTTI_PORTABLE Call call_in(Header header) {
  const std::uint32_t what = static_cast<std::uint32_t>(header.second) >> 8;
  Call call;
  call.count = header.first >> 8;
  call.number = static_cast<std::uint32_t>(header.second >> 32);
  call.root = static_cast<std::int32_t>(what >> 12);
  call.kind = static_cast<Kind>(what >> 8 & 0xf);
  call.type = static_cast<DataType>(what >> 4 & 0xf);
  call.op = static_cast<Operator>(what & 0xf);
  return call;
}

}  // namespace tutti::cuda
