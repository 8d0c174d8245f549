#include "transport/shm/links.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "transport/shm/fifo.hpp"

namespace tutti::shm {
namespace {

constexpr std::size_t kSlotsPerRing = 8;
constexpr std::size_t kLargestSlot = 128 << 10;
constexpr std::size_t kFifoSpacing = kViewAlignment + kSlotsPerRing * kLargestSlot;

class SharedLink final : public Link {
 public:
  SharedLink(SendingEnd sending, ReceivingEnd receiving)
      : sending_(std::move(sending)), receiving_(std::move(receiving)) {}

  [[nodiscard]] const char* name() const override { return "shm"; }
  std::byte* reserve(std::size_t bytes) override { return sending_.reserve(bytes); }
  bool commit(const Call& call) override {
    sending_.commit(call);
    return true;
  }
  bool commit_from(const Call& call, const std::byte* source, bool /*steady*/) override {
    std::memcpy(sending_.room().data(), source, sending_.room().size());
    return commit(call);
  }
  bool flush() override { return true; }
  Message peek(const Landing& /*landing*/) override { return receiving_.peek(); }
  void release() override { receiving_.release(); }
  void add_waits(Waits& /*waits*/, bool /*receiving*/) override {}  // the peer rings the doorbell

 private:
  SendingEnd sending_;
  ReceivingEnd receiving_;
};

}  // namespace

std::size_t region_bytes(int ranks, int channels) { return kFifoSpacing * ranks * ranks * channels; }

std::size_t slot_bytes(int ranks_on_fullest_host) {
  return std::clamp<std::size_t>(std::bit_floor((2U << 20) / ranks_on_fullest_host), 16 << 10, kLargestSlot);
}

std::unique_ptr<Link> Region::open(int rank, int peer, int channel) const {
  const auto ring_bytes = static_cast<std::uint32_t>(kSlotsPerRing * slot_bytes);
  const auto fifo = [&](int from, int to) {
    return segment->view(offset + ((from * doorbells.size() + to) * channels + channel) * kFifoSpacing,
                         kViewAlignment + ring_bytes);
  };
  return std::make_unique<SharedLink>(SendingEnd(fifo(rank, peer), ring_bytes, doorbells[peer]),
                                      ReceivingEnd(fifo(peer, rank), ring_bytes, doorbells[peer]));
}

}  // namespace tutti::shm
