// The thread that carries one rank's FIFOs to the peers that its GPU cannot reach. It makes no CUDA call, so
// nothing that CUDA blocks can block it. A kernel cannot wake it, so it polls while one may be running.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "cuda/engine.hpp"
#include "cuda/proxy/connection.hpp"

namespace tutti::cuda {

// The public functions are safe from any thread.
class Proxy {
 public:
  // What the proxy's thread asks about the rank's kernels.
  struct Kernels {
    std::function<bool()> may_run;  // if false, all that they have posted is visible
    std::function<EngineStatus()> status;
  };

  // Serves those of `peers`, indexed by rank, that are proxied. Their areas must outlive the proxy.
  Proxy(std::unique_ptr<ProxyLinks> proxy_links, std::span<const PeerAreas> peers, Geometry geometry,
        Kernels kernels);
  ~Proxy();

  // Call this after anything that makes `may_run` true.
  void wake();
  // Waits for the peers to confirm all that kernels have posted so far. False if that takes too long.
  bool flush(std::chrono::milliseconds limit);

  [[nodiscard]] std::optional<Unreceived> unreceived() const;
  // The kernels' status, or what the proxy has found that matters more.
  [[nodiscard]] EngineStatus amend(EngineStatus status) const;
  // The transports of the links made so far, or "network" if there is no link yet.
  [[nodiscard]] std::set<std::string_view> transports() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Route {
    int peer;
    ProxyConnection connection;
    bool wanted = false;  // links are made on first use
    Link* link = nullptr;
    std::string loss{};

    [[nodiscard]] bool connecting() const { return wanted && !link && loss.empty(); }
    // The call of a message that may not have arrived. After a loss only unsent messages count: the peer
    // reports any others.
    [[nodiscard]] std::optional<Call> owed() const;
  };

  void run(const std::stop_token& stop);
  template <typename Work>
  static void attempt(Route& route, Work work);
  void connect();
  bool step();
  void answer(std::uint64_t flush);
  EngineStatus review(bool flushing);
  bool sleep(Waits& waits, bool polling, Clock::duration idle);

  const std::unique_ptr<ProxyLinks> proxy_links_;
  const Kernels kernels_;
  std::vector<Route> routes_;
  std::vector<Route*> by_rank_;
  std::uint64_t reviews_ = 0;

  // The thread sets `asleep_` and then looks for work; wake() comes after the work and then clears it.
  std::atomic<bool> asleep_{false};
  const Descriptor wakeup_;
  std::atomic<std::uint64_t> flushes_asked_{0};  // orders the caller's kernels before the thread's next poll

  mutable std::mutex mutex_;
  std::condition_variable flushed_;
  std::uint64_t flushes_done_ = 0;  // only the thread writes these three
  EngineStatus finding_;
  std::set<std::string_view> transports_;
  std::jthread thread_;
};

}  // namespace tutti::cuda
