// The layout of a FIFO between two GPUs, and the header that stamps each message.
//
//   FIFO:  credit | slot | slot ...     the credit counts what the peer has taken from the opposite FIFO
//   slot:  header | LL area | Simple area
//
// The two protocols have NCCL's names. A Simple message is plain data, and its header follows a fence. In an
// LL (low latency) message every 8-byte word holds 4 bytes of data and a flag, so its sender needs no fence.
// Both have the same header in the same place, so ranks whose calls differ find out whichever they chose.
//
// A proxy must have a whole message before it can pass it on, so flags would only double what it carries. To
// and from a proxied peer every message is therefore Simple. A Simple message has its length after its
// header.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/detail/core/call.hpp"

namespace tutti::cuda {

inline constexpr std::uint32_t kLineBytes = 128;
inline constexpr int kLengthWord = 2;  // the word of a slot that holds a Simple message's length

struct FifoShape {
  std::uint32_t depth = 0;       // a power of two
  std::uint32_t ll_bytes = 0;    // the largest LL message, which takes twice as many bytes
  std::uint32_t slot_bytes = 0;  // the largest Simple message

  [[nodiscard]] TUTTI_PORTABLE constexpr std::uint32_t data_offset(bool ll) const {
    return kLineBytes + (ll ? 0 : 2 * ll_bytes);
  }
  [[nodiscard]] TUTTI_PORTABLE constexpr std::uint32_t slot_stride() const {
    return data_offset(false) + slot_bytes;
  }
  [[nodiscard]] TUTTI_PORTABLE constexpr std::uint32_t slot_offset(std::uint32_t message) const {
    return kLineBytes + (message & (depth - 1)) * slot_stride();
  }
  [[nodiscard]] constexpr std::size_t bytes() const {
    return kLineBytes + std::size_t{depth} * slot_stride();
  }
};

// One rank's end of a FIFO, in its GPU's memory.
struct alignas(16) FifoEnd {
  std::byte* fifo = nullptr;
  std::uint64_t* credit = nullptr;  // in the opposite FIFO
  std::uint32_t messages = 0;       // sent or received so far; wraps round
  std::uint32_t ll_bytes = 0;
  std::uint32_t slot_bytes = 0;
  std::uint8_t depth = 0;
  std::uint8_t free_slots = 0;  // slots that the sender can fill without reading the credit
  bool proxied = false;         // the FIFO is in this rank's pinned memory, which its proxy mirrors

  [[nodiscard]] TUTTI_PORTABLE FifoShape shape() const { return {depth, ll_bytes, slot_bytes}; }
};

// LL flags repeat after this many messages. The receiver clears each slot's LL area after its last use in a
// period, so that no word left by an earlier message can pass for a new one.
inline constexpr std::uint32_t kFlagPeriod = 4096;
TUTTI_PORTABLE std::uint32_t flag_of(std::uint32_t message) { return message % kFlagPeriod + 1; }

// A Call in two words. Only a word is atomic, so the low byte of each says which message it belongs to.
struct Header {
  std::uint64_t first = 0;
  std::uint64_t second = 0;
};

// A message's tag differs from that of the slot's previous message, and at first from zeroed memory.
TUTTI_PORTABLE std::uint64_t tag_of(std::uint64_t message) { return (message + 1) & 0xff; }

TUTTI_PORTABLE bool has_tag(Header header, std::uint64_t message) {
  return (header.first & 0xff) == tag_of(message) && (header.second & 0xff) == tag_of(message);
}

// This bit marks the count in an uneven call's header. Unless the counts are pairwise, the header has their
// digest in place of the count.
inline constexpr std::uint64_t kUnevenCount = std::uint64_t{1} << 55;

// The header of a call, with no tag yet.
TUTTI_PORTABLE Header header_of(const Call& call) {
  const std::uint64_t what = static_cast<std::uint64_t>(call.root) << 12 |
                             static_cast<std::uint64_t>(call.kind) << 8 |
                             static_cast<std::uint64_t>(call.type) << 4 | static_cast<std::uint64_t>(call.op);
  std::uint64_t count = call.count;
  if (call.counts_digest != 0)
    count = kUnevenCount | (has_pairwise_counts(call) ? count : call.counts_digest);
  return {count << 8, std::uint64_t{call.number} << 32 | what << 8};
}
// Gives a number to the header of a call whose number is 0.
TUTTI_PORTABLE Header numbered(Header header, std::uint32_t number) {
  return {header.first, header.second | std::uint64_t{number} << 32};
}
TUTTI_PORTABLE Header tagged(Header header, std::uint64_t message) {
  return {header.first | tag_of(message), header.second | tag_of(message)};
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
  if (call.count < kUnevenCount) return call;
  const bool pairwise = call.kind == Kind::all_to_all;
  call.counts_digest = pairwise ? kPairwiseDigest : static_cast<std::uint32_t>(call.count);
  call.count = pairwise ? call.count - kUnevenCount : 0;
  return call;
}

}  // namespace tutti::cuda
