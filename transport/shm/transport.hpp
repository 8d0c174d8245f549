// FIFOs between the ranks of one host, laid out side by side in a segment.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "transport/doorbell.hpp"
#include "transport/link.hpp"
#include "transport/shm/segment.hpp"

namespace tutti::shm {

// The part of a segment that the FIFOs need.
std::size_t region_bytes(int ranks, int channels);

// The region starts at `offset`, zeroed. There is a doorbell for each rank. The segment and the doorbells
// outlive the transport and its links.
std::unique_ptr<Transport> make_transport(const Segment& segment, std::size_t offset,
                                          std::span<Doorbell> doorbells, int rank, int channels);

}  // namespace tutti::shm
