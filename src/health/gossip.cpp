#include "src/health/gossip.hpp"

#include "src/health/diagnosis.hpp"
#include "src/health/mismatch.hpp"
#include "tutti/detail/os/out_of_memory.hpp"

namespace tutti {
namespace {

using Type = ControlMessage::Type;

template <typename Item>
void send_list(Messenger& messenger, int peer, Type type, const std::vector<Item>& items) {
  const std::string_view bytes(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item));
  constexpr std::size_t kBatch = ControlMessage::kLongest / sizeof(Item) * sizeof(Item);
  for (std::size_t at = 0; at < bytes.size(); at += kBatch)
    messenger.send(peer, {type, std::string(bytes.substr(at, kBatch))});
}

bool is_sound(const RankStatus& status, int ranks) {
  const CallProgress& progress = status.progress;
  return std::max(status.wait.peer, status.members.dissenter) < ranks &&
         std::ranges::all_of(
             std::array{progress.last, progress.collective, progress.on_gpu, status.wait.call}, is_valid);
}

}  // namespace

void Gossip::step(Time now) {
  maintain_overlay(now);
  const std::uint32_t version = table_.version();
  const bool had_failed = table_.failed();
  for (const int peer : messenger_.peers()) {
    if (exchange(peer, neighbours_[peer], now)) continue;
    messenger_.close(peer);
    neighbours_.erase(peer);
    maintained_version_.reset();
  }
  const bool was_ready = std::exchange(ready_, ready_ || (overlay_ && awaited_neighbours().empty()));
  if (ready_ != was_ready) table_.doorbells()[rank_].ring();
  // The neighbours that came earlier in the loop have yet to hear of it.
  if (table_.version() != version || table_.failed() != had_failed || ready_ != was_ready) own_.notify();
}

void Gossip::add(int peer, Role role) {
  if (table_.state(peer) >= RankState::left || table_.is_local(peer) || leaving_) return;
  if (!neighbours_.contains(peer)) messenger_.open(peer);
  Role& kept = neighbours_[peer].role;
  kept = std::max(kept, role);
}

void Gossip::introduce(const PeerInfoMessage& message) {
  table_.add_remote(rank_, message);
  if (!ready_) add(message.rank, Role::introduced);
}

void Gossip::watch(int peer) { add(peer, Role::later); }

std::vector<int> Gossip::awaited_neighbours() const {
  std::vector<int> awaited;
  for (const auto& [peer, neighbour] : neighbours_) {
    if (neighbour.role == Role::first && !neighbour.greeted && table_.state(peer) < RankState::left)
      awaited.push_back(peer);
  }
  return awaited;
}

Seconds Gossip::reachable_for(int peer, Time now) const {
  return neighbours_.contains(peer) ? messenger_.state(peer, now).reachable_for : Seconds(0);
}

void Gossip::request_link(int peer, int channel) {
  watch(peer);
  if (neighbours_.contains(peer) && neighbours_[peer].greeted)
    messenger_.send(peer, ControlMessage::of(Type::link_request, LinkRequest{rank_, channel}));
}

// A neighbour that has had no message from this rank expects no goodbye.
std::vector<int> Gossip::awaiting_goodbye() const {
  std::vector<int> awaiting;
  for (const auto& [peer, neighbour] : neighbours_) {
    const Session& session = neighbour.session;
    if (session.number != 0 && !(session.has_goodbye && messenger_.delivered(peer))) awaiting.push_back(peer);
  }
  return awaiting;
}

// Returns false when the channel is to be closed.
bool Gossip::exchange(int peer, Neighbour& neighbour, Time now) {
  const Messenger::State channel = messenger_.state(peer, now);
  Session& session = neighbour.session;
  if (channel.session != 0 && channel.session != session.number) {
    session = {channel.session, std::vector<Known>(table_.ranks())};
    // A hello promises a goodbye, and a rank that is leaving may exit before a new session has delivered one.
    if (!leaving_)
      messenger_.send(peer, ControlMessage::of(Type::hello, Hello{table_.all_present() ? 1U : 0U}));
  }
  session.known.resize(table_.ranks());
  // A rank that has been given up is believed no longer. It is told so, in case it is alive.
  bool stays = table_.state(peer) != RankState::failed;
  while (const std::optional<ControlMessage> message = messenger_.receive(peer)) {
    if (table_.state(peer) != RankState::failed && !receive(peer, neighbour, *message)) {
      stays = false;
      break;
    }
  }
  stays = stays && judge(peer, neighbour, channel, now);
  if (ready_ && neighbour.role == Role::introduced && neighbour.greeted) stays = false;
  const bool is_last = !stays || leaving_;
  if (channel.session == 0 || session.has_goodbye || (channel.backed_up && !is_last)) return stays;
  send_updates(peer, session);
  if (is_last) messenger_.send(peer, {Type::goodbye});
  session.has_goodbye = is_last;
  return stays;
}

// Returns false if nothing more is to be read from the peer.
bool Gossip::receive(int peer, Neighbour& neighbour, const ControlMessage& message) {
  Session& session = neighbour.session;
  switch (message.type) {
    case Type::hello:
      neighbour.greeted = true;
      if (message.as<Hello>().has_all_ranks == 0) {
        session.known.assign(table_.ranks(), {RankState::absent});
        session.table_version.reset();
      }
      return true;
    case Type::peer_infos:
      for (const PeerInfoMessage& item : message.as_list<PeerInfoMessage>()) {
        table_.add_remote(rank_, item);
        session.known[item.rank].state = std::max(session.known[item.rank].state, RankState::present);
      }
      return true;
    case Type::statuses:
      receive_statuses(session, message);
      return true;
    case Type::states:
      return receive_states(peer, session, message);
    case Type::failure:
      session.has_failure = true;
      table_.fail(message.as_error());
      return true;
    case Type::calls: {
      if (table_.state(peer) < RankState::present || table_.is_local(peer)) return true;
      const auto theirs = message.as<CallRecord>();
      if (theirs.totals.is_final != 0) table_.publish_totals(peer, theirs.totals);
      if (const std::optional<Error> error = find_mismatch(table_, rank_, peer, theirs)) table_.fail(*error);
      return true;
    }
    case Type::link_request:
      link_requests_.push_back({peer, message.as<LinkRequest>().channel});
      return true;
    default:
      return message.type != Type::goodbye;
  }
}

void Gossip::receive_statuses(Session& session, const ControlMessage& message) {
  for (const auto& [rank, padding, status] : message.as_list<StatusItem>()) {
    if (rank < 0 || rank >= table_.ranks() || table_.state(rank) < RankState::present ||
        !is_sound(status.record, table_.ranks()))
      continue;
    session.known[rank].version = std::max(session.known[rank].version, status.version);
    if (!table_.is_local(rank)) table_.publish(rank, status);
    table_.raise_query(status.record.query);
  }
}

bool Gossip::receive_states(int peer, Session& session, const ControlMessage& message) {
  std::vector<StateItem> items = message.as_list<StateItem>();
  std::erase_if(items, [&](const StateItem& item) {
    return item.rank < 0 || item.rank >= table_.ranks() || item.state > RankState::failed ||
           table_.state(item.rank) < RankState::present;
  });
  // This host knows best whether its own ranks are alive. A living rank that the sender calls gone has been
  // cut off from the sender, which will not take it back.
  const auto denied = std::ranges::find_if(items, [&](const StateItem& item) {
    return item.state >= RankState::left && table_.is_local(item.rank) &&
           (item.rank == rank_ || !table_.has_died_here(item.rank)) &&
           table_.state(item.rank) < RankState::left;
  });
  if (denied != items.end()) {
    fail_host_of(
        peer,
        Error(tuttiRemoteError,
              fmt::format("{} could not reach rank {}, and has given it up. Check the network, or raise "
                          "TUTTI_NET_TIMEOUT. Each side can shrink the communicator.",
                          table_.who(peer), denied->rank)));
    return false;
  }
  for (const auto& [rank, state] : items) {
    session.known[rank].state = std::max(session.known[rank].state, state);
    if (!table_.is_local(rank) || state >= RankState::left) table_.mark(rank, state);
  }
  return true;
}

// The states go before the failure, so that whoever sees the failure also knows which ranks have failed.
void Gossip::send_updates(int peer, Session& session) {
  const bool failed = table_.failed();
  const std::uint64_t calls = leaving_ ? ~calls_still_ : calls_still_;
  if (calls != session.calls && overlay_)
    messenger_.send(peer, ControlMessage::of(Type::calls, table_.calls(rank_)));
  session.calls = calls;
  if (session.table_version != table_.version()) send_table(peer, session);
  if (!failed || session.has_failure) return;
  messenger_.send(peer, ControlMessage::of(table_.failure().value_or(out_of_memory)));
  session.has_failure = true;
}

void Gossip::send_table(int peer, Session& session) {
  std::vector<PeerInfoMessage> infos;
  std::vector<StatusItem> statuses;
  std::vector<StateItem> states;
  std::optional<std::uint32_t> version = table_.version();
  std::vector<Known> known = session.known;
  for (int rank = 0; rank < table_.ranks(); ++rank) {
    // Read in this order, a departure comes with the rank's last status.
    const RankState state = table_.state(rank);
    if (state < RankState::present) continue;
    if (known[rank].state < RankState::present) {
      infos.push_back({.rank = rank, .ranks = table_.ranks(), .info = table_.info(rank)});
      known[rank].state = RankState::present;
    }
    if (table_.status_version(rank) > known[rank].version) {
      const std::optional<StatusTable::VersionedStatus> status = table_.published(rank);
      if (status) statuses.push_back({rank, 0, *status});
      if (status) known[rank].version = status->version;
      if (!status) version.reset();
      if (!status && state != RankState::failed) continue;
    }
    if (state > known[rank].state) states.push_back({rank, known[rank].state = state});
  }
  send_list(messenger_, peer, Type::peer_infos, infos);
  send_list(messenger_, peer, Type::statuses, statuses);
  send_list(messenger_, peer, Type::states, states);
  session.known = std::move(known);
  session.table_version = version;
}

// Returns false if the peer is gone. A lost connection alone says nothing, since it is dialled again.
bool Gossip::judge(int peer, Neighbour& neighbour, const Messenger::State& channel, Time now) {
  const bool refused = channel.refusal != Refusal::none;
  neighbour.refused_at = refused ? std::optional(neighbour.refused_at.value_or(now)) : std::nullopt;
  const bool is_certain = channel.refusal >= Refusal::certain;
  const bool refuses =
      refused && ((neighbour.greeted && is_certain) || now - *neighbour.refused_at > timeouts::kRefusal);
  // A peer that has had this rank's goodbye owes it none, and a reset may have lost its answer.
  if (leaving_ && (refuses || is_certain)) return false;
  if (!refuses && channel.silent_for <= longest_silence_) return true;
  if (table_.state(peer) < RankState::present || table_.state(peer) >= RankState::left) return false;
  if (!refuses) {
    const std::string tried = messenger_.tried(peer);
    fail_host_of(
        peer, death_error(
                  table_, peer,
                  fmt::format(", or its host was cut off: rank {} has heard nothing from it for longer than "
                              "TUTTI_NET_TIMEOUT, which is {:g} s{}",
                              rank_, (longest_silence_ - timeouts::kNetMargin).count(),
                              tried.empty() ? "" : " (tried " + tried + ")")));
  } else if (neighbour.greeted && channel.refusal != Refusal::disowned) {
    report_death(table_, peer);
  } else if (!neighbour.greeted && (neighbour.role != Role::later || table_.failed())) {
    report_death(
        table_, peer,
        fmt::format(", gave up or cannot be reached (rank {} tried {})", rank_, messenger_.tried(peer)));
  } else {
    // It owed this rank no goodbye, or a reset has lost that. It may have left in good order, so only ranks
    // that need it will fail.
    table_.mark(peer, RankState::left);
  }
  return false;
}

void Gossip::fail_host_of(int peer, const Error& error) const {
  if (table_.state(peer) < RankState::present || table_.is_local(peer)) return;
  for (int rank = 0; rank < table_.ranks(); ++rank) {
    const RankState state = table_.state(rank);
    if (state >= RankState::present && state < RankState::left &&
        table_.info(rank).leader == table_.info(peer).leader)
      table_.mark(rank, RankState::failed);
  }
  table_.fail(error);
}

void Gossip::maintain_overlay(Time now) {
  if (!overlay_) {
    if (!table_.admitted()) return;
    for (const int peer : overlay_.emplace(table_, rank_).neighbours()) add(peer, Role::first);
    calls_seen_ = table_.slot(rank_).fingerprint();
    next_maintenance_ = now + timeouts::kOverlay;
  }
  if (now < next_maintenance_ || leaving_) return;
  next_maintenance_ = now + timeouts::kOverlay;
  // Ranks that disagree may all wait, with no message to show it. So calls that stand still are sent.
  const std::uint64_t calls = table_.slot(rank_).fingerprint();
  if (std::exchange(calls_seen_, calls) == calls) calls_still_ = calls;
  ask_to_be_dialled(now);
  if (std::exchange(maintained_version_, table_.version()) == table_.version()) return;
  for (const int peer : overlay_->neighbours()) watch(peer);
  dial_ranks_that_ask();
}

// The peer may be able to dial only outward. A first neighbour needs no request, as it dials too.
void Gossip::ask_to_be_dialled(Time now) {
  own_.update([&](RankStatus& status) {
    for (const auto& [peer, neighbour] : neighbours_) {
      const Messenger::State channel = messenger_.state(peer, now);
      if (neighbour.role == Role::later && !neighbour.greeted && channel.session == 0 &&
          channel.reachable_for == Seconds(0))
        status.cannot_dial.set(peer);
    }
  });
}

void Gossip::dial_ranks_that_ask() {
  statuses_seen_.resize(table_.ranks());
  for (int peer = 0; peer < table_.ranks(); ++peer) {
    if (table_.status_version(peer) == statuses_seen_[peer]) continue;
    const std::optional<StatusTable::VersionedStatus> status = table_.published(peer);
    if (status) statuses_seen_[peer] = status->version;
    if (status && status->record.cannot_dial.test(rank_)) watch(peer);
  }
}

}  // namespace tutti
