#include "src/communicator/deadlock.hpp"

#include <fmt/ranges.h>

#include <set>

#include "src/communicator/communicator.hpp"
#include "src/health/diagnosis.hpp"
#include "transport/socket/process.hpp"

namespace tutti {
namespace {

using Enrolled = PerProcess<std::set<Communicator*>>;

int rank_of_process(const StatusTable& table, std::uint32_t process) {
  for (int rank = 0; rank < table.ranks(); ++rank) {
    if (table.slot(rank).info.process == process) return rank;
  }
  return -1;
}

bool in_same_call(const WaitEdge& one, const WaitEdge& other) {
  return one.comm_hash == other.comm_hash && is_collective(one.call.kind) &&
         common_part(one.call) == common_part(other.call);
}

// Ranks that wait for each other, the last for the first.
struct WaitCycle {
  // Empty unless the waits lead back to `rank`.
  WaitCycle(const StatusTable& its_board, int rank) : table(its_board) {
    for (int next = rank; next >= 0 && std::ssize(ranks) < table.ranks();) {
      const RankStatus status = table.status(next);
      ranks.push_back(next);
      stalls.push_back(status.stall);
      name += status.stall.name;
      if ((next = status.awaited) == rank) return;
    }
    stalls.clear();
  }

  [[nodiscard]] bool all_have(std::uint64_t RankStatus::*said) const {
    return std::ranges::all_of(ranks, [&](int rank) { return table.status(rank).*said == name; });
  }

  [[nodiscard]] Error error() const {
    constexpr std::size_t kMostParts = 5;
    std::vector<std::string> parts;
    for (std::size_t i = 0; i < stalls.size() && parts.size() < kMostParts; ++i) {
      const WaitEdge& stall = stalls[i];
      if (i > 0 && in_same_call(stall, stalls[i - 1])) continue;
      parts.push_back(
          fmt::format("{} is in {}{}", table.who(ranks[i], stall.rank), title_of(stall.call),
                      i > 0 && stall.comm_hash != stalls[i - 1].comm_hash ? " of another communicator" : ""));
    }
    return {
        tuttiInvalidUsage,
        fmt::format("deadlock: {}, and each waits for the next. Every rank must make its calls in the same "
                    "order; put calls that depend on each other in one group.",
                    fmt::join(parts, ", "))};
  }

  const StatusTable& table;
  std::vector<int> ranks;
  std::vector<WaitEdge> stalls;
  std::uint64_t name = 0;  // the same from whichever rank it is seen
};

// A send may end with no help from its receiver, once its link has been made or a network has caught up.
bool needs_its_peer(const PendingCall& job, const host::Task::Cursor& cursor, Seconds waited) {
  if (cursor.awaited == TUTTI_ANY_RANK) return false;
  if (cursor.receiving || job.communicator->links().by_shared_memory(cursor.awaited)) return true;
  return cursor.link && waited > Seconds(0.8) && !cursor.link->in_transit();
}

struct Search {
  // Whether one of the program's threads waits with no limit for the job, or for one that is queued behind
  // it.
  [[nodiscard]] bool blocks_a_thread() const {
    if (!shift) return on_programs_thread();
    if (!job.request) return false;
    const auto is_held_up = [&](const PendingCall& other) {
      return other.task.queue == job.task.queue && !other.task.done() && other.request->awaited();
    };
    return job.task.queue ? std::ranges::any_of(jobs, is_held_up) : job.request->awaited();
  }

  // The communicator here whose rank the stall waits for, if any.
  [[nodiscard]] Communicator* awaited_by(const WaitEdge& stall) const {
    const auto found = std::ranges::find_if(*enrolled, [&](const Communicator* each) {
      return each->comm_hash() == stall.comm_hash && each->rank() == stall.peer && stall.rank >= 0 &&
             stall.rank < each->ranks();
    });
    return found == enrolled->end() ? nullptr : *found;
  }

  // Whether no call can begin on that communicator until the job has ended.
  [[nodiscard]] bool shuts_out(Communicator& communicator) const {
    // One thread at a time issues a communicator's calls. Any other call could come from any thread.
    const bool same = &communicator == job.communicator;
    if (same && !job.request) return true;
    // Read in this order, the worker shows any call of a thread that has just ended.
    return program_has_one_thread() && (same ? !shift->news->load() : !communicator.progress_thread().busy());
  }

  // A sender that lacks only room gets it from an earlier call, which may be waiting for a rank that is late.
  [[nodiscard]] bool may_make_room(const Communicator& awaited, const WaitEdge& theirs) const {
    return std::ranges::any_of(jobs, [&](const PendingCall& other) {
      const host::Task& task = other.task;
      if (other.communicator != &awaited || task.done() || task.tag_request || task.queue == job.task.queue)
        return false;
      if (is_collective(theirs.call.kind)) return is_collective(task.call.kind);
      return theirs.call.kind == Kind::send && task.call.kind == Kind::receive &&
             task.call.root == theirs.rank;
    });
  }

  // Whether the call that `theirs` needs is this process's to make, and cannot be made until the job has
  // ended.
  [[nodiscard]] bool holds_up(const WaitEdge& theirs) const {
    Communicator* awaited = awaited_by(theirs);
    if (!awaited || awaited->table().state(awaited->rank()) != RankState::present || !shuts_out(*awaited))
      return false;
    if (theirs.call.tagged != 0)
      return !awaited->executor().tag_matcher().has_matched(theirs.rank, theirs.call.kind, theirs.serial);
    const Call& call = job.task.call;
    const bool is_queued_behind = awaited == job.communicator && is_collective(call.kind) &&
                                  is_collective(theirs.call.kind) &&
                                  precedes(call.number, theirs.call.number);
    if (is_queued_behind || !awaited->has_matched(theirs.rank, theirs.call))
      return !may_make_room(*awaited, theirs);
    // A rank that still waits for a collective that is over here has passed other arguments. Its message may
    // have come just now, so this counts only where that rank tries again.
    return theirs != own && is_collective(theirs.call.kind) &&
           awaited->executor().has_delivered(theirs.call.number, theirs.rank);
  }

  // Fails the stage, and all of this process's communicators that have a call in the circle.
  void look_for_circle(Communicator& stage) const {
    const WaitCycle circle(stage.table(), stage.rank());
    // Ranks that are all in one collective merely pass its data round.
    const auto is_in_own_call = [&](const WaitEdge& stall) { return in_same_call(stall, own); };
    if (circle.stalls.size() < 2 || circle.stalls.front() != own ||
        std::ranges::all_of(circle.stalls, is_in_own_call))
      return;
    const WaitEdge& before = circle.stalls.back();
    if ((is_in_own_call(before) && before.peer == own.rank) || holds_up(before)) {
      stage.roll().vouch(circle.name);
      if (circle.all_have(&RankStatus::vouched)) stage.roll().confirm(circle.name);
    }
    if (!circle.all_have(&RankStatus::confirmed)) return;
    const Error error = circle.error();
    for (Communicator* each : *enrolled) {
      if (each != &stage && std::ranges::count(circle.stalls, each->comm_hash(), &WaitEdge::comm_hash) == 0)
        continue;
      each->table().post(error);
      each->exchange_news();
    }
    throw Error(error);
  }

  const PendingCall& job;
  const WaitEdge& own;
  std::span<const PendingCall> jobs;
  const ProgressLimit* shift;
  const Enrolled enrolled{};
};

}  // namespace

void enrol(Communicator& communicator) { Enrolled()->insert(&communicator); }
void withdraw(Communicator& communicator) { Enrolled()->erase(&communicator); }

void look_for_deadlock(PendingCall& job, const host::Task::Cursor& cursor, std::span<const PendingCall> jobs,
                       const ProgressLimit* shift) {
  if (!job.wait || job.wait->timer.waited() < Seconds(0.05)) return;
  Communicator& home = *job.communicator;
  const int peer = cursor.awaited;
  const std::uint64_t serial =
      job.task.tag_request ? home.executor().tag_matcher().serial_of(*job.task.tag_request) : 0;
  const bool needs_peer = needs_its_peer(job, cursor, job.wait->timer.waited());
  WaitEdge& own = job.wait->stall;
  if (own.comm_hash == 0 || own.peer != peer || own.serial != serial)
    own = {random_word(), home.comm_hash(), home.rank(), peer, job.task.call, serial};

  const Search search{job, own, jobs, shift};
  const bool blocks = search.blocks_a_thread();
  if (!home.roll().tell({own, peer, false, blocks})) return;
  const bool certain = blocks && needs_peer;
  if (certain) search.look_for_circle(home);
  if (certain && cursor.receiving && search.holds_up(own)) {
    fail(tuttiInvalidUsage,
         "deadlock: rank {} is in {} and waits for rank {}, whose calls only the same thread could make. Put "
         "the calls of all ranks that a thread drives in one group.",
         home.rank(), title_of(job.task.call), peer);
  }
  if (peer == TUTTI_ANY_RANK || search.awaited_by(own)) return;
  for (Communicator* other : *search.enrolled) {
    if (other->comm_hash() == own.comm_hash) continue;
    const int awaited = rank_of_process(other->table(), home.table().slot(peer).info.process);
    if (other->roll().tell({own, awaited, true, blocks}) && certain) search.look_for_circle(*other);
  }
}

}  // namespace tutti
