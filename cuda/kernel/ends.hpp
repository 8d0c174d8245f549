// Device code that finds the next slot of a peer's FIFO, and looks whether it is ready.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernel/block.hpp"

namespace tutti::cuda {

TUTTI_DEVICE End peer_end(const Block& block, Place place, int peer, int channel, bool is_source) {
  const Geometry& geometry = block.station.geometry;
  const int fifo = channel * geometry.stripes + block.stripe;
  const Peer link = *device::global(block.station.peers + peer);
  Traffic* traffic = device::global(block.station.traffic + peer * geometry.fifos() + fifo);
  std::byte* forth = (is_source ? link.inbox : link.outbox) + fifo * geometry.fifo_bytes();
  std::byte* back = (is_source ? link.outbox : link.inbox) + fifo * geometry.fifo_bytes();
  End end{};
  end.counter = is_source ? &traffic->received : &traffic->sent;
  end.message = *end.counter;
  std::byte* slot = forth + geometry.slot_offset(end.message % kFifoDepth);
  end.proxied = link.proxied;
  end.data = slot + geometry.data_offset(is_flagged(block, end));
  end.header = reinterpret_cast<std::uint64_t*>(slot);
  end.credit = reinterpret_cast<std::uint64_t*>(back);
  end.place = place;
  end.peer = static_cast<std::int16_t>(peer);
  end.state = End::State::awaited;
  return end;
}

// Acquires a bulk message's data, which the next barrier passes on to the whole block.
TUTTI_DEVICE Header load_header(const End& end) {
  const std::uint64_t second = device::load_relaxed(end.header + 1);
  return {device::load_acquire(end.header), second};
}

TUTTI_DEVICE End::State look_at_source(const End& end, const Call& call) {
  const Header header = load_header(end);
  if (!stamps(header, end.message)) return End::State::awaited;
  return matches(call, call_in(header)) ? End::State::ready : End::State::disagrees;
}

TUTTI_DEVICE End::State look_at_destination(const End& end) {
  // Orders this rank's writes to the slot after the peer's last use of it.
  return end.message - device::load_acquire(end.credit) < kFifoDepth ? End::State::ready
                                                                     : End::State::awaited;
}

}  // namespace tutti::cuda
