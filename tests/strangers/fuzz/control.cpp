// The input is what the hub or a neighbour says on a proved connection. No address in it is ever called.
#include "src/board/diagnosis.hpp"
#include "src/bootstrap/hub.hpp"
#include "src/network/envoy.hpp"
#include "src/network/grapevine.hpp"
#include "tests/strangers/fuzz/targets.hpp"

namespace tutti::fuzz {
namespace {

constexpr int kRanks = 4;

// Rank 0's, with that many ranks seated, each on a host of its own.
Board board_of(int seated) {
  const shm::Segment segment(anonymous_memory(Board::bytes(kRanks)));
  Board::prepare(segment, kRanks, 0);
  Board board(segment, 0);
  for (int rank = 0; rank < seated; ++rank) {
    board.claim(rank, kRanks, {.founder = rank});
    board.mark(rank, Presence::present);
  }
  return board;
}

// Uses what has been heard, as a rank would.
void read_board(const Board& board) {
  if (const std::optional<Error> failure = board.failure())
    require(failure->code() > tuttiSuccess && failure->code() < tuttiInProgress, "a failure is an error");
  for (int rank = 0; rank < kRanks; ++rank) {
    const Card& card = board.seat(rank).card;
    require(board.presence(rank) <= Presence::failed, "a presence is one of its values");
    require(board.who(rank).size() < sizeof card.host + 40, "a host's name ends");
    require(std::strlen(card.terms_text.data()) < sizeof card.terms_text, "the settings' text ends");
    require(card.endpoint.offered().size() <= card.endpoint.addresses.size(), "addresses are bounded");
    const Standing standing = board.standing(rank);
    require(standing.awaited < kRanks, "a rank waits for one that exists");
    for (const Call& call : {standing.last, standing.collective, standing.on_gpu, standing.stall.call})
      disagreement(board, 0, {}, rank, call);
  }
}

using SoundRemark = Remark (*)(int rank);

Remark arrival_of(int rank) {
  const struct {
    int version, rank, ranks;
    Card card;
  } arrival{TUTTI_VERSION_CODE, rank, kRanks, {.founder = rank}};
  return Remark::of(Remark::Topic::arrival, arrival);
}

Remark gossip_of(int rank) {
  const struct {
    int rank;
    Presence presence;
    Standing standing;
  } item{rank, Presence::present, {.edition = 2}};
  return Remark::of(Remark::Topic::gossip, item);
}

// A sound one with a few bytes changed, the early ones most often, and at times with another topic or length.
Remark take_remark(std::string_view& input, SoundRemark sound) {
  const std::size_t choice = take_byte(input);
  Remark remark = sound(static_cast<int>(choice % kRanks));
  for (std::size_t changes = choice / kRanks % 4; changes > 0; --changes) {
    const std::size_t high = take_byte(input);
    char& byte =
        remark.body[(high << 8 | take_byte(input)) % remark.body.size() >> (high < 128 ? 0 : high % 8)];
    byte = static_cast<char>(take_byte(input));
  }
  if (choice >= 192) remark.topic = static_cast<Remark::Topic>(take_byte(input) % 8);
  if (choice >= 224) remark.body.resize(5 * take_byte(input));
  return remark;
}

// Either the input as it is, or remarks made from it, since a fuzzer is slow to find sound ones.
void speak(Descriptor socket, std::string_view input, SoundRemark sound,
           const std::function<void()>& listen) {
  if (const std::size_t piece = take_byte(input); piece % 4 == 1) {
    for (; !input.empty(); listen()) feed(socket, take(input, 8 * piece));
    return;
  }
  Conversation conversation(std::move(socket));
  for (int remarks = 0; remarks < 8 && !input.empty(); ++remarks, listen())
    conversation.say(take_remark(input, sound));
}

// Lets the envoy in, and gives the hub's end.
Descriptor admit(Envoy& envoy, Door& door) {
  for (Waits waits;; waits.sleep()) {
    envoy.step(waits);
    for (Visitor& visitor : door.step(waits)) {
      visitor.answer(true);
      // Thousands of connections a second would use up the ports if they lingered.
      const linger reset{1, 0};
      setsockopt(visitor.socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
      return std::move(visitor.socket);
    }
  }
}

}  // namespace

void arrivals(std::string_view input) {
  static Listener listener = listen_on_tcp({.interfaces = "=lo"});
  static const Ticket ticket{Secret(random_token()), listener.endpoint};
  static Door door(std::move(listener.sockets), hub_secret(ticket.secret));
  const Board board = board_of(1);
  Envoy envoy(ticket, board);
  const auto listen = [&] {
    Waits waits;
    envoy.step(waits);
  };
  try {
    speak(admit(envoy, door), input, arrival_of, listen);
    listen();
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with("init: "), "a bad arrival is an error of init");
  }
  read_board(board);
}

void news(std::string_view input) {
  const Board board = board_of(kRanks);
  board.seat(0).host_history.add({.count = 1, .number = 1}, 1);
  Grapevine grapevine(board, Secret({}), 0);
  auto [from_speaker, speaker] = socket_pair();
  auto [to_hearer, hearer] = socket_pair();
  grapevine.add(1, std::move(from_speaker));
  grapevine.add(2, std::move(to_hearer));
  speak(std::move(speaker), input, gossip_of, [&] { grapevine.exchange_news({}); });
  grapevine.exchange_news({});
  read_board(board);
}

}  // namespace tutti::fuzz
