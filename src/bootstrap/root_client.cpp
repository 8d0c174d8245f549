#include "src/bootstrap/root_client.hpp"

#include "include/tutti/detail/os/out_of_memory.hpp"
#include "src/bootstrap/root.hpp"
#include "transport/socket/process.hpp"

namespace tutti {
namespace {

struct PeerInfoMessage {
  int version;  // first in every version
  int rank;
  int ranks;
  int padding;
  PeerInfo info;
};

bool is_sound(const PeerInfoMessage& arrival) {
  const auto is_rank = [&](int rank) { return rank >= 0 && rank < arrival.ranks; };
  return is_rank(arrival.rank) && is_rank(arrival.info.leader);
}

}  // namespace

RootClient::RootClient(const BootstrapHandle& ticket, const StatusTable& table)
    : ticket_(ticket), table_(table), announced_(table.ranks()), finished_(!ticket.root) {}

bool RootClient::step(Waits& waits) {
  if (!finished_ && !root_) call(waits);
  if (finished_ || !root_) return finished_;
  listen(waits);
  report();
  if (root_->ended().empty()) {
    root_->add_to(waits);
  } else if (!std::exchange(finished_, true) && !said_last_word_) {
    lose_hub(root_->ended());
  }
  return finished_;
}

void RootClient::lose_hub(std::string_view why) const {
  if (const int shortage = listeners_shortage; shortage != 0 && ticket_.root_process == own_process()) {
    if (shortage == ENOMEM) throw std::bad_alloc();
    errno = shortage;
    checked(-1, "let the ranks meet");
  }
  for (int rank = 0; rank < table_.ranks(); ++rank) {
    if (table_.state(rank) < RankState::present || table_.slot(rank).info.process != ticket_.root_process ||
        ticket_.root_process == own_process())
      continue;
    fail(tuttiRemoteError, "init: {} died or was cut off: {}. Look for the cause in its output.",
         table_.who(rank), why);
  }
  fail(tuttiRemoteError,
       "init: rank {} cannot reach the process that made the id: {}. That process must live until all ranks "
       "have joined, and an id serves only one init. Also check the firewall, and TUTTI_SOCKET_IFNAME there.",
       table_.leader(), why);
}

void RootClient::call(Waits& waits) try {
  if (!dial_)
    dial_.emplace(targets_of(*ticket_.root), root_secret(ticket_.secret),
                  ConnectionHeader{.rank = table_.leader()});
  if (std::optional<ConnectResult> answer = dial_->step(waits)) root_.emplace(std::move(answer->socket));
} catch (const Unreachable& unreachable) {
  finished_ = true;
  if (!table_.all_seated()) lose_hub("tried " + unreachable.tried);
}

void RootClient::listen(const Waits& waits) {
  while (const std::optional<ControlMessage> message = root_->receive(waits)) {
    if (message->type == ControlMessage::Type::failure) table_.post(message->as_error());
    if (message->type == ControlMessage::Type::all_arrived) finished_ = true;
    if (message->type != ControlMessage::Type::arrival || table_.failed()) continue;
    const auto arrival = message->as<PeerInfoMessage>();
    StatusTable::check_version(arrival.version, arrival.rank, table_.leader());
    if (message->body.size() != sizeof arrival || !is_sound(arrival)) {
      fail(tuttiInvalidUsage,
           "init: rank {} cannot read what rank {} says of itself. Every rank must have the same build.",
           table_.leader(), arrival.rank);
    }
    table_.claim(arrival.rank, arrival.ranks, arrival.info);
    // No rank from the hub may pass for one of this host. Its founder's slot is taken, so this claim fails.
    if (arrival.info.leader == table_.leader()) table_.claim(table_.leader(), arrival.ranks, arrival.info);
    table_.mark(arrival.rank, RankState::present);
    announced_[arrival.rank] = true;
  }
}

void RootClient::report() {
  if (said_last_word_) return;
  // Read first, so that every rank that it counts is announced below.
  const bool all_seated = table_.all_seated();
  for (int rank = 0; rank < table_.ranks(); ++rank) {
    if (announced_[rank] || table_.slot(rank).state.load() < RankState::present) continue;
    announced_[rank] = true;
    root_->send(ControlMessage::of(
        ControlMessage::Type::arrival,
        PeerInfoMessage{TUTTI_VERSION_CODE, rank, table_.ranks(), 0, table_.slot(rank).info}));
  }
  const std::optional<Error> failure = table_.admitted() ? std::nullopt : table_.failure();
  if (!failure && !all_seated) return;
  root_->send(failure ? ControlMessage::of(*failure) : ControlMessage{ControlMessage::Type::all_arrived});
  said_last_word_ = true;
}

}  // namespace tutti
