#include "cuda/proxy/proxy.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "tutti/detail/os/thread.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti::cuda {
namespace {

using namespace std::chrono_literals;

constexpr auto kSpin = 100us;  // how long to spin after data last moved
constexpr auto kConnectPeriod = 1ms;

// How long to sleep between polls, which is also the latency that a sleep can add to a message.
std::chrono::nanoseconds poll_interval_after(std::chrono::nanoseconds idle) {
  return idle > 1s ? 1ms : std::min<std::chrono::nanoseconds>(idle / 8, 250us);
}

}  // namespace

Proxy::Proxy(std::unique_ptr<ProxyLinks> proxy_links, std::span<const PeerAreas> peers, Geometry geometry,
             Kernels kernels)
    : proxy_links_(std::move(proxy_links)),
      kernels_(std::move(kernels)),
      by_rank_(peers.size()),
      wakeup_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")) {
  for (int peer = 0; peer < std::ssize(peers); ++peer) {
    if (peers[peer].proxied)
      routes_.push_back({peer, ProxyConnection(peer, peers[peer], geometry, proxy_links_->slot_bytes())});
  }
  for (Route& route : routes_) by_rank_[route.peer] = &route;
  thread_ = start_thread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      try {
        run(stop);
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the same work is found again
      }
    }
  });
}

Proxy::~Proxy() {
  flush(std::chrono::round<std::chrono::milliseconds>(timeouts::kProxyLastFlush));
  thread_.request_stop();
  eventfd_write(wakeup_.get(), 1);
}

void Proxy::wake() {
  if (asleep_.exchange(false)) eventfd_write(wakeup_.get(), 1);
}

bool Proxy::flush(std::chrono::milliseconds limit) {
  const std::uint64_t flush = ++flushes_asked_;
  wake();
  std::unique_lock lock(mutex_);
  return flushed_.wait_for(lock, limit, [&] { return flushes_done_ >= flush; });
}

std::optional<Unreceived> Proxy::unreceived() const {
  for (const Route& route : routes_) {
    if (const std::optional<Call> call = route.connection.unreceived()) return Unreceived{route.peer, *call};
  }
  return std::nullopt;
}

EngineStatus Proxy::amend(EngineStatus status) const {
  const std::scoped_lock lock(mutex_);
  if (status.state == EngineStatus::State::mismatch || finding_.state == EngineStatus::State::fine)
    return status;
  return finding_;
}

std::set<std::string_view> Proxy::transports() const {
  const std::scoped_lock lock(mutex_);
  return transports_.empty() ? std::set<std::string_view>{"network"} : transports_;
}

void Proxy::run(const std::stop_token& stop) {
  Waits waits;
  Clock::time_point last_move = Clock::now();
  Clock::time_point next_connect;
  Time next_review;
  while (!stop.stop_requested()) {
    const Clock::time_point now = Clock::now();
    const bool about_to_sleep = now - last_move > kSpin;
    if (about_to_sleep) asleep_ = true;
    const bool polling = !about_to_sleep || kernels_.may_run();
    const std::uint64_t flush = flushes_asked_;
    const bool flushing = flush != flushes_done_;
    if (now >= next_review) {
      next_review = now + timeouts::kProxyReview;
      EngineStatus finding = review(flushing);
      const std::scoped_lock lock(mutex_);
      finding_ = std::move(finding);
    }
    if (now >= next_connect || !polling) {
      next_connect = now + kConnectPeriod;
      connect();
    }
    if (flushing) answer(flush);
    if (step() || (about_to_sleep && sleep(waits, polling, now - last_move))) {
      last_move = Clock::now();
      asleep_ = false;
    } else if (!about_to_sleep) {
      std::this_thread::yield();
    }
  }
}

template <typename Work>
void Proxy::attempt(Route& route, Work work) {
  try {
    return work();
  } catch (const std::exception& error) {
    route.loss = error.what();
  }
  route.link = nullptr;
}

void Proxy::connect() {
  if (std::ranges::all_of(routes_, [](const Route& route) { return route.link != nullptr; })) return;
  for (const int peer : proxy_links_->connected_peers()) {
    if (Route* route = by_rank_[peer]) route->wanted = true;
  }
  for (Route& route : routes_) {
    route.wanted = route.wanted || route.connection.unsent();
    if (!route.connecting()) continue;
    attempt(route, [&] { route.link = proxy_links_->link(route.peer); });
    const std::scoped_lock lock(mutex_);
    if (route.link) transports_.insert(route.link->name());
  }
}

bool Proxy::step() {
  bool moved = false;
  for (Route& route : routes_) {
    if (route.link) attempt(route, [&] { moved |= route.connection.step(*route.link); });
  }
  return moved;
}

std::optional<Call> Proxy::Route::owed() const {
  const std::optional<Call> unsent = connection.unsent();
  return unsent || !loss.empty() ? unsent : connection.unconfirmed();
}

// Completes a flush if no peer is owed anything. Call it before step(): if that then moves nothing, the
// outcome here still holds, and the thread may sleep.
void Proxy::answer(std::uint64_t flush) {
  for (Route& route : routes_) route.connection.ask_for_ack();
  if (std::ranges::any_of(routes_, [](const Route& route) { return route.owed().has_value(); })) return;
  const std::scoped_lock lock(mutex_);
  flushes_done_ = flush;
  flushed_.notify_all();
}

// A lost link matters only if there is something for it to carry, since a peer that has finished may leave.
EngineStatus Proxy::review(bool flushing) {
  ++reviews_;
  EngineStatus kernel = kernels_.status();
  const bool waiting = kernel.state == EngineStatus::State::waiting;
  if (Route* route = waiting ? by_rank_[kernel.peer] : nullptr) {
    route->wanted = true;
    kernel.loss = route->loss;
  }
  if (!kernel.loss.empty()) return kernel;
  // Messages that outlast their kernel are a wait of the proxy's own, which no kernel's has the number of.
  EngineStatus own;
  for (const Route& route : routes_) {
    if (route.loss.empty() && (!flushing || waiting || own.state != EngineStatus::State::fine)) continue;
    if (const std::optional<Call> call = route.owed())
      own = {EngineStatus::State::waiting, route.peer, *call, {}, 2 * flushes_done_, reviews_, route.loss};
  }
  return own;
}

// Returns true if an event woke the thread, and false after a timeout.
bool Proxy::sleep(Waits& waits, bool polling, Clock::duration idle) {
  for (Route& route : routes_) {
    if (route.link) attempt(route, [&] { route.connection.add_waits(*route.link, waits); });
    if (route.connecting()) waits.within(kConnectPeriod);
  }
  if (polling) waits.within(poll_interval_after(idle));
  waits.add(wakeup_, POLLIN);
  if (!waits.sleep()) return false;
  eventfd_t rings = 0;
  if (!waits.quiet(wakeup_)) eventfd_read(wakeup_.get(), &rings);
  return true;
}

}  // namespace tutti::cuda
