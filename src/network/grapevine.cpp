#include "src/network/grapevine.hpp"

#include "src/communicator/diagnosis.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kLookPeriod{200};

}  // namespace

Secret listener_secret(const Secret& secret, int rank) { return secret.derive(fmt::format("rank {}", rank)); }

Dial dial_rank(const Board& board, const Secret& secret, int peer, Greeting greeting) {
  return {targets_of(board.seat(peer).card.endpoint), listener_secret(secret, peer), greeting};
}

Grapevine::Grapevine(const Board& board, const Secret& secret, int rank)
    : board_(board), secret_(secret), rank_(rank), gone_(board.ranks()) {
  for (int distance = 1; distance < board.ranks(); distance *= 2) shoots_.push_back({distance});
}

void Grapevine::add(int peer, Descriptor socket) {
  neighbours_.emplace_back(Neighbour{peer, Conversation(std::move(socket))})
      .conversation.say({Remark::Topic::hello});
  shared_ = {};
}

void Grapevine::step(Waits& waits) {
  neighbours_.remove_if([&](Neighbour& neighbour) { return !listen_to(neighbour, waits); });
  for (Shoot& shoot : shoots_) grow(shoot, waits);
  share_stalled_history();
  share_failure();
  for (const Neighbour& neighbour : neighbours_) neighbour.conversation.add_to(waits);
}

std::optional<int> Grapevine::unanswered() const {
  for (const Shoot& shoot : shoots_) {
    const int peer = (rank_ + shoot.distance) % board_.ranks();
    if (shoot.distance < board_.ranks() && !shoot.attached && !board_.is_local(peer)) return peer;
  }
  return std::nullopt;
}

void Grapevine::say_goodbye() {
  share_failure();
  for (Neighbour& neighbour : neighbours_) neighbour.conversation.say({Remark::Topic::goodbye});
}

void Grapevine::grow(Shoot& shoot, Waits& waits) {
  for (; shoot.distance < board_.ranks(); shoot = {shoot.distance + 1}) {
    const int peer = (rank_ + shoot.distance) % board_.ranks();
    if (gone_[peer] || board_.seat(peer).presence.load() == Presence::left) continue;
    if (shoot.attached || board_.is_local(peer) || (!shoot.dial && Clock::now() < next_growth_)) return;
    if (!shoot.dial) shoot.dial = dial_rank(board_, secret_, peer, {.rank = rank_, .channel = kNewsChannel});
    try {
      if (std::optional<Answer> answer = shoot.dial->step(waits)) {
        add(peer, std::move(answer->socket));
        shoot = {shoot.distance, std::nullopt, true};
      }
      return;
    } catch (const Unreachable&) {
      // It has left; or it has died, which its own neighbours report; or a link to it will say what was
      // tried.
      gone_[peer] = true;
    }
  }
}

// False when there will be no more from it.
bool Grapevine::listen_to(Neighbour& neighbour, const Waits& waits) {
  bool leaving = false;
  while (const std::optional<Remark> remark = neighbour.conversation.hear(waits)) {
    neighbour.greeted = true;
    leaving |= remark->topic == Remark::Topic::goodbye;
    if (remark->topic == Remark::Topic::failure) board_.post(remark->as_error());
    if (remark->topic == Remark::Topic::history) compare(neighbour.rank, *remark);
  }
  const std::string& ended = neighbour.conversation.ended();
  if (!leaving && ended.empty()) return true;
  if (!leaving && neighbour.greeted)
    board_.post(death(board_, neighbour.rank, fmt::format(", or its host was cut off ({})", ended)));
  gone_[neighbour.rank] = true;
  // Ranks tend to leave together, and then there is nothing to mend.
  next_growth_ = Clock::now() + kLookPeriod;
  return false;
}

void Grapevine::compare(int peer, const Remark& history) const {
  std::optional<Error> earliest;
  std::uint32_t earliest_number = 0;
  for (const Call& theirs : history.as<Seat::History>()) {
    const std::optional<Call> mine = board_.seat(rank_).past(theirs.number);
    if (!mine || *mine == theirs || !is_valid(theirs) || (earliest && earliest_number < theirs.number))
      continue;
    earliest = disagreement(board_, rank_, *mine, peer, theirs);
    earliest_number = theirs.number;
  }
  if (earliest) board_.post(*earliest);
}

// Ranks that disagree may all wait, with no message to show it.
void Grapevine::share_stalled_history() {
  if (Clock::now() < next_look_) return;
  next_look_ = Clock::now() + kLookPeriod;
  const Seat::History before = std::exchange(seen_, board_.seat(rank_).recent());
  if (seen_ != before || std::exchange(shared_, seen_) == seen_) return;
  for (Neighbour& neighbour : neighbours_)
    neighbour.conversation.say(Remark::of(Remark::Topic::history, seen_));
}

void Grapevine::share_failure() {
  const std::optional<Error> failure = board_.failure();
  for (Neighbour& neighbour : neighbours_) {
    if (failure && !std::exchange(neighbour.told_of_failure, true))
      neighbour.conversation.say(Remark::of(*failure));
  }
}

}  // namespace tutti
