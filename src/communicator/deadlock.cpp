#include "src/communicator/deadlock.hpp"

#include <fmt/ranges.h>

#include <map>

#include "src/bootstrap/process.hpp"
#include "src/communicator/communicator.hpp"
#include "src/communicator/diagnosis.hpp"

namespace tutti {
namespace {

// The process's communicators, with their families. A forked child has none of its parent's.
struct Register {
  std::mutex mutex;
  std::map<Communicator*, std::uint64_t> families;
};

Register& own_register() {
  static Register* const all = [] {
    pthread_atfork([] { own_register().mutex.lock(); }, [] { own_register().mutex.unlock(); },
                   [] {
                     own_register().families.clear();
                     own_register().mutex.unlock();
                   });
    return new Register;
  }();
  return *all;
}

// The communicator here whose rank the stall waits for, if any.
Communicator* awaited_by(const Stall& stall) {
  for (const auto& [communicator, family] : own_register().families) {
    if (family == stall.family && communicator->rank() == stall.party.peer && stall.party.rank >= 0 &&
        stall.party.rank < communicator->ranks())
      return communicator;
  }
  return nullptr;
}

int rank_of_process(const Board& board, std::uint32_t process) {
  for (int rank = 0; rank < board.ranks(); ++rank) {
    if (board.seat(rank).card.process == process) return rank;
  }
  return -1;
}

bool in_same_call(const Stall& one, const Stall& other) {
  return one.family == other.family && is_collective(one.party.call.kind) &&
         one.party.call == other.party.call;
}

// Whether the call that `theirs` needs is this process's to make, and cannot be made until the job has ended.
bool holds_up(const Job& job, const Stall& theirs) {
  Communicator* awaited = awaited_by(theirs);
  if (!awaited || awaited->board().presence(awaited->rank()) != Presence::present) return false;
  // One thread at a time issues a communicator's calls. Any other call could come from any thread.
  const bool same = awaited == job.communicator;
  if (!(same && !job.request) && !(program_has_one_thread() && (same || !awaited->worker().busy())))
    return false;
  const Party& party = theirs.party;
  if (party.call.tagged == 0) return !awaited->has_matched(party);
  return !awaited->executor().mailroom().has_matched(party.rank, party.call.kind, theirs.serial);
}

// Ranks that wait for each other, the last for the first.
struct Circle {
  std::vector<int> ranks;
  std::vector<Stall> stalls;
  std::vector<Stall> kept_waiting;

  // Empty unless the waits lead back to `rank`.
  static Circle through(const Board& board, int rank) {
    Circle circle;
    for (int next = rank; next >= 0 && std::ssize(circle.ranks) < board.ranks();) {
      const Standing standing = board.standing(next).value_or(Standing{});
      circle.ranks.push_back(next);
      circle.stalls.push_back(standing.stall);
      circle.kept_waiting.push_back(standing.kept_waiting);
      next = standing.awaited;
      if (next == rank) return circle;
    }
    return {};
  }

  // Ranks that are all in one collective merely pass its data round.
  [[nodiscard]] bool is_deadlock() const {
    for (std::size_t i = 0; i < stalls.size(); ++i) {
      if (kept_waiting[(i + 1) % stalls.size()] != stalls[i]) return false;
    }
    return !std::ranges::all_of(stalls,
                                [&](const Stall& stall) { return in_same_call(stall, stalls.front()); });
  }

  [[nodiscard]] Error error(const Board& board) const {
    constexpr std::size_t kMostParts = 5;
    std::vector<std::string> parts;
    for (std::size_t i = 0; i < stalls.size() && parts.size() < kMostParts; ++i) {
      const Stall& stall = stalls[i];
      if (i > 0 && in_same_call(stall, stalls[i - 1])) continue;
      parts.push_back(
          fmt::format("{} is in {}{}", board.who(ranks[i], stall.party.rank), title_of(stall.party.call),
                      i > 0 && stall.family != stalls[i - 1].family ? " of another communicator" : ""));
    }
    return {
        tuttiInvalidUsage,
        fmt::format("deadlock: {}, and each waits for the next. Every rank must make its calls in the same "
                    "order; put calls that depend on each other in one group.",
                    fmt::join(parts, ", "))};
  }
};

// Fails the stage, and all of this process's communicators that have a call in the circle.
void look_for_circle(Communicator& stage, const Job& job, const Stall& own) {
  const Circle circle = Circle::through(stage.board(), stage.rank());
  if (circle.stalls.size() < 2 || circle.stalls.front() != own) return;
  if (in_same_call(own, circle.stalls.back()) || holds_up(job, circle.stalls.back()))
    stage.monitor().roll().vouch(circle.stalls);
  if (!circle.is_deadlock()) return;
  const Error error = circle.error(stage.board());
  for (const auto& [communicator, family] : own_register().families) {
    if (communicator != &stage && std::ranges::count(circle.stalls, family, &Stall::family) == 0) continue;
    communicator->board().post(error);
    communicator->exchange_news();
  }
  throw Error(error);
}

// A send may end with no help from its receiver, once its link has been made or a network has caught up.
bool needs_its_peer(const Job& job, const host::Task::Cursor& cursor) {
  if (cursor.awaited == TUTTI_ANY_RANK) return false;
  if (cursor.receiving || job.communicator->router().by_shared_memory(cursor.awaited)) return true;
  const bool connected = cursor.link || (!job.task.letter && job.task.lanes_left == 0);
  return connected && job.wait && job.wait->patience.waited() > Seconds(0.8);
}

}  // namespace

Enrolment::Enrolment(Communicator& communicator) : communicator_(&communicator) {
  const std::uint64_t family = std::hash<std::string>()(communicator.secret().public_name()) | 1;
  const std::lock_guard lock(own_register().mutex);
  own_register().families[communicator_] = family;
}

Enrolment::~Enrolment() {
  const std::lock_guard lock(own_register().mutex);
  own_register().families.erase(communicator_);
}

void look_for_deadlock(const Job& job, const host::Task::Cursor& cursor, bool blocks) {
  Communicator& home = *job.communicator;
  const std::lock_guard lock(own_register().mutex);
  const auto entry = own_register().families.find(&home);
  if (entry == own_register().families.end()) return;
  const int peer = cursor.awaited;
  const Stall own{entry->second,
                  {home.rank(), peer, job.task.call},
                  job.task.letter ? home.executor().mailroom().serial_of(*job.task.letter) : 0};
  if (!home.monitor().roll().tell({own, peer, false, blocks})) return;
  const bool certain = blocks && needs_its_peer(job, cursor);
  if (certain) look_for_circle(home, job, own);
  if (certain && cursor.receiving && holds_up(job, own)) {
    fail(tuttiInvalidUsage,
         "deadlock: rank {} is in {} and waits for rank {}, whose calls only the same thread could make. Put "
         "the "
         "calls of all ranks that a thread drives in one group.",
         home.rank(), title_of(job.task.call), peer);
  }
  if (peer == TUTTI_ANY_RANK || awaited_by(own)) return;
  for (const auto& [other, family] : own_register().families) {
    if (family == own.family) continue;
    const int awaited = rank_of_process(other->board(), home.board().seat(peer).card.process);
    if (other->monitor().roll().tell({own, awaited, true, blocks}) && certain)
      look_for_circle(*other, job, own);
  }
}

}  // namespace tutti
