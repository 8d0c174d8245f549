// The input is what the hub or a neighbour says on a proved connection. No address in it is ever called.
#include "src/bootstrap/root.hpp"
#include "src/bootstrap/root_client.hpp"
#include "src/health/diagnosis.hpp"
#include "src/health/overlay.hpp"
#include "tests/security/fuzz/targets.hpp"

namespace tutti::fuzz {
namespace {

constexpr int kRanks = 4;

// Rank 0's, with that many ranks seated, each on a host of its own.
StatusTable board_of(int seated) {
  const shm::Segment segment(anonymous_memory(StatusTable::bytes(kRanks)));
  StatusTable::prepare(segment, kRanks, 0);
  StatusTable table(segment, 0);
  for (int rank = 0; rank < seated; ++rank) {
    table.claim(rank, kRanks, {.leader = rank});
    table.mark(rank, RankState::present);
  }
  return table;
}

// Uses what has been heard, as a rank would.
void read_board(const StatusTable& table) {
  if (const std::optional<Error> failure = table.failure())
    require(failure->code() > tuttiSuccess && failure->code() < tuttiInProgress, "a failure is an error");
  for (int rank = 0; rank < kRanks; ++rank) {
    const PeerInfo& info = table.seat(rank).info;
    require(table.state(rank) <= RankState::failed, "a presence is one of its values");
    require(table.who(rank).size() < sizeof info.host + 40, "a host's name ends");
    require(std::strlen(info.settings_text.data()) < sizeof info.settings_text, "the settings' text ends");
    require(info.endpoint.offered().size() <= info.endpoint.addresses.size(), "addresses are bounded");
    const RankStatus status = table.status(rank);
    require(status.awaited < kRanks, "a rank waits for one that exists");
    for (const Call& call : {status.last, status.collective, status.on_gpu, status.stall.call})
      disagreement(table, 0, {}, rank, call);
  }
}

using SoundRemark = ControlMessage (*)(int rank);

ControlMessage arrival_of(int rank) {
  const struct {
    int version, rank, ranks;
    PeerInfo info;
  } arrival{TUTTI_VERSION_CODE, rank, kRanks, {.leader = rank}};
  return ControlMessage::of(ControlMessage::Type::arrival, arrival);
}

ControlMessage gossip_of(int rank) {
  const struct {
    int rank;
    RankState state;
    RankStatus status;
  } item{rank, RankState::present, {.version = 2}};
  return ControlMessage::of(ControlMessage::Type::gossip, item);
}

// A sound one with a few bytes changed, the early ones most often, and at times with another topic or length.
ControlMessage take_remark(std::string_view& input, SoundRemark sound) {
  const std::size_t choice = take_byte(input);
  ControlMessage message = sound(static_cast<int>(choice % kRanks));
  for (std::size_t changes = choice / kRanks % 4; changes > 0; --changes) {
    const std::size_t high = take_byte(input);
    char& byte =
        message.body[(high << 8 | take_byte(input)) % message.body.size() >> (high < 128 ? 0 : high % 8)];
    byte = static_cast<char>(take_byte(input));
  }
  if (choice >= 192) message.type = static_cast<ControlMessage::Type>(take_byte(input) % 8);
  if (choice >= 224) message.body.resize(5 * take_byte(input));
  return message;
}

// Either the input as it is, or remarks made from it, since a fuzzer is slow to find sound ones.
void speak(Descriptor socket, std::string_view input, SoundRemark sound,
           const std::function<void()>& listen) {
  if (const std::size_t piece = take_byte(input); piece % 4 == 1) {
    for (; !input.empty(); listen()) feed(socket, take(input, 8 * piece));
    return;
  }
  ControlConnection connection(std::move(socket));
  for (int remarks = 0; remarks < 8 && !input.empty(); ++remarks, listen())
    connection.send(take_remark(input, sound));
}

// Lets the envoy in, and gives the hub's end.
Descriptor admit(RootClient& root_client, Acceptor& acceptor) {
  for (Waits waits;; waits.sleep()) {
    root_client.step(waits);
    for (AcceptedConnection& accepted : acceptor.step(waits)) {
      accepted.answer(true);
      // Thousands of connections a second would use up the ports if they lingered.
      const linger reset{1, 0};
      setsockopt(accepted.socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
      return std::move(accepted.socket);
    }
  }
}

}  // namespace

void arrivals(std::string_view input) {
  static Listener listener = listen_on_tcp({.interfaces = "=lo"});
  static const BootstrapHandle ticket{Secret(random_token()), listener.endpoint};
  static Acceptor acceptor(std::move(listener.sockets), root_secret(ticket.secret));
  const StatusTable table = board_of(1);
  RootClient root_client(ticket, table);
  const auto listen = [&] {
    Waits waits;
    root_client.step(waits);
  };
  try {
    speak(admit(root_client, acceptor), input, arrival_of, listen);
    listen();
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with("init: "), "a bad arrival is an error of init");
  }
  read_board(table);
}

void news(std::string_view input) {
  const StatusTable table = board_of(kRanks);
  table.seat(0).host_history.add({.count = 1, .number = 1}, 1);
  ControlOverlay overlay(table, Secret({}), 0);
  auto [from_speaker, speaker] = socket_pair();
  auto [to_hearer, hearer] = socket_pair();
  overlay.add(1, std::move(from_speaker));
  overlay.add(2, std::move(to_hearer));
  speak(std::move(speaker), input, gossip_of, [&] { overlay.exchange_news({}); });
  overlay.exchange_news({});
  read_board(table);
}

}  // namespace tutti::fuzz
