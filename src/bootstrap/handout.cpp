#include "src/bootstrap/handout.hpp"

#include "src/bootstrap/endpoint.hpp"

namespace tutti {

std::optional<Handout> Handout::open(const Secret& secret) {
  Descriptor listener = listen_on_unix(secret);
  if (!listener) return std::nullopt;
  return Handout(Door(std::move(listener), secret));
}

int Handout::step(const Descriptor& item, Waits& waits) {
  std::erase_if(lingering_, [&](const Visitor& visitor) {
    char nothing = 0;
    const bool gone =
        !waits.quiet(visitor.socket) && (recv(visitor.socket.get(), &nothing, 1, 0) >= 0 || errno != EAGAIN);
    if (gone) leavers_.push_back(visitor.greeting.rank);
    return gone;
  });
  for (Visitor& visitor : door_.step(waits)) {
    if (visitor.answer(true, item)) ++served_;
    lingering_.push_back(std::move(visitor));
  }
  for (const Visitor& visitor : lingering_) waits.add(visitor.socket, POLLIN);
  return served_;
}

Answer fetch(const Secret& secret, int rank, const std::function<void()>& waiting) {
  return Dial({unix_target(secret)}, secret, {.rank = rank}).finish(waiting);
}

}  // namespace tutti
