// The input is what the bootstrap root or a neighbour says on a proved connection. No address in it is ever
// dialled.
#include "src/health/agreement.hpp"
#include "src/health/deadlock.hpp"
#include "src/health/diagnosis.hpp"
#include "src/health/gossip.hpp"
#include "src/health/mismatch.hpp"
#include "tests/protocols/fake_network.hpp"
#include "tests/security/fuzz/targets.hpp"

namespace tutti::fuzz {
namespace {

using MessageType = ControlMessage::Type;

constexpr int kRanks = 4;
constexpr Call kOwnCall{.count = 1, .number = 1};
constexpr WaitRecord kOwnWait{.id = 1, .call = kOwnCall, .peer = 1};

PeerInfoMessage info_of(int rank) { return {.rank = rank, .ranks = kRanks, .info = {.leader = rank}}; }

// Rank 0, alone on its host. Rank 1 says what the input has, and rank 2 only listens.
class Receiver {
 public:
  explicit Receiver(bool is_admitted) {
    table_.claim(0, kRanks, {});
    table_.mark(0, RankState::present);
    table_.slot(0).host_history.add(kOwnCall, 1);
    own_.update([](RankStatus& status) { status.wait = kOwnWait; });
    for (int rank = 1; rank < kRanks && is_admitted; ++rank) table_.add_remote(0, info_of(rank));
    if (is_admitted) table_.admit();
    for (FakeMessenger* peer : {&speaker_, &listener_}) {
      peer->open(0);
      peer->carry_to(messenger_);
      peer->send(0, ControlMessage::of(MessageType::hello, Gossip::Hello{}));
      peer->carry_to(messenger_);
    }
  }

  void hear(const ControlMessage& message) {
    if (message.type == MessageType::introduction) {
      gossip_.introduce(message.as<PeerInfoMessage>());
    } else {
      speaker_.send(0, message);
    }
    speaker_.carry_to(messenger_);
    if (table_.all_present()) table_.admit();
    gossip_.step(now_ += timeouts::kTick);
    for (FakeMessenger* peer : {&speaker_, &listener_}) messenger_.carry_to(*peer);
  }

  // Uses what has been heard, as a rank would.
  void read_table() {
    if (const std::optional<Error> failure = table_.failure())
      require(failure->code() > tuttiSuccess && failure->code() < tuttiInProgress, "a failure is an error");
    require(table_.state(0) < RankState::left, "no rank believes that it has died");
    for (int rank = 0; rank < kRanks; ++rank) read_rank(rank);
    for (const Gossip::LinkRequest& request : gossip_.take_link_requests())
      require(request.rank == 1, "a link request is its sender's");
    if (!table_.admitted()) return;
    describe_stall(table_, 0, kOwnWait, 1);
    DeadlockSearch().step(own_, kOwnWait, [](int, const WaitRecord&) { return true; });
    Commit().step(own_);
    try {
      MemberAgreement(own_, "shrink", {0, 1, 2}).step(own_, now_);
    } catch (const Error& error) {
      require(std::string_view(error.what()).starts_with("shrink: "), "a bad vote is an error of shrink");
    }
  }

 private:
  void read_rank(int rank) const {
    const PeerInfo& info = table_.info(rank);
    require(table_.state(rank) <= RankState::failed, "a state is one of its values");
    require(table_.who(rank).size() < sizeof info.host + 40, "a host's name ends");
    require(std::strlen(info.settings_text.data()) < sizeof info.settings_text, "the settings' text ends");
    require(info.endpoint.offered().size() <= info.endpoint.addresses.size(), "addresses are bounded");
    require(rank == 0 || table_.state(rank) < RankState::present || !table_.is_local(rank),
            "no rank from the network passes for a local one");
    const RankStatus status = table_.status(rank);
    require(status.wait.peer < kRanks, "a rank waits for one that exists");
    find_mismatch(table_, 0, rank, calls_in(status));
    const CallProgress& progress = status.progress;
    for (const Call& call : {progress.last, progress.collective, progress.on_gpu, status.wait.call})
      mismatch_error(table_, 0, kOwnCall, rank, call);
  }

  Time now_;
  const StatusTable table_{StatusTable::create(kRanks, 0, 1, ""), 0};
  OwnStatus own_{table_, 0, [] {}};
  FakeMessenger messenger_{0, now_};
  FakeMessenger speaker_{1, now_};
  FakeMessenger listener_{2, now_};
  Gossip gossip_{own_, messenger_, timeouts::kDefaultNet};
};

ControlMessage valid_message(MessageType type, int rank) {
  switch (type) {
    case MessageType::failure:
      return ControlMessage::of(Error(tuttiRemoteError, "a failure"));
    case MessageType::introduction:
    case MessageType::peer_infos:
      return ControlMessage::of(type, info_of(rank));
    case MessageType::statuses: {
      const WaitRecord wait{.id = 2, .call = {.number = 1, .kind = Kind::receive}, .peer = 0};
      return ControlMessage::of(type, Gossip::StatusItem{rank, 0, {2, {.query = 1, .wait = wait}}});
    }
    case MessageType::states:
      return ControlMessage::of(type, Gossip::StateItem{rank, RankState::left});
    case MessageType::calls:
      return ControlMessage::of(type, CallRecord{.on_host = {PastCall{}, PastCall{kOwnCall, 1}}});
    default:
      return ControlMessage::of(type, Gossip::LinkRequest{rank, 0});
  }
}

// Takes a valid message with a few bytes changed, the early ones most often, and at times with another type
// or length.
ControlMessage take_message(std::string_view& input, std::span<const MessageType> types) {
  const std::size_t choice = take_byte(input);
  ControlMessage message =
      valid_message(types[take_byte(input) % types.size()], static_cast<int>(choice % kRanks));
  for (std::size_t changes = choice / kRanks % 4; changes > 0; --changes) {
    const std::size_t high = take_byte(input);
    char& byte =
        message.body[(high << 8 | take_byte(input)) % message.body.size() >> (high < 128 ? 0 : high % 8)];
    byte = static_cast<char>(take_byte(input));
  }
  if (choice >= 192) message.type = static_cast<MessageType>(take_byte(input) % 16);
  if (choice >= 224) message.body.resize(10 * take_byte(input));
  return message;
}

// Sends either the input as it is, or messages made from it, since a fuzzer is slow to find valid ones.
void speak(Receiver& receiver, std::string_view input, std::span<const MessageType> types) {
  auto [near, far] = socket_pair();
  ControlConnection from(std::move(near));
  ControlConnection to(std::move(far));
  const std::size_t piece = take_byte(input);
  const bool is_raw = piece % 4 == 1;
  for (int messages = 0; !input.empty() && (is_raw || messages < 8); ++messages) {
    is_raw ? feed(from.socket(), take(input, 8 * piece)) : from.send(take_message(input, types));
    while (const std::optional<ControlMessage> message = to.receive(Waits())) receiver.hear(*message);
  }
}

void fuzz_receiver(bool is_admitted, std::string_view input, std::span<const MessageType> types) {
  Receiver receiver(is_admitted);
  try {
    speak(receiver, input, types);
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with("init: "), "bad peer information is an error of init");
  }
  receiver.read_table();
}

}  // namespace

void arrivals(std::string_view input) {
  using enum ControlMessage::Type;
  fuzz_receiver(false, input, std::array{introduction, peer_infos, hello, statuses, states, calls});
}

void news(std::string_view input) {
  using enum ControlMessage::Type;
  fuzz_receiver(true, input,
                std::array{statuses, states, calls, failure, hello, peer_infos, link_request, goodbye});
}

}  // namespace tutti::fuzz
