#include "src/network/grapevine.hpp"

#include "src/board/diagnosis.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kLookPeriod{200};
constexpr std::chrono::milliseconds kTimeToExplain{600};

}  // namespace

Secret listener_secret(const Secret& secret, int rank) { return secret.derive(fmt::format("rank {}", rank)); }

Dial dial_rank(const Board& board, const Secret& secret, int peer, Greeting greeting) {
  return {targets_of(board.seat(peer).card.endpoint), listener_secret(secret, peer), greeting};
}

Grapevine::Grapevine(const Board& board, const Secret& secret, int rank)
    : board_(board), secret_(secret), rank_(rank), gone_(board.ranks()), gossip_(board) {
  const int ranks = board.ranks();
  for (int distance = 1; distance < ranks; distance *= 2) {
    shoots_.push_back({distance});
    for (const int peer : {(rank + distance) % ranks, (rank + ranks - distance) % ranks}) {
      if (!board.is_local(peer)) strangers_.insert(peer);
    }
  }
}

std::optional<int> Grapevine::stranger() const {
  const auto found = std::ranges::find_if(
      strangers_, [&](int peer) { return !board_.failed() || board_.presence(peer) < Presence::left; });
  return found == strangers_.end() ? std::nullopt : std::optional(*found);
}

void Grapevine::add(int peer, Descriptor socket) {
  neighbours_.emplace_back(Neighbour{peer, Conversation(std::move(socket))})
      .conversation.say({Remark::Topic::hello});
  shared_ = {};
}

void Grapevine::step(Waits& waits) {
  exchange_news(waits);
  for (Shoot& shoot : shoots_) grow(shoot, waits);
  write_off_the_unexplained();
  share_stalled_history();
  share_news();
  for (const Neighbour& neighbour : neighbours_) neighbour.conversation.add_to(waits);
}

void Grapevine::exchange_news(const Waits& waits) {
  neighbours_.remove_if([&](Neighbour& neighbour) { return !listen_to(neighbour, waits); });
  gossip_.mend();
  share_news();
}

void Grapevine::say_goodbye() {
  share_news();
  for (Neighbour& neighbour : neighbours_) neighbour.conversation.say({Remark::Topic::goodbye});
}

bool Grapevine::goodbye_has_arrived(Waits& waits) {
  neighbours_.remove_if([&](Neighbour& neighbour) {
    // Read in this order, of two ranks that leave at once at least one hears the other's last standing.
    const bool delivered = neighbour.conversation.delivered();
    while (const std::optional<Remark> remark = neighbour.conversation.hear({})) {
      if (remark->topic == Remark::Topic::gossip) gossip_.hear(*remark, neighbour.hearsay);
    }
    return delivered || !neighbour.conversation.ended().empty();
  });
  for (const Neighbour& neighbour : neighbours_) neighbour.conversation.add_to(waits);
  return neighbours_.empty();
}

void Grapevine::grow(Shoot& shoot, Waits& waits) {
  for (; shoot.distance < board_.ranks(); shoot = {shoot.distance + 1}) {
    const int peer = (rank_ + shoot.distance) % board_.ranks();
    if (gone_[peer] || board_.presence(peer) >= Presence::left) continue;
    if (shoot.attached || board_.is_local(peer) || (!shoot.dial && Clock::now() < next_growth_)) return;
    if (!shoot.dial) shoot.dial = dial_rank(board_, secret_, peer, {.rank = rank_, .channel = kNewsChannel});
    try {
      if (std::optional<Answer> answer = shoot.dial->step(waits)) {
        add(peer, std::move(answer->socket));
        shoot = {shoot.distance, std::nullopt, true};
      }
      return;
    } catch (const Unreachable& unreachable) {
      lose(peer);
      // Later on it may have left, and then the news of that is on its way.
      if (strangers_.contains(peer) || board_.failed()) {
        report_death(
            board_, peer,
            fmt::format(", gave up or cannot be reached (rank {} tried {})", rank_, unreachable.tried));
      }
    }
  }
}

// False when there will be no more from it.
bool Grapevine::listen_to(Neighbour& neighbour, const Waits& waits) {
  bool leaving = false;
  while (const std::optional<Remark> remark = neighbour.conversation.hear(waits)) {
    const auto stranger = strangers_.find(neighbour.rank);
    if (!std::exchange(neighbour.greeted, true) && stranger != strangers_.end()) strangers_.erase(stranger);
    leaving |= remark->topic == Remark::Topic::goodbye;
    if (remark->topic == Remark::Topic::failure) board_.post(remark->as_error());
    if (remark->topic == Remark::Topic::history) compare(neighbour.rank, *remark);
    if (remark->topic == Remark::Topic::gossip) gossip_.hear(*remark, neighbour.hearsay);
  }
  if (leaving) {
    board_.mark(neighbour.rank, Presence::left);
  } else if (neighbour.conversation.ended().empty()) {
    return true;
  } else if (neighbour.greeted || strangers_.contains(neighbour.rank)) {
    mourn(neighbour);
  }
  lose(neighbour.rank);
  // Ranks tend to leave together, and then there is nothing to mend.
  next_growth_ = Clock::now() + kLookPeriod;
  return false;
}

void Grapevine::lose(int peer) {
  gone_[peer] = true;
  unexplained_.try_emplace(peer, Clock::now());
}

// All who knew its fate have gone too. It may have left in good order, so only those who need it will fail.
void Grapevine::write_off_the_unexplained() {
  std::erase_if(unexplained_, [&](const auto& entry) {
    if (Clock::now() - entry.second < kTimeToExplain) return false;
    board_.mark(entry.first, Presence::left);
    return true;
  });
}

void Grapevine::mourn(const Neighbour& neighbour) {
  // Its goodbye may have come by another connection.
  if (board_.presence(neighbour.rank) == Presence::left) return;
  if (!neighbour.conversation.cut_off()) return report_death(board_, neighbour.rank);
  const int host = board_.seat(neighbour.rank).card.founder;
  for (int rank = 0; rank < board_.ranks(); ++rank) {
    if (board_.seat(rank).card.founder == host && board_.presence(rank) < Presence::left)
      board_.mark(rank, Presence::failed);
  }
  report_death(board_, neighbour.rank,
               fmt::format(", or its host was cut off: {}", neighbour.conversation.ended()));
}

void Grapevine::compare(int peer, const Remark& history) const {
  if (const std::optional<Error> error = past_disagreement(board_, rank_, peer, history.as<Histories>()))
    board_.post(*error);
}

// Ranks that disagree may all wait, with no message to show it.
void Grapevine::share_stalled_history() {
  if (Clock::now() < next_look_) return;
  next_look_ = Clock::now() + kLookPeriod;
  const Histories before = std::exchange(seen_, board_.seat(rank_).histories());
  if (seen_ != before || std::exchange(shared_, seen_) == seen_) return;
  for (Neighbour& neighbour : neighbours_) {
    if (!neighbour.conversation.backed_up())
      neighbour.conversation.say(Remark::of(Remark::Topic::history, seen_));
  }
}

// Gossip goes first, so that whoever sees the failure also knows which ranks have failed.
void Grapevine::share_news() {
  const std::optional<Error> failure = board_.failure();
  for (Neighbour& neighbour : neighbours_) {
    while (!neighbour.conversation.backed_up()) {
      const std::optional<Remark> news = neighbour.hearsay.news(board_);
      if (!news) break;
      neighbour.conversation.say(*news);
    }
    if (failure && !std::exchange(neighbour.told_of_failure, true))
      neighbour.conversation.say(Remark::of(*failure));
  }
}

}  // namespace tutti
