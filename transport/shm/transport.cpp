#include "transport/shm/transport.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "transport/shm/fifo.hpp"

namespace tutti::shm {
namespace {

constexpr std::uint32_t kSlotsPerRing = 8;

// Rings shrink as ranks grow, so that a rank that talks to all its peers still needs little.
std::uint32_t ring_bytes(int ranks) {
  return std::clamp(std::bit_floor((16U << 20) / ranks), 128U << 10, 1U << 20);
}

std::size_t fifo_bytes(int ranks) { return kViewAlignment + ring_bytes(ranks); }

class SharedMemory final : public Transport {
 public:
  SharedMemory(const Segment& segment, std::size_t offset, std::span<Doorbell> doorbells, int rank,
               int channels)
      : segment_(segment), offset_(offset), doorbells_(doorbells), rank_(rank), channels_(channels) {}

  [[nodiscard]] const char* name() const override { return "shm"; }
  [[nodiscard]] std::size_t slot_bytes() const override { return ring_bytes(ranks()) / kSlotsPerRing; }

  std::unique_ptr<Sender> sender_to(int peer, int channel) override {
    return std::make_unique<SendingEnd>(fifo(rank_, peer, channel), ring_bytes(ranks()), doorbells_[peer]);
  }
  std::unique_ptr<Receiver> receiver_from(int peer, int channel) override {
    return std::make_unique<ReceivingEnd>(fifo(peer, rank_, channel), ring_bytes(ranks()), doorbells_[peer]);
  }

 private:
  [[nodiscard]] int ranks() const { return static_cast<int>(doorbells_.size()); }
  [[nodiscard]] std::shared_ptr<std::byte> fifo(int from, int to, int channel) const {
    const std::size_t bytes = fifo_bytes(ranks());
    return segment_.view(offset_ + ((from * ranks() + to) * channels_ + channel) * bytes, bytes);
  }

  const Segment& segment_;
  std::size_t offset_;
  std::span<Doorbell> doorbells_;
  int rank_;
  int channels_;
};

}  // namespace

std::size_t region_bytes(int ranks, int channels) { return fifo_bytes(ranks) * ranks * ranks * channels; }

std::unique_ptr<Transport> make_transport(const Segment& segment, std::size_t offset,
                                          std::span<Doorbell> doorbells, int rank, int channels) {
  return std::make_unique<SharedMemory>(segment, offset, doorbells, rank, channels);
}

}  // namespace tutti::shm
