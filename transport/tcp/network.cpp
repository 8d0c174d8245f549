#include "transport/tcp/network.hpp"

#include "transport/interfaces.hpp"
#include "transport/tcp/link.hpp"

namespace tutti::tcp {
namespace {

// One flow rarely fills a faster card: clouds cap it, and it is served by one queue.
constexpr int kMegabitsPerSocket = 10'000;
constexpr int kMostAutomaticSockets = 4;

int sockets_for_card(const Descriptor& socket) {
  const Address own = local_address(socket);
  for (const Interface& interface : interfaces()) {
    if (interface.address == own && interface.physical) {
      return std::clamp(interface.megabits / kMegabitsPerSocket, 1, kMostAutomaticSockets);
    }
  }
  return 1;
}

class Tcp final : public Network {
 public:
  explicit Tcp(std::optional<int> sockets) : sockets_(sockets) {}

  std::unique_ptr<Link> connect(SetupSocket& wire) override {
    const int wanted = sockets_ ? *sockets_ : sockets_for_card(wire.socket);
    const int agreed = std::clamp(wire.exchange(wanted), 1, wanted);
    std::vector<Descriptor> sockets(agreed);
    for (int i = 1; i < agreed; ++i) sockets[i] = wire.another();
    sockets[0] = std::move(wire.socket);
    return make_link(std::move(sockets), wire.peer, wire.slot_bytes);
  }

 private:
  std::optional<int> sockets_;
};

}  // namespace

std::unique_ptr<Network> open(const NetworkOptions& options) {
  return std::make_unique<Tcp>(options.sockets);
}

}  // namespace tutti::tcp
