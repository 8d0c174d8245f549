#include "src/bootstrap/host_leader.hpp"

#include "transport/socket/process.hpp"

namespace tutti {

HostLeader::HostLeader(const BootstrapHandle& handle, FdServer server, const shm::Segment& segment,
                       Watchdog& watchdog, const Settings& settings)
    : handle_(handle),
      server_(std::move(server)),
      segment_(segment),
      watchdog_(watchdog),
      settings_(settings),
      task_(watchdog.loop(), std::bind_front(&HostLeader::step, this), [this](const Error& error) {
        if (!table_.admitted()) watchdog_.fail(error);
      }) {}

void HostLeader::step(Waits& waits, Time now) {
  // After a failure, ranks that are on their way are still told of it. A slow root holds up no single host.
  const bool ended = table_.failed() || table_.admitted();
  if (ended_.outlasted(ended, timeouts::kLeaderLinger, now) || (table_.admitted() && root_is_done_)) {
    finished_ = true;
    table_.doorbells()[rank_].ring();
    return task_.end();
  }
  if (!root_is_done_) talk_to_root(waits, now);
  serve_local_ranks(waits);
  if (!table_.admitted() && !table_.failed() && table_.all_present() && (root_is_done_ || table_.all_local()))
    table_.admit();
  if (ended != (table_.failed() || table_.admitted()) || (table_.admitted() && root_is_done_))
    waits.within(Seconds(0));
}

// A rank hangs up once it is present. One that hangs up earlier has no liveness mutex yet.
void HostLeader::serve_local_ranks(Waits& waits) {
  server_.step(segment_.descriptor(), waits);
  for (const int rank : server_.take_disconnected()) {
    if (rank >= 0 && rank < table_.ranks() && table_.state(rank) < RankState::present)
      fail(tuttiRemoteError,
           "init: rank {} died or gave up as it was joining. Look for the cause in its output.", rank);
    // The gossip and the root have yet to hear of it.
    waits.within(Seconds(0));
  }
}

void HostLeader::talk_to_root(Waits& waits, Time now) {
  RedialedConnection& root = root_ ? *root_ : root_.emplace(now);
  while (const std::optional<ControlMessage> message = root.receive(waits)) {
    if (message->type == ControlMessage::Type::failure) table_.fail(message->as_error());
    if (message->type == ControlMessage::Type::done) root_is_done_ = true;
    if (message->type != ControlMessage::Type::introduction || table_.failed()) continue;
    auto peer = message->as<PeerInfoMessage>();
    if (message->body.size() != sizeof peer) peer.ranks = 0;
    if (Gossip* gossip = watchdog_.gossip()) gossip->introduce(peer);
  }
  if (root_is_done_) return;
  const auto make_dialer = [&] {
    return std::optional(Dialer(targets_of(handle_.root.value_or(Endpoint{})), root_secret(handle_.secret),
                                ConnectionHeader::of(header_), Traffic::control, now));
  };
  if (root.redial(waits, now, make_dialer)) {
    root.send(ControlMessage::of(
        ControlMessage::Type::join,
        PeerInfoMessage{.rank = rank_, .ranks = table_.ranks(), .info = table_.info(rank_)}));
    root_has_answered_ = true;
    sent_done_ = sent_failure_ = false;
  }
  root.add_to(waits);
  if (root.session() == 0) return check_root(now);
  if (const std::optional<Error> failure = table_.admitted() ? std::nullopt : table_.failure()) {
    if (!std::exchange(sent_failure_, true)) root.send(ControlMessage::of(*failure));
  } else if (table_.all_present() && !std::exchange(sent_done_, true)) {
    root.send({ControlMessage::Type::done});
  }
  check_root(now);
}

void HostLeader::check_root(Time now) {
  if (!root_ || table_.failed()) return;
  // A root that is short of descriptors may be unable to say so over a connection.
  if (const std::optional<Error> failure =
          root_->session() == 0 ? root_failure(handle_.secret) : std::nullopt)
    throw Error(*failure);
  if (root_->refused()) refused_at_ = now;
  // A member that is late has no root yet, but its port is open for the old communicator.
  const bool port_is_closed = port_closed_.outlasted(
      root_->refused() && !root_->dialer()->failures().ever_connected, timeouts::kRefusal, now);
  const bool is_gone =
      root_->refused() && (root_has_answered_ || handle_.root_member.empty() || port_is_closed);
  const Seconds silence = std::min(root_->silent_for(now), now - refused_at_);
  if (!is_gone && silence <= settings_.network.timeout + timeouts::kNetMargin) return;
  // A root ends when all hosts are done, and its last message may have been lost.
  root_is_done_ = is_gone && table_.all_present();
  if (root_is_done_) return;
  for (int rank = 0; rank < table_.ranks() && handle_.root_process != own_process(); ++rank) {
    if (table_.state(rank) >= RankState::present && table_.info(rank).process == handle_.root_process) {
      fail(tuttiRemoteError, "init: {} died or was cut off: tried {}. Look for the cause in its output.",
           table_.who(rank), root_->tried());
    }
  }
  if (!handle_.root_member.empty()) {
    fail(tuttiRemoteError,
         "init: rank {} cannot reach the old communicator's {}, which introduces the ranks: tried {}. "
         "Look for the cause in its output, and check the firewall.",
         rank_, handle_.root_member, root_->tried());
  }
  fail(tuttiRemoteError,
       "init: rank {} cannot reach the process that made the id: tried {}. "
       "That process must live until all ranks have joined, and an id serves only one init. "
       "Also check the firewall, and TUTTI_SOCKET_IFNAME there.",
       rank_, root_->tried());
}

}  // namespace tutti
