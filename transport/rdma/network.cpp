#include "transport/rdma/network.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "transport/rdma/handshake.hpp"
#include "transport/rdma/link.hpp"

namespace tutti::rdma {
namespace {

class Rdma final : public Network {
 public:
  explicit Rdma(const NetworkOptions& options) : options_(options), gids_(shortlist(list_gids(), options)) {}

  std::unique_ptr<Link> connect(SetupSocket& setup) override {
    PortList mine{setup.peer, failures_with(setup.peer), static_cast<std::uint32_t>(gids_.size()), {}};
    std::ranges::copy(gids_, mine.gids.begin());
    const PortList theirs = setup.exchange(mine);
    const auto their_gids = std::span(theirs.gids).first(std::min<std::size_t>(theirs.count, kMostGids));
    const std::size_t side = theirs.peer < setup.peer ? 0 : 1;
    std::vector<Pairing> all = side == 0 ? pairings(gids_, their_gids) : pairings(their_gids, gids_);
    if (all.empty()) {
      fail(tuttiSystemError, "rank {} is on another fabric or address family. It has {}, and this rank {}.",
           setup.peer, list_text(their_gids), list_text(gids_));
    }

    if (side == 1) {
      for (Pairing& pairing : all) std::swap(pairing[0], pairing[1]);
    }

    Pass pass = try_each(setup, all, std::max(mine.failures, theirs.failures));
    // With no fallback, a silent fabric counts as an outage until a pass begun after the timeout has failed.
    const auto deadline = std::chrono::steady_clock::now() + options_.timeout;
    for (bool last = options_.has_fallback; !pass.link && pass.unanswered;) {
      if (setup.exchange<char>(last ? 1 : 0) != 0 || last) break;
      last = std::chrono::steady_clock::now() >= deadline;
      set_failures(setup.peer, 0);
      pass = try_each(setup, all, 0);
    }
    if (pass.link) return std::move(pass.link);
    fail(tuttiSystemError, "rank {} cannot be reached.{} TUTTI_RDMA_DEVICE and TUTTI_RDMA_GID choose others.",
         setup.peer, pass.reasons);
  }

  // The buffer is pinned now for the device that links are likeliest to use.
  void* register_buffer(const UserBuffer& buffer) override {
    return buffer.on_gpu ? nullptr : registrations_.add(buffer.memory, device_of(gids_.front()));
  }
  bool deregister_buffer(const void* handle) override { return registrations_.remove(handle); }

 private:
  struct PortList {
    int peer;
    std::uint32_t failures;
    std::uint32_t count;
    std::array<Gid, kMostGids> gids;
  };

  // The result of trying each pairing once.
  struct Pass {
    std::unique_ptr<Link> link;
    std::string reasons;
    bool unanswered = false;  // whether an outage may be the cause
  };

  // Each pairing has this end's GID first. Those before `first` have failed for an earlier link.
  Pass try_each(SetupSocket& setup, std::span<const Pairing> all, std::uint32_t first) {
    Pass pass;
    std::string last_reason;
    for (std::uint32_t index = 0; index < all.size() && !pass.link; ++index) {
      const Gid& here = all[index][0];
      const Gid& there = all[index][1];
      pass.reasons += fmt::format(" From {} to {}: ", here.text(), there.text());
      if (index < first) {
        pass.reasons += "it failed before.";
        pass.unanswered = true;
        continue;
      }
      try {
        const auto device = [&]() -> const Device& { return device_of(here); };
        std::unique_ptr<QueuePair> pair = connect_queue_pair(setup, device, here, there, options_);
        pass.link = make_link(std::move(pair), setup, device_of(here), registrations_);
      } catch (const Error& error) {
        pass.reasons += std::exchange(last_reason, error.what()) == error.what() ? "the same." : error.what();
        // Other failures are not remembered: a shortage may pass, and takes no time to find again.
        if (!dynamic_cast<const NoAnswer*>(&error)) continue;
        pass.unanswered = true;
        set_failures(setup.peer, index + 1);
      }
    }
    return pass;
  }

  const Device& device_of(const Gid& gid) {
    const std::lock_guard lock(mutex_);
    return devices_.try_emplace(gid.device_name(), gid.device_name()).first->second;
  }
  void set_failures(int peer, std::uint32_t failures) {
    const std::lock_guard lock(mutex_);
    failures_[peer] = failures;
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
  Registrations registrations_;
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
