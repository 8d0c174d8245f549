#include "transport/rdma/network.hpp"

#include <algorithm>
#include <cstring>

#include "transport/rdma/link.hpp"

namespace tutti::rdma {
namespace {

// Does a step at both ends, and throws at both if either fails.
template <typename Step>
void together(SetupSocket& setup, const Step& step) {
  std::array<char, 512> mine{};
  try {
    step();
  } catch (const std::exception& error) {
    std::string_view(error.what()).copy(mine.data(), mine.size() - 1);
  }
  std::array<char, 512> theirs = setup.exchange(mine);
  theirs.back() = 0;
  if (mine[0] != 0) fail(tuttiSystemError, "{}", mine.data());
  if (theirs[0] != 0) fail(tuttiSystemError, "rank {} says: {}", setup.peer, theirs.data());
}

// Each end writes several packets of the full size to the other. The wait is in rounds over the socket, so
// that a peer that is merely slow does not fail it, and a rank that is ending can leave it.
void prove(SetupSocket& setup, QueuePair& pair) {
  constexpr int kRounds = 30;
  constexpr std::chrono::milliseconds kRound{100};
  const std::size_t half = link_bytes(setup.slot_bytes) / 2;
  const std::span sample(pair.memory() + half, std::min<std::size_t>(half, 12 << 10));
  for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = static_cast<std::byte>(i % 251 + 1);
  const QueuePair::WrId wr_id = pair.write(half, 0, sample.size(), 0);
  const auto through = [&] { return pair.done(wr_id) && !pair.immediates().empty(); };
  for (int round = 0; round < kRounds; ++round) {
    const auto end = std::chrono::steady_clock::now() + kRound;
    for (Waits waits; pair.arm(waits), !through() && std::chrono::steady_clock::now() < end;) waits.sleep();
    const bool intact = through() && std::memcmp(pair.memory(), sample.data(), sample.size()) == 0;
    if (setup.exchange<char>(intact ? 1 : 0) != 0 && intact) return pair.immediates().clear();
  }
  fail(tuttiSystemError, "the test write did not arrive.");
}

class Rdma final : public Network {
 public:
  explicit Rdma(const NetworkOptions& options) : options_(options), gids_(shortlist(list_gids(), options)) {}

  std::unique_ptr<Link> connect(SetupSocket& setup) override {
    PortList mine{setup.peer, failures_with(setup.peer), static_cast<std::uint32_t>(gids_.size()), {}};
    std::ranges::copy(gids_, mine.gids.begin());
    const PortList theirs = setup.exchange(mine);
    const auto their_gids = std::span(theirs.gids).first(std::min<std::size_t>(theirs.count, kMostGids));
    const std::size_t side = theirs.peer < setup.peer ? 0 : 1;
    const std::vector<Pairing> all = side == 0 ? pairings(gids_, their_gids) : pairings(their_gids, gids_);
    if (all.empty()) {
      fail(tuttiSystemError, "rank {} is on another fabric or address family. It has {}, and this rank {}.",
           setup.peer, list_text(their_gids), list_text(gids_));
    }

    std::string reasons;
    std::string last_reason;
    for (std::uint32_t attempt = 0; attempt < all.size(); ++attempt) {
      const Gid& here = all[attempt].at(side);
      const Gid& there = all[attempt].at(1 - side);
      reasons += fmt::format(" From {} to {}: ", here.text(), there.text());
      if (attempt < std::max(mine.failures, theirs.failures)) {
        reasons += "it failed before.";
        continue;
      }
      bool made = false;
      try {
        std::unique_ptr<QueuePair> pair;
        together(setup,
                 [&] { pair = std::make_unique<QueuePair>(device_of(here), link_bytes(setup.slot_bytes)); });
        made = true;
        const QueuePair::QpInfo peer = setup.exchange(pair->info());
        together(setup, [&] { pair->connect(here, there, peer, options_); });
        prove(setup, *pair);
        return make_link(std::move(pair), setup, device_of(here), buffers_);
      } catch (const Error& error) {
        reasons += std::exchange(last_reason, error.what()) == error.what() ? "the same." : error.what();
        // A shortage may pass, and takes no time to find again.
        const std::lock_guard lock(mutex_);
        if (made) failures_[setup.peer] = attempt + 1;
      }
    }
    fail(tuttiSystemError, "rank {} cannot be reached.{} TUTTI_RDMA_DEVICE and TUTTI_RDMA_GID choose others.",
         setup.peer, reasons);
  }

  std::unique_ptr<Registration> register_buffer(const UserBuffer& buffer) override {
    return buffers_.add(buffer, device_of(gids_.front()));
  }

 private:
  struct PortList {
    int peer;
    std::uint32_t failures;
    std::uint32_t count;
    std::array<Gid, kMostGids> gids;
  };

  const Device& device_of(const Gid& gid) {
    const std::lock_guard lock(mutex_);
    return devices_.try_emplace(gid.device_name(), gid.device_name()).first->second;
  }
  std::uint32_t failures_with(int peer) {
    const std::lock_guard lock(mutex_);
    return failures_[peer];
  }

  const NetworkOptions options_;
  const std::vector<Gid> gids_;
  std::mutex mutex_;
  std::map<std::string, Device> devices_;
  std::map<int, std::uint32_t> failures_;  // by peer: the pairings that its other channels need not try
  Buffers buffers_;
};

}  // namespace

std::unique_ptr<Network> open(const NetworkOptions& options) try {
  return std::make_unique<Rdma>(options);
} catch (const Error& error) {
  // A user who names a device expects RDMA, and must be warned that the host has none.
  if (error.code() != tuttiInvalidUsage || options.rdma_devices.empty()) throw;
  throw Error(tuttiSystemError, error.what());
}

}  // namespace tutti::rdma
