// The sizes and places of a rank's FIFOs and scratch. They are the same on all ranks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "algorithms/step.hpp"
#include "cuda/kernel/fifo.hpp"
#include "cuda/tuning.hpp"

namespace tutti::cuda {

// An inbox holds what one peer sends: a FIFO for each channel and stripe, in that order.
struct Geometry {
  int stripes = 1;       // the stripes of a collective
  int pair_stripes = 1;  // the stripes of a send or receive
  std::array<FifoShape, kChannels> shapes{};

  [[nodiscard]] constexpr int stripes_of(int channel) const {
    return channel == kPairChannel ? pair_stripes : stripes;
  }
  [[nodiscard]] constexpr int fifos() const { return kPairChannel * stripes + pair_stripes; }
  [[nodiscard]] constexpr int fifo_of(int channel, int stripe) const { return channel * stripes + stripe; }
  [[nodiscard]] constexpr FifoShape shape_of(int fifo) const { return shapes.at(fifo / stripes); }
  [[nodiscard]] constexpr std::size_t offset_of(int fifo) const {
    std::size_t offset = 0;
    for (int channel = 0; fifo > 0; ++channel, fifo -= stripes)
      offset += (fifo < stripes ? fifo : stripes) * shapes.at(channel).bytes();
    return offset;
  }
  [[nodiscard]] constexpr std::size_t inbox_bytes() const { return offset_of(fifos()); }
  // The scratch of one stripe.
  [[nodiscard]] constexpr std::size_t scratch_bytes() const { return shapes[0].slot_bytes; }
};

// The two areas of memory that join this rank to a peer.
struct PeerAreas {
  std::byte* inbox = nullptr;   // written by the peer
  std::byte* outbox = nullptr;  // the peer's inbox for this rank
  bool proxied = false;         // both are this rank's pinned memory, which its proxy mirrors
};

// The largest FIFOs that fit the budgets of GPU and pinned memory, with at most `stripes` stripes. No rank
// has more than `near` peers without a proxy.
Geometry geometry_for(std::size_t ranks, std::size_t near, int stripes, const Tuning& tuning);

}  // namespace tutti::cuda
