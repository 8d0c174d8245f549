// Shrink and grow in a simulation. Each rank takes the steps of create_by_agreement, one in each turn.
#pragma once

#include "src/health/agreement.hpp"
#include "tests/protocols/simulation.hpp"

namespace tutti::simulated {

class Resizer {
 public:
  struct Caller {
    std::deque<std::vector<int>> calls;  // the members of each call that it has yet to finish
    bool retries = false;                // after an error it calls again, without the ranks that are gone
    bool leaves_after = false;           // after a success it destroys the old communicator and the new
    int turns_to_timeout = -1;           // unless it is committing by then, it gives up as TUTTI_TIMEOUT does
    int failing_bootstraps = 0;          // this many of its bootstraps fail at once
    std::vector<std::string> made;       // the names of its new communicators
    std::vector<std::string> errors;
  };

  // With newcomers, which are the hosts of new ranks, the one call is a grow.
  Resizer(Simulation& simulation, Cluster& parent, const std::vector<int>& newcomers = {})
      : callers(parent.size() + newcomers.size()),
        simulation_(simulation),
        parent_(parent),
        states_(callers.size()) {
    for (Rank& rank : parent.ranks) processes_.push_back(&rank.process);
    for (const int host : newcomers) processes_.push_back(&simulation.add_process(host));
    for (int rank = 0; rank < std::ssize(callers); ++rank)
      processes_[rank]->program = [this, rank] { step(rank); };
  }

  void call(const std::vector<int>& members, bool retries = false) {
    for (const int rank : members) {
      callers[rank].calls.push_back(members);
      callers[rank].retries = retries;
    }
  }

  // Runs until every living rank's calls have returned. Each new communicator must then exist on all its
  // living ranks that can reach each other, or on none of them.
  void finish() {
    EXPECT_TRUE(simulation_.run_until([&] { return waiting().empty(); })) << waiting();
    for (const auto& [name, child] : children_) {
      std::map<bool, std::set<bool>> outcomes;  // by the side of a partition
      for (const int rank : child.members) {
        if (processes_[rank]->dead) continue;
        const bool side = simulation_.cut_off.contains(processes_[rank]->host);
        outcomes[side].insert(std::ranges::count(callers[rank].made, name) > 0);
      }
      for (const auto& [side, each] : outcomes)
        EXPECT_EQ(each.size(), 1) << name << " exists on only some ranks";
    }
  }

  std::vector<Caller> callers;

 private:
  // The bootstrap is not simulated. It ends when all members have entered it.
  struct Child {
    std::vector<int> members;
    std::set<int> entered;
    std::set<int> gave_up;
    Cluster* cluster = nullptr;
    [[nodiscard]] Rank& of(int rank) const {
      return (*cluster)[static_cast<int>(std::ranges::find(members, rank) - members.begin())];
    }
  };
  struct State {
    std::optional<MemberAgreement> agreement;
    std::string child;
    Debounce failed;
    Commit commit;
  };

  void step(int rank) {
    Caller& caller = callers[rank];
    State& state = states_[rank];
    if (caller.calls.empty()) return;
    try {
      if (!state.child.empty() && children_.at(state.child).cluster) return commit(rank);
      if (caller.turns_to_timeout-- == 0) fail(tuttiRemoteError, "timed out");
      OwnStatus& own = parent_[rank].own;
      if (!state.agreement) {
        state.agreement.emplace(own, std::ssize(callers) > parent_.size() ? "grow" : "shrink",
                                caller.calls.front());
      } else if (!state.child.empty()) {
        state.agreement->check_members(own);
      } else if (state.agreement->step(own, simulation_.now)) {
        if (caller.failing_bootstraps-- > 0) fail(tuttiSystemError, "the bootstrap failed");
        enter_bootstrap(rank, state.agreement->name());
      }
    } catch (const Error& error) {
      give_up(rank, error);
    }
  }

  void enter_bootstrap(int rank, const std::string& name) {
    Child& child = children_[states_[rank].child = name];
    EXPECT_TRUE(child.entered.insert(rank).second) << "rank " << rank << " uses a secret again: " << name;
    child.members = callers[rank].calls.front();
    if (child.entered.size() < child.members.size()) return;
    for (int newcomer = parent_.size(); newcomer < std::ssize(callers); ++newcomer) {
      child.members.push_back(newcomer);
      callers[newcomer].calls.emplace_back();
      states_[newcomer].child = name;
    }
    std::vector<Process*> processes;
    processes.reserve(child.members.size());
    for (const int member : child.members) processes.push_back(processes_[member]);
    child.cluster = &simulation_.add_cluster(processes);
    child.cluster->admit_all();
    for (const int member : child.gave_up) child.of(member).leave();
  }

  void commit(int rank) {
    State& state = states_[rank];
    Rank& own = children_.at(state.child).of(rank);
    if (!own.is_ready() &&
        !state.failed.outlasted(own.table.failed(), timeouts::kNoticeDelay, simulation_.now))
      return;
    const std::optional<bool> outcome = state.commit.step(own.own);
    if (!outcome) return;
    if (!*outcome) fail(tuttiRemoteError, "not committed");
    callers[rank].made.push_back(state.child);
    end_call(rank);
    if (!callers[rank].leaves_after) return;
    own.leave();
    parent_[rank].leave();
  }

  void give_up(int rank, const Error& error) {
    Caller& caller = callers[rank];
    caller.errors.emplace_back(error.what());
    if (!states_[rank].child.empty()) {
      Child& child = children_.at(states_[rank].child);
      child.gave_up.insert(rank);
      if (child.cluster) child.of(rank).leave();
    }
    std::vector<int> members = caller.calls.front();
    end_call(rank);
    if (!caller.retries) return;
    for (const int gone : parent_[rank].table.gone()) std::erase(members, gone);
    caller.calls.push_front(members);
  }

  void end_call(int rank) {
    State state = std::exchange(states_[rank], {});
    callers[rank].calls.pop_front();
    if (state.agreement) state.agreement->end(parent_[rank].own);
  }

  // Says where each rank that is still in a call stands.
  [[nodiscard]] std::string waiting() const {
    std::string text;
    for (int rank = 0; rank < std::ssize(callers); ++rank) {
      const Caller& caller = callers[rank];
      if (processes_[rank]->dead || caller.calls.empty()) continue;
      text += fmt::format("rank {} is in \"{}\" after {} errors\n", rank, states_[rank].child,
                          caller.errors.size());
    }
    return text;
  }

  Simulation& simulation_;
  Cluster& parent_;
  std::vector<Process*> processes_;
  std::vector<State> states_;
  std::map<std::string, Child> children_;
};

}  // namespace tutti::simulated
