#include "src/health/agreement.hpp"

#include <fmt/ranges.h>

#include "src/health/diagnosis.hpp"

namespace tutti {
namespace {

std::uint64_t digest_of_ranks(std::string_view purpose, const std::vector<int>& ranks) {
  return ranks.empty() ? 0 : digest_of(fmt::format("{} {}", purpose, fmt::join(ranks, " "))) | 1;
}

}  // namespace

int choose_root(const std::vector<int>& members, const std::function<bool(std::size_t index)>& is_reachable) {
  for (std::size_t index = 0; index < members.size(); ++index) {
    if (is_reachable(index)) return members[index];
  }
  return members.front();
}

MemberAgreement::MemberAgreement(OwnStatus& own, const char* action, std::vector<int> members, bool reachable)
    : action_(action), members_(std::move(members)) {
  const std::uint64_t digest = digest_of_ranks(action, members_);
  own.update([&](RankStatus& status) {
    const MemberVote& last = status.members;
    if (last.members != 0)
      fail(tuttiInvalidUsage, "comm is being shrunk or grown already. Do one at a time.");
    status.members = vote_ = {.members = digest,
                              .ended = last.ended,
                              .round = last.round + 1,
                              .conflicts = last.conflicts,
                              .reachable = reachable ? 1U : 0U};
  });
}

bool MemberAgreement::step(OwnStatus& own, Time now) {
  const StatusTable& table = own.table();
  vote_.losses = digest_of_ranks("", table.gone());
  const std::uint64_t published = digest();
  std::vector<MemberVote> votes;
  for (const int member : members_) {
    const MemberVote& theirs = votes.emplace_back(table.status(member).members);
    // That member saw all votes, and failed before this rank had seen its own.
    if (theirs.ended == published) {
      vote_ = own.get().members;
      agreed_ = true;
      check_for_losses(table);
      report_quitter(table, member);
    }
    // The count outlasts the vote, so that members who come late fail too, and only once.
    if (theirs.conflicts > vote_.conflicts) {
      vote_.conflicts = theirs.conflicts;
      report_conflict(own, fmt::format("{} and another", table.who(member)));
    }
    if (theirs.members == vote_.members) vote_.round = std::max(vote_.round, theirs.round);
  }
  check_for_losses(table);
  // A member that has not heard of the same losses is about to change its list.
  const auto dissent = std::ranges::find_if(votes, [&](const MemberVote& theirs) {
    return theirs.members != 0 && theirs.members != vote_.members && theirs.losses == vote_.losses;
  });
  vote_.dissenter = dissent == votes.end() ? -1 : members_[dissent - votes.begin()];
  own.update([&](RankStatus& status) { status.members = vote_; });
  if (conflict_.outlasted(is_in_cycle_of_dissent(own), timeouts::kShrinkConflict, now)) {
    ++vote_.conflicts;
    report_conflict(own, fmt::format("rank {} and {}", own.rank(), table.who(vote_.dissenter)));
  }
  agreed_ = std::ranges::all_of(votes, [&](const MemberVote& theirs) { return is_alike(theirs); });
  if (agreed_) root_ = choose_root(members_, [&](std::size_t index) { return votes[index].reachable != 0; });
  return agreed_;
}

// A member with another list may be in an earlier shrink that leaves this rank out. That one can end, unless
// the ranks wait for each other.
bool MemberAgreement::is_in_cycle_of_dissent(const OwnStatus& own) const {
  int next = vote_.dissenter;
  for (int hops = 0; hops < own.table().ranks() && next >= 0 && next != own.rank(); ++hops)
    next = own.table().status(next).members.dissenter;
  return next == own.rank();
}

void MemberAgreement::report_conflict(const OwnStatus& own, const std::string& sides) const {
  fail(tuttiInvalidUsage,
       "{}: {} exclude different ranks. Rank {} keeps {}. Every rank must make the same call, with the same "
       "list.",
       action_, sides, own.rank(), list_ranks(members_));
}

void MemberAgreement::check_for_losses(const StatusTable& table) const {
  for (const int member : members_) {
    if (table.state(member) < RankState::left) continue;
    table.mark(member, RankState::failed);
    fail(tuttiRemoteError, "{}: {} has died or left. Shrink without it, as tuttiCommGetFailedRanks now says.",
         action_, table.who(member));
  }
}

void MemberAgreement::check_members(const OwnStatus& own) const {
  const StatusTable& table = own.table();
  check_for_losses(table);
  for (const int member : members_) {
    const std::optional<StatusTable::VersionedStatus> theirs = table.published(member);
    if (theirs && !is_alike(theirs->record.members)) report_quitter(table, member);
  }
}

void MemberAgreement::report_quitter(const StatusTable& table, int member) const {
  fail(tuttiRemoteError, "{}: {} has given up. See its error, and try again.", action_, table.who(member));
}

void MemberAgreement::end(OwnStatus& own) {
  own.update([&](RankStatus& status) {
    status.members = {
        .ended = agreed_ ? digest() : vote_.ended, .round = vote_.round, .conflicts = vote_.conflicts};
  });
}

std::string MemberAgreement::describe_wait(const OwnStatus& own) const {
  std::vector<int> late = members_;
  std::erase_if(late, [&](int member) { return is_alike(own.table().status(member).members); });
  return fmt::format("{}: rank {} is waiting for {}", action_, own.rank(), list_ranks(late, &own.table()));
}

std::optional<bool> Commit::step(OwnStatus& own) {
  const StatusTable& table = own.table();
  const auto publish = [&] { own.update([&](RankStatus& status) { status.commit = vote_; }); };
  publish();
  // Read in this order, a departure comes with the rank's last status.
  std::vector<int> gone = table.gone();
  bool all_ready = lost_.empty();
  bool all_concur = !lost_.empty();
  for (int rank = 0; rank < table.ranks(); ++rank) {
    if (std::ranges::binary_search(lost_, rank)) continue;
    const std::optional<StatusTable::VersionedStatus> status = table.published(rank);
    if (!status && table.state(rank) != RankState::failed) return std::nullopt;
    const CommitVote theirs = status ? status->record.commit : CommitVote{};
    vote_.committed |= theirs.committed;
    all_ready &= theirs.ready != 0;
    all_concur &= theirs.losses == vote_.losses;
  }
  if (all_ready || vote_.committed != 0) {
    vote_.committed = 1;
    publish();
    return true;
  }
  if (all_concur) return false;
  lost_ = std::move(gone);
  vote_.losses = digest_of_ranks("", lost_);
  publish();
  return std::nullopt;
}

std::vector<int> Commit::awaited(const StatusTable& table) const {
  std::vector<int> late;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    if (table.state(rank) < RankState::left && table.status(rank).commit != vote_) late.push_back(rank);
  }
  return late;
}

}  // namespace tutti
