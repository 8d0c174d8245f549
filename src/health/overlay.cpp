#include "src/health/overlay.hpp"

#include "src/health/diagnosis.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kLookPeriod{200};
constexpr std::chrono::milliseconds kTimeToExplain{600};

}  // namespace

Secret listener_secret(const Secret& secret, int rank) { return secret.derive(fmt::format("rank {}", rank)); }

Connector dial_rank(const StatusTable& table, const Secret& secret, int peer, ConnectionHeader header) {
  return {targets_of(table.slot(peer).info.endpoint), listener_secret(secret, peer), header};
}

ControlOverlay::ControlOverlay(const StatusTable& table, const Secret& secret, int rank)
    : table_(table), secret_(secret), rank_(rank), gone_(table.ranks()), gossip_(table) {
  const int ranks = table.ranks();
  for (int distance = 1; distance < ranks; distance *= 2) {
    shoots_.push_back({distance});
    for (const int peer : {(rank + distance) % ranks, (rank + ranks - distance) % ranks}) {
      if (!table.is_local(peer)) strangers_.insert(peer);
    }
  }
}

std::optional<int> ControlOverlay::stranger() const {
  const auto found = std::ranges::find_if(
      strangers_, [&](int peer) { return !table_.failed() || table_.state(peer) < RankState::left; });
  return found == strangers_.end() ? std::nullopt : std::optional(*found);
}

void ControlOverlay::add(int peer, Descriptor socket) {
  neighbours_.emplace_back(Neighbour{peer, ControlConnection(std::move(socket))})
      .connection.send({ControlMessage::Type::hello});
  shared_ = {};
}

void ControlOverlay::step(Waits& waits) {
  exchange_news(waits);
  for (Shoot& shoot : shoots_) grow(shoot, waits);
  write_off_the_unexplained();
  share_stalled_history();
  share_news();
  for (const Neighbour& neighbour : neighbours_) neighbour.connection.add_to(waits);
}

void ControlOverlay::exchange_news(const Waits& waits) {
  neighbours_.remove_if([&](Neighbour& neighbour) { return !listen_to(neighbour, waits); });
  gossip_.mend();
  share_news();
}

void ControlOverlay::say_goodbye() {
  share_news();
  for (Neighbour& neighbour : neighbours_) neighbour.connection.send({ControlMessage::Type::goodbye});
}

bool ControlOverlay::goodbye_has_arrived(Waits& waits) {
  neighbours_.remove_if([&](Neighbour& neighbour) {
    // Read in this order, of two ranks that leave at once at least one hears the other's last standing.
    const bool delivered = neighbour.connection.delivered();
    while (const std::optional<ControlMessage> message = neighbour.connection.receive({})) {
      if (message->type == ControlMessage::Type::gossip) gossip_.receive(*message, neighbour.hearsay);
    }
    return delivered || !neighbour.connection.ended().empty();
  });
  for (const Neighbour& neighbour : neighbours_) neighbour.connection.add_to(waits);
  return neighbours_.empty();
}

void ControlOverlay::grow(Shoot& shoot, Waits& waits) {
  for (; shoot.distance < table_.ranks(); shoot = {shoot.distance + 1}) {
    const int peer = (rank_ + shoot.distance) % table_.ranks();
    if (gone_[peer] || table_.state(peer) >= RankState::left) continue;
    if (shoot.attached || table_.is_local(peer) || (!shoot.dial && Clock::now() < next_growth_)) return;
    if (!shoot.dial) shoot.dial = dial_rank(table_, secret_, peer, {.rank = rank_, .channel = kNewsChannel});
    try {
      if (std::optional<ConnectResult> answer = shoot.dial->step(waits)) {
        add(peer, std::move(answer->socket));
        shoot = {shoot.distance, std::nullopt, true};
      }
      return;
    } catch (const Unreachable& unreachable) {
      lose(peer);
      // Later on it may have left, and then the news of that is on its way.
      if (strangers_.contains(peer) || table_.failed()) {
        report_death(
            table_, peer,
            fmt::format(", gave up or cannot be reached (rank {} tried {})", rank_, unreachable.tried));
      }
    }
  }
}

// False when there will be no more from it.
bool ControlOverlay::listen_to(Neighbour& neighbour, const Waits& waits) {
  bool leaving = false;
  while (const std::optional<ControlMessage> message = neighbour.connection.receive(waits)) {
    const auto stranger = strangers_.find(neighbour.rank);
    if (!std::exchange(neighbour.greeted, true) && stranger != strangers_.end()) strangers_.erase(stranger);
    leaving |= message->type == ControlMessage::Type::goodbye;
    if (message->type == ControlMessage::Type::failure) table_.post(message->as_error());
    if (message->type == ControlMessage::Type::history) compare(neighbour.rank, *message);
    if (message->type == ControlMessage::Type::gossip) gossip_.receive(*message, neighbour.hearsay);
  }
  if (leaving) {
    table_.mark(neighbour.rank, RankState::left);
  } else if (neighbour.connection.ended().empty()) {
    return true;
  } else if (neighbour.greeted || strangers_.contains(neighbour.rank)) {
    mourn(neighbour);
  }
  lose(neighbour.rank);
  // Ranks tend to leave together, and then there is nothing to mend.
  next_growth_ = Clock::now() + kLookPeriod;
  return false;
}

void ControlOverlay::lose(int peer) {
  gone_[peer] = true;
  unexplained_.try_emplace(peer, Clock::now());
}

// All who knew its fate have gone too. It may have left in good order, so only those who need it will fail.
void ControlOverlay::write_off_the_unexplained() {
  std::erase_if(unexplained_, [&](const auto& entry) {
    if (Clock::now() - entry.second < kTimeToExplain) return false;
    table_.mark(entry.first, RankState::left);
    return true;
  });
}

void ControlOverlay::mourn(const Neighbour& neighbour) {
  // Its goodbye may have come by another connection.
  if (table_.state(neighbour.rank) == RankState::left) return;
  if (!neighbour.connection.cut_off()) return report_death(table_, neighbour.rank);
  const int host = table_.slot(neighbour.rank).info.leader;
  for (int rank = 0; rank < table_.ranks(); ++rank) {
    if (table_.slot(rank).info.leader == host && table_.state(rank) < RankState::left)
      table_.mark(rank, RankState::failed);
  }
  report_death(table_, neighbour.rank,
               fmt::format(", or its host was cut off: {}", neighbour.connection.ended()));
}

void ControlOverlay::compare(int peer, const ControlMessage& history) const {
  if (const std::optional<Error> error = past_disagreement(table_, rank_, peer, history.as<Histories>()))
    table_.post(*error);
}

// Ranks that disagree may all wait, with no message to show it.
void ControlOverlay::share_stalled_history() {
  if (Clock::now() < next_look_) return;
  next_look_ = Clock::now() + kLookPeriod;
  const Histories before = std::exchange(seen_, table_.slot(rank_).histories());
  if (seen_ != before || std::exchange(shared_, seen_) == seen_) return;
  for (Neighbour& neighbour : neighbours_) {
    if (!neighbour.connection.backed_up())
      neighbour.connection.send(ControlMessage::of(ControlMessage::Type::history, seen_));
  }
}

// Gossip goes first, so that whoever sees the failure also knows which ranks have failed.
void ControlOverlay::share_news() {
  const std::optional<Error> failure = table_.failure();
  for (Neighbour& neighbour : neighbours_) {
    while (!neighbour.connection.backed_up()) {
      const std::optional<ControlMessage> news = neighbour.hearsay.news(table_);
      if (!news) break;
      neighbour.connection.send(*news);
    }
    if (failure && !std::exchange(neighbour.told_of_failure, true))
      neighbour.connection.send(ControlMessage::of(*failure));
  }
}

}  // namespace tutti
