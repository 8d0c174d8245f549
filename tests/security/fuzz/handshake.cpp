// The input is what a stranger says, as a caller and as a listener.
#include "transport/socket/handshake.hpp"

#include "tests/security/fuzz/targets.hpp"

namespace tutti::fuzz {
namespace {

struct UnixListener {
  UnixListener() {
    const sockaddr any_name{AF_UNIX, {}};
    checked(bind(socket.get(), &any_name, sizeof any_name.sa_family), "bind");
    checked(listen(socket.get(), SOMAXCONN), "listen");
    checked(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&target.storage), &target.length), "name");
  }

  Descriptor socket = make_socket(AF_UNIX);
  SocketAddress target{.length = sizeof(sockaddr_storage), .name = "the listener"};
};

// Each record has one of many strangers call, hang up, repeat an overheard hello, or say some bytes. Then a
// rank calls.
void as_callers(std::string_view input, const Secret& secret) {
  UnixListener listener;
  Acceptor acceptor(std::move(listener.socket), secret);
  std::array<Descriptor, Acceptor::kMostUnknown + 8> strangers;
  const Challenge overheard{.client = {1}};
  const std::array hello{secret.id(), overheard.client, secret.prove(Proof::hello, overheard)};
  for (int records = 0; records < 64 && !input.empty(); ++records) {
    Descriptor& stranger = strangers.at(take_byte(input) % strangers.size());
    if (!stranger) {
      stranger = make_socket(AF_UNIX);
      checked(connect(stranger.get(), reinterpret_cast<const sockaddr*>(&listener.target.storage),
                      listener.target.length),
              "connect");
    }
    const std::size_t deed = take_byte(input);
    if (deed == 0) stranger = Descriptor();
    if (deed > 0) feed(stranger, deed >= 224 ? bytes_of(hello) : take(input, deed - 1));
    Waits waits;
    require(acceptor.step(waits).empty(), "no stranger gets in");
  }
  Connector dial({listener.target}, secret, ConnectionHeader::of(5));
  for (int step = 0; step < 4; ++step) {
    Waits waits;
    if (dial.step(waits)) return;
    for (const AcceptedConnection& accepted : acceptor.step(waits))
      accepted.answer(accepted.header.as<int>() == 5);
  }
  require(false, "a rank gets in without delay");
}

// Each record answers one of the rank's calls, in two pieces.
void as_listener(std::string_view input, const Secret& secret) try {
  const UnixListener listener;
  Connector dial({listener.target}, secret);
  const auto step = [&] {
    Waits waits;
    require(!dial.step(waits), "no stranger is believed");
  };
  for (int records = 0; records < 64 && !input.empty(); ++records) {
    step();
    const Descriptor rank(accept(listener.socket.get(), nullptr, nullptr));
    for (int piece = 0; piece < 2; ++piece) {
      feed(rank, take(input, take_byte(input)));
      step();
    }
  }
} catch (const Unreachable& unreachable) {
  require(!unreachable.tried.empty(), "a failed call says what happened");
}

}  // namespace

void handshake(std::string_view input) {
  static const Secret secret(random_token());
  (take_byte(input) % 2 == 0 ? as_callers : as_listener)(input, secret);
}

}  // namespace tutti::fuzz
