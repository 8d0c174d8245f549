#include "src/network/envoy.hpp"

#include "src/bootstrap/hub.hpp"
#include "src/bootstrap/last_words.hpp"
#include "src/bootstrap/process.hpp"

namespace tutti {
namespace {

struct Arrival {
  int version;  // first in every version
  int rank;
  int ranks;
  int padding;
  Card card;
};

bool is_sound(const Arrival& arrival) {
  const auto is_rank = [&](int rank) { return rank >= 0 && rank < arrival.ranks; };
  return is_rank(arrival.rank) && is_rank(arrival.card.founder);
}

}  // namespace

Envoy::Envoy(const Ticket& ticket, const Board& board)
    : ticket_(ticket), board_(board), announced_(board.ranks()), finished_(!ticket.hub) {}

bool Envoy::step(Waits& waits) {
  if (!finished_ && !hub_) call(waits);
  if (finished_ || !hub_) return finished_;
  listen(waits);
  report();
  if (hub_->ended().empty()) {
    hub_->add_to(waits);
  } else if (!std::exchange(finished_, true) && !said_last_word_) {
    lose_hub(hub_->ended());
  }
  return finished_;
}

void Envoy::lose_hub(std::string_view why) const {
  if (const int shortage = listeners_shortage; shortage != 0 && ticket_.hub_process == own_process()) {
    if (shortage == ENOMEM) throw std::bad_alloc();
    errno = shortage;
    checked(-1, "let the ranks meet");
  }
  for (int rank = 0; rank < board_.ranks(); ++rank) {
    if (board_.presence(rank) < Presence::present || board_.seat(rank).card.process != ticket_.hub_process ||
        ticket_.hub_process == own_process())
      continue;
    fail(tuttiRemoteError, "init: {} died or was cut off: {}. Look for the cause in its output.",
         board_.who(rank), why);
  }
  fail(tuttiRemoteError,
       "init: rank {} cannot reach the process that made the id: {}. That process must live until all ranks "
       "have joined, and an id serves only one init. Also check the firewall, and TUTTI_SOCKET_IFNAME there.",
       board_.founder(), why);
}

void Envoy::call(Waits& waits) try {
  if (!dial_)
    dial_.emplace(targets_of(*ticket_.hub), hub_secret(ticket_.secret), Greeting{.rank = board_.founder()});
  if (std::optional<Answer> answer = dial_->step(waits)) hub_.emplace(std::move(answer->socket));
} catch (const Unreachable& unreachable) {
  finished_ = true;
  if (!board_.all_seated()) lose_hub("tried " + unreachable.tried);
}

void Envoy::listen(const Waits& waits) {
  while (const std::optional<Remark> remark = hub_->hear(waits)) {
    if (remark->topic == Remark::Topic::failure) board_.post(remark->as_error());
    if (remark->topic == Remark::Topic::all_arrived) finished_ = true;
    if (remark->topic != Remark::Topic::arrival || board_.failed()) continue;
    const auto arrival = remark->as<Arrival>();
    Board::check_version(arrival.version, arrival.rank, board_.founder());
    if (remark->body.size() != sizeof arrival || !is_sound(arrival)) {
      fail(tuttiInvalidUsage,
           "init: rank {} cannot read what rank {} says of itself. Every rank must have the same build.",
           board_.founder(), arrival.rank);
    }
    board_.claim(arrival.rank, arrival.ranks, arrival.card);
    // No rank from the hub may pass for one of this host. Its founder's seat is taken, so this claim fails.
    if (arrival.card.founder == board_.founder()) board_.claim(board_.founder(), arrival.ranks, arrival.card);
    board_.mark(arrival.rank, Presence::present);
    announced_[arrival.rank] = true;
  }
}

void Envoy::report() {
  if (said_last_word_) return;
  // Read first, so that every rank that it counts is announced below.
  const bool all_seated = board_.all_seated();
  for (int rank = 0; rank < board_.ranks(); ++rank) {
    if (announced_[rank] || board_.seat(rank).presence.load() < Presence::present) continue;
    announced_[rank] = true;
    hub_->say(Remark::of(Remark::Topic::arrival,
                         Arrival{TUTTI_VERSION_CODE, rank, board_.ranks(), 0, board_.seat(rank).card}));
  }
  const std::optional<Error> failure = board_.admitted() ? std::nullopt : board_.failure();
  if (!failure && !all_seated) return;
  hub_->say(failure ? Remark::of(*failure) : Remark{Remark::Topic::all_arrived});
  said_last_word_ = true;
}

}  // namespace tutti
