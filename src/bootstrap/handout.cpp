#include "src/bootstrap/handout.hpp"

#include <sys/un.h>

namespace tutti {
namespace {

Target abstract_socket(const Secret& secret) {
  Target target{.name = "@" + secret.public_name()};
  auto& address = reinterpret_cast<sockaddr_un&>(target.address);
  address.sun_family = AF_UNIX;
  target.length = offsetof(sockaddr_un, sun_path) + 1 +
                  secret.public_name().copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return target;
}

}  // namespace

std::optional<Handout> Handout::open(const Secret& secret) {
  Descriptor listener = make_socket(AF_UNIX);
  const Target target = abstract_socket(secret);
  const int bound = bind(listener.get(), reinterpret_cast<const sockaddr*>(&target.address), target.length);
  if (bound < 0 && errno == EADDRINUSE) return std::nullopt;
  checked(bound, "bind a Unix socket");
  checked(listen(listener.get(), SOMAXCONN), "listen on a Unix socket");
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
  Dial dial({abstract_socket(secret)}, secret, {.rank = rank});
  for (Waits waits;; waiting(), waits.sleep()) {
    if (std::optional<Answer> answer = dial.step(waits)) return std::move(*answer);
  }
}

}  // namespace tutti
