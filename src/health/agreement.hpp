// How shrink and grow make a communicator on all its ranks or on none. The ranks speak through their
// statuses, so they need no link, and the old communicator may have failed. Neither protocol has a clock or a
// leader.
#pragma once

#include "src/health/own_status.hpp"
#include "src/settings/wait_timer.hpp"
#include "tutti/detail/core/digest.hpp"

namespace tutti {

// Returns the first member that is known to accept connections, or else the first.
int choose_root(const std::vector<int>& members, const std::function<bool(std::size_t index)>& is_reachable);

// Before the bootstrap, on the old communicator: the members check that they have the same list, and agree on
// a round that none of them has used before. The new communicator's secret derives from both.
//
// Any thread may abort the old communicator, so each function is given its status afresh.
class MemberAgreement {
 public:
  // `action` starts each error's text. `members` are ranks of the old communicator.
  MemberAgreement(OwnStatus& own, const char* action, std::vector<int> members, bool reachable = false);

  // Returns true once all members have voted alike. Throws if they never will.
  bool step(OwnStatus& own, Time now);
  // Throws if a member has gone, or has given up since the vote.
  void check_members(const OwnStatus& own) const;
  // Throws if a member has gone.
  void check_for_losses(const StatusTable& table) const;
  // Withdraws this rank's vote, whatever the outcome.
  void end(OwnStatus& own);

  // This differs for each agreement that a rank takes part in.
  [[nodiscard]] std::string name() const {
    return fmt::format("{} {} {}", action_, vote_.members, vote_.round);
  }
  // The member that starts the bootstrap root. All members choose the same one, once they have agreed.
  [[nodiscard]] int root() const { return root_; }
  [[nodiscard]] std::string describe_wait(const OwnStatus& own) const;

 private:
  [[nodiscard]] bool is_alike(const MemberVote& theirs) const {
    return theirs.members == vote_.members && theirs.round == vote_.round;
  }
  [[nodiscard]] std::uint64_t digest() const { return digest_with(vote_.members, vote_.round); }
  [[noreturn]] void report_quitter(const StatusTable& table, int member) const;
  [[nodiscard]] bool is_in_cycle_of_dissent(const OwnStatus& own) const;
  [[noreturn]] void report_conflict(const OwnStatus& own, const std::string& sides) const;

  const char* action_;
  std::vector<int> members_;
  MemberVote vote_;
  bool agreed_ = false;
  int root_ = 0;
  Debounce conflict_;
};

// After the bootstrap, on the new communicator: a rank commits when it sees that all are ready, or that
// another has committed. A rank that goes may have told only some. So each publishes whom it has found gone,
// and believes those no longer. The communicator is given up only when all who remain have found the same.
class Commit {
 public:
  // Says that this rank is ready, and returns the outcome once that is certain.
  std::optional<bool> step(OwnStatus& own);
  [[nodiscard]] std::vector<int> awaited(const StatusTable& table) const;
  [[nodiscard]] const std::vector<int>& lost() const { return lost_; }

 private:
  CommitVote vote_{.ready = 1};
  std::vector<int> lost_;
};

}  // namespace tutti
