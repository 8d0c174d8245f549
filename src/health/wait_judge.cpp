#include "src/health/wait_judge.hpp"

#include "src/health/diagnosis.hpp"
#include "src/health/mismatch.hpp"
#include "transport/socket/process.hpp"
#include "tutti/detail/core/digest.hpp"

namespace tutti {
namespace {

// The latest long wait on any of the process's communicators. The others show it in their stall reports.
struct ProcessWait {
  WaitRecord wait;
  std::uint64_t comm_hash = 0;
  std::uint32_t awaited_process = 0;
  Time seen_at;
};

// Between hosts every answer reaches every rank, so a large job asks seldom.
Seconds query_period(const StatusTable& table) {
  const Seconds period = std::clamp(Seconds(1e-4) * table.ranks() * table.ranks(), timeouts::kStatusQuery,
                                    timeouts::kLongestStatusQuery);
  return period > timeouts::kStatusQuery && table.all_local() ? timeouts::kStatusQuery : period;
}

std::int64_t wall_clock_ms(Seconds ago) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(
             std::chrono::system_clock::now().time_since_epoch() - ago)
      .count();
}

}  // namespace

Seconds WaitJudge::judge(const Wait& wait, WaitState& state, Time now) {
  record(wait, state, now);
  if (is_collective(wait.call.kind) && wait.peer >= 0) {
    const CallRecord theirs =
        table_.is_local(wait.peer) ? table_.calls(wait.peer) : calls_in(fresh_status(wait.peer, state));
    if (const std::optional<Error> error = find_mismatch(table_, rank_, wait.peer, theirs))
      throw Error(*error);
  }
  // What the peer sent last may have come since the last try, and a kernel may not have been running. So the
  // call gets two whole tries after the first look that follows the finding.
  const std::optional<Error> hopeless = why_hopeless(wait, state, now);
  state.hopeless_looks = hopeless ? state.hopeless_looks + 1 : 0;
  if (state.hopeless_looks <= 2) state.tries_when_hopeless = wait.tries;
  if (hopeless && wait.tries > state.tries_when_hopeless + 1) give_up(wait, *hopeless);

  const Seconds waited = state.timer.waited(now);
  if (wait.holds_up && wait.needs_peer && waited > timeouts::kStatusQuery) {
    if (const std::optional<Error> error = state.deadlock.step(own_, state.record, wait.holds_up))
      throw Error(*error);
  }
  query_if_due(state, now);
  const auto describe = [&] {
    return describe_stall(table_, rank_, state.record,
                          now - answered_at_ > timeouts::kStatusAnswer ? answered_ : answered_before_);
  };
  if (wait.overdue && !hopeless)
    WaitTimer::give_up(settings_, describe(), std::chrono::round<std::chrono::milliseconds>(waited));
  state.timer.check_time(settings_, std::cref(describe), now);
  if (hopeless) return Seconds(0);
  // The first answers, and the steps of the deadlock search, come soon after the first query.
  if (waited < timeouts::kStatusQuery) return timeouts::kStatusQuery - waited;
  return waited < 2 * timeouts::kStatusQuery ? timeouts::kTick / 8 : timeouts::kTick;
}

void WaitJudge::record(const Wait& wait, WaitState& state, Time now) {
  WaitRecord& record = state.record;
  const Seconds waited = state.timer.waited(now);
  if (record.id == 0) state.query_at_start = table_.query();
  if (record.id == 0 || record.peer != wait.peer || record.serial != wait.serial) {
    last_id_ = digest_with(last_id_, 1) | 1;
    record = {last_id_,    wait.call,
              wait.serial, wall_clock_ms(waited),
              wait.peer,   static_cast<std::uint16_t>(wait.on_gpu)};
    state.peer_gone = state.link_lost = {};
    state.loss_query.reset();
    state.hopeless_looks = 0;
  }
  if (is_collective(wait.call.kind) && !wait.on_gpu) table_.slot(rank_).waiting.post(wait.call);

  // Only one of a group's waits may be part of a cycle, so they take turns, in an order that differs by rank.
  const bool blocks = wait.holds_up && wait.needs_peer;
  const auto priority = [&](const WaitRecord& each, bool its_blocks) {
    return std::pair(its_blocks, digest_with(each.id, table_.query() / 2));
  };
  if (record.id == chosen_.id || now - chosen_seen_at_ > 2 * timeouts::kTick ||
      priority(record, blocks) > priority(chosen_, chosen_blocks_)) {
    chosen_ = record;
    chosen_blocks_ = blocks;
    chosen_seen_at_ = now;
  }
  if (waited > timeouts::kTick) {
    *PerProcess<ProcessWait>() = {record, table_.comm_hash(),
                                  wait.peer < 0 ? 0 : table_.info(wait.peer).process, now};
  }
}

// Call numbers wrap round, so a status from before the wait proves nothing.
RankStatus WaitJudge::fresh_status(int peer, const WaitState& state) const {
  const RankStatus status = table_.status(peer);
  return status.query > state.query_at_start ? status : RankStatus{};
}

std::optional<Error> WaitJudge::why_hopeless(const Wait& wait, WaitState& state, Time now) {
  if (wait.peer == TUTTI_ANY_RANK) {
    // A receive in the background may yet get a message from its own rank.
    bool alone = wait.holds_up && table_.ranks() > 1;
    for (int peer = 0; peer < table_.ranks() && alone; ++peer)
      alone = peer == rank_ || table_.state(peer) > RankState::present;
    if (!state.peer_gone.outlasted(alone, timeouts::kLastMessage, now)) return std::nullopt;
    return Error(tuttiRemoteError, fmt::format("{}: rank {} is waiting, but all other ranks have left.",
                                               title_of(wait.call), rank_));
  }
  const RankState peer = table_.state(wait.peer);
  const bool lost = !wait.loss.empty();
  const bool quit =
      peer == RankState::revoked || (peer >= RankState::left && (lost || !wait.link_reports_exit));
  const bool may_be_in_transit = !lost && (wait.over_network || (wait.on_gpu && peer == RankState::revoked));
  if (may_be_in_transit ? state.peer_gone.outlasted(quit, timeouts::kNoticeDelay, now) : quit)
    return peer_left_error(table_, rank_, wait.call, wait.peer);
  if (lost) return blame_link(wait, state, now);

  // The peer's history may no longer have this call, so this is how a rank that is far ahead shows a
  // mismatch.
  const std::uint32_t finished = fresh_status(wait.peer, state).finished;
  if (!is_collective(wait.call.kind) || !wait.needs_peer || finished == 0 ||
      precedes(finished, wait.call.number))
    return std::nullopt;
  return Error(
      tuttiInvalidUsage,
      fmt::format("{}: {} has finished this collective, but rank {} still waits for it there. Every rank "
                  "must make the same calls, with the same arguments.",
                  title_of(wait.call), table_.who(wait.peer), rank_));
}

// A link also breaks when its peer dies or is cut off. So the link is blamed only once the peer has answered
// a query, or has had time to be found cut off.
std::optional<Error> WaitJudge::blame_link(const Wait& wait, WaitState& state, Time now) {
  if (!state.link_lost.outlasted(true, timeouts::kNoticeDelay, now)) return std::nullopt;
  if (!state.loss_query) {
    state.loss_query = table_.query() + 1;
    table_.raise_query(*state.loss_query);
    suspect_ = wait.peer;
  }
  if (table_.status(wait.peer).query < *state.loss_query &&
      !state.link_lost.outlasted(true, settings_.network.timeout + 2 * timeouts::kNetMargin, now))
    return std::nullopt;
  return Error(
      tuttiRemoteError,
      fmt::format("{}: the link between rank {} and {} broke: {}. Both ranks are alive. Check the network; "
                  "a shrink that excludes no rank gives a working communicator.",
                  title_of(wait.call), rank_, table_.who(wait.peer), wait.loss));
}

// A rank that had left when it was needed counts as failed, unless it left because of an earlier failure.
void WaitJudge::give_up(const Wait& wait, const Error& error) const {
  if (wait.peer >= 0 && table_.state(wait.peer) == RankState::left && table_.state(rank_) < RankState::left &&
      !table_.failed() && error.code() == tuttiRemoteError) {
    table_.fail(error);
    table_.mark(wait.peer, RankState::failed);
  }
  throw Error(error);
}

void WaitJudge::query_if_due(const WaitState& state, Time now) {
  const Seconds waited = state.timer.waited(now);
  const bool report_is_near = state.timer.remaining(settings_, now) < 3 * timeouts::kStatusAnswer;
  if (waited >= (report_is_near ? timeouts::kTick / 2 : timeouts::kStatusQuery)) {
    const Seconds period = report_is_near ? timeouts::kStatusQuery : query_period(table_);
    if ((report_is_near || waited >= period) && now - answered_at_ > period)
      table_.raise_query(answered_ + 1);
  }
  if (table_.query() != answered_) own_.notify();
}

void WaitJudge::answer_query(Time now, const std::function<bool()>& all_delivered) {
  RankSlot& slot = table_.slot(rank_);
  if (now - chosen_seen_at_ > timeouts::kStatusQuery && slot.waiting.read()) slot.waiting.clear();
  if (table_.query() == answered_) return;
  // Read in this order, every collective before the one that is named has ended.
  const std::uint32_t latest = slot.host_history.latest.load();
  const std::uint32_t queued = slot.oldest_queued.load();
  const std::uint32_t running = queued != 0 ? queued : latest;
  const std::uint32_t finished = latest != 0 && all_delivered() ? running - 1 : 0;
  const WaitRecord wait = wait_to_publish(now);
  answered_before_ = std::exchange(answered_, table_.query());
  answered_at_ = now;
  own_.update([&](RankStatus& status) {
    status.query = answered_;
    status.finished = finished;
    status.progress = table_.live_status(rank_).progress;
    status.wait = wait;
  });
}

WaitRecord WaitJudge::wait_to_publish(Time now) const {
  if (chosen_.id != 0 && now - chosen_seen_at_ <= timeouts::kStatusQuery) return chosen_;
  ProcessWait other = *PerProcess<ProcessWait>();
  if (other.wait.id == 0 || other.comm_hash == table_.comm_hash() ||
      now - other.seen_at > timeouts::kStatusQuery)
    return {};
  other.wait.elsewhere = 1;
  other.wait.peer = -1;
  for (int peer = table_.ranks() - 1; peer >= 0 && table_.admitted(); --peer) {
    if (table_.info(peer).process == other.awaited_process) other.wait.peer = peer;
  }
  return other.wait;
}

}  // namespace tutti
