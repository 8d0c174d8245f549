#include "src/api/shrink.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "src/api/create.hpp"
#include "src/bootstrap/root.hpp"
#include "src/health/diagnosis.hpp"

namespace tutti::api {
namespace {

// Lists differ for a moment when some ranks have heard of a death and others have not.
constexpr Seconds kTimeToAgree{0.8};
constexpr Seconds kTimeToHear{0.4};

std::uint64_t digest_of_ranks(const std::vector<int>& ranks) {
  return digest_of(fmt::format("{}", fmt::join(ranks, " "))) | 1;
}

class Shrink {
 public:
  Shrink(tuttiComm& parent, const std::vector<int>& members, Settings settings)
      : parent_(parent), members_(members), settings_(std::move(settings)) {
    parent.inspect([&](Communicator& communicator) {
      rank_ = communicator.rank();
      ballot_ = communicator.roll().ballot();
      if (ballot_.members != 0)
        fail(tuttiInvalidUsage, "comm is being shrunk already. Shrink it once at a time.");
      spans_hosts_ = !communicator.table().all_local(members);
      newest_.resize(communicator.ranks());
    });
    ballot_.members = digest_of_ranks(members);
  }

  std::unique_ptr<Communicator> run() {
    try {
      vote();
      std::unique_ptr<Communicator> communicator = rank_ == leader() ? lead() : follow();
      ballot_ = {.agreed = ballot_.attempt, .quarrels = ballot_.quarrels};
      vote();
      return communicator;
    } catch (const std::exception&) {
      root_.request_stop();
      ballot_ = {.agreed = ballot_.agreed,
                 .abandoned = ballot_.attempt != 0 ? ballot_.attempt : ballot_.abandoned,
                 .quarrels = ballot_.quarrels};
      vote();
      throw;
    }
  }

 private:
  [[nodiscard]] int leader() const { return members_.front(); }
  [[nodiscard]] const ShrinkVote& ballot_of(int member) const { return newest_[member].ballot; }
  [[nodiscard]] bool counted_out(int rank) const { return std::ranges::binary_search(counted_out_, rank); }

  std::unique_ptr<Communicator> lead() {
    await([&](const ShrinkVote& theirs) { return theirs.members == ballot_.members; });
    Listener listener = spans_hosts_ ? listen_on_tcp(settings_.listening) : Listener{};
    ballot_.attempt = random_word() | 1;
    ballot_.port = listener.endpoint.port;
    const BootstrapHandle ticket = make_ticket(ballot_.port);
    if (spans_hosts_) start_root(std::move(listener.sockets), ticket.secret, root_);
    std::unique_ptr<Communicator> communicator = meet(ticket);
    await([&](const ShrinkVote& theirs) { return theirs.attempt == ballot_.attempt && theirs.ready != 0; });
    return communicator;
  }

  std::unique_ptr<Communicator> follow() {
    const ShrinkVote& leaders = ballot_of(leader());
    poll([&](Communicator& parent) {
      check(parent);
      return leaders.members == ballot_.members && leaders.attempt != 0 &&
             leaders.attempt != ballot_.agreed && leaders.attempt != ballot_.abandoned;
    });
    ballot_.attempt = leaders.attempt;
    std::unique_ptr<Communicator> communicator = meet(make_ticket(leaders.port));
    poll([&](Communicator& parent) { return is_agreed(parent); });
    return communicator;
  }

  // For a follower that is ready. Throws once no member can succeed any more.
  bool is_agreed(Communicator& parent) {
    const auto knows = [&](int member) {
      return !counted_out(member) && ballot_of(member).agreed == ballot_.attempt;
    };
    if (std::ranges::any_of(members_, knows)) return true;
    for (const int member : members_) {
      if (ballot_of(member).abandoned == ballot_.attempt) give_up(parent.table(), member);
    }
    if (!leader_gone_.outlasted(std::ranges::binary_search(gone_, leader()), kTimeToHear)) return false;
    count_losses(parent);
    const auto concurs = [&](int member) {
      return counted_out(member) || ballot_of(member).losses == ballot_.losses;
    };
    if (std::ranges::all_of(members_, concurs)) give_up(parent.table(), leader());
    return false;
  }

  BootstrapHandle make_ticket(std::uint16_t port) {
    return parent_.inspect([&](Communicator& parent) {
      BootstrapHandle ticket{parent.secret().derive(fmt::format("shrink {}", ballot_.attempt))};
      if (spans_hosts_) {
        ticket.root = parent.table().slot(leader()).info.endpoint;
        ticket.root->port = port;
      }
      return ticket;
    });
  }

  std::unique_ptr<Communicator> meet(const BootstrapHandle& ticket) {
    vote();
    // The new communicator's init needs the GPU, which the kernels of a failed parent may be holding.
    parent_.inspect([](Communicator& parent) { parent.watchdog().release_streams(); });
    Settings settings = settings_;
    add_interrupt(settings, [this] { look([&](Communicator& parent) { check(parent); }); });
    std::unique_ptr<Communicator> communicator;
    try {
      communicator =
          std::make_unique<Communicator>(ticket, std::ranges::find(members_, rank_) - members_.begin(),
                                         members_.size(), std::move(settings));
    } catch (const Error& error) {
      // That error counts ranks in the new way. If it is over a death, the parent will soon know the old
      // rank.
      Debounce unexplained;
      poll([&](Communicator& parent) {
        look_for_the_gone(parent.table());
        return error.code() != tuttiRemoteError || unexplained.outlasted(true, kTimeToHear);
      });
      throw;
    }
    // A call that is still at work may yet fail for want of a rank that was left out.
    parent_.inspect([](Communicator& parent) {
      if (!parent.at_work()) parent.watchdog().hold_streams_again();
    });
    ballot_.ready = 1;
    vote();
    return communicator;
  }

  void vote(Communicator& parent) const {
    parent.roll().vote(ballot_);
    parent.exchange_news();
  }
  void vote() const {
    parent_.inspect([&](Communicator& parent) { vote(parent); });
  }

  void count_losses(Communicator& parent) {
    counted_out_ = gone_;
    const std::uint64_t losses = digest_of_ranks(gone_);
    if (std::exchange(ballot_.losses, losses) != losses) vote(parent);
  }

  // Reads the board, and then runs `judge`. In this order, a departure comes with the rank's last words.
  template <typename Judge>
  std::invoke_result_t<Judge, Communicator&> look(const Judge& judge) {
    return parent_.inspect([&](Communicator& parent) {
      gone_.clear();
      for (int rank = 0; rank < parent.ranks(); ++rank) {
        if (parent.table().state(rank) >= RankState::left) gone_.push_back(rank);
        const RankStatus status = parent.table().status(rank);
        if (status.version > newest_[rank].version) newest_[rank] = status;
      }
      return judge(parent);
    });
  }

  template <typename Done>
  void poll(const Done& done) {
    WaitTimer timer;
    const auto judge = [&](Communicator& parent) {
      if (done(parent)) return true;
      timer.check(settings_, [&] { return waiting_for(parent.table()); });
      return false;
    };
    poll_until([&](Seconds) { return look(judge); });
  }

  // Until it holds of all members.
  template <typename Holds>
  void await(const Holds& holds) {
    poll([&](Communicator& parent) {
      check(parent);
      return std::ranges::all_of(members_, [&](int member) { return holds(ballot_of(member)); });
    });
  }

  // Throws if this shrink cannot succeed.
  void check(Communicator& parent) {
    const StatusTable& table = parent.table();
    hear_of_quarrels(table);
    look_for_the_gone(table);
    count_losses(parent);
    std::optional<int> dissenter;
    for (const int member : members_) {
      const ShrinkVote& theirs = ballot_of(member);
      // One that has not heard of the same losses, or is ending an earlier shrink, may merely be slow.
      if (theirs.members != 0 && theirs.members != ballot_.members && theirs.losses == ballot_.losses &&
          theirs.ready == 0)
        dissenter = member;
      if (ballot_.attempt == 0) continue;
      if (theirs.abandoned == ballot_.attempt || (rank_ == leader() && theirs.members != ballot_.members) ||
          (member == leader() && member != rank_ && theirs.attempt != ballot_.attempt))
        give_up(table, member);
    }
    if (!dissent_.outlasted(dissenter.has_value(), kTimeToAgree) || !dissenter) return;
    ++ballot_.quarrels;
    quarrel(fmt::format("rank {} and {}", rank_, table.who(*dissenter)));
  }

  // The count outlasts the shrink, so that members who come late fail too, and only once.
  void hear_of_quarrels(const StatusTable& table) {
    for (const int member : members_) {
      if (ballot_of(member).quarrels <= ballot_.quarrels) continue;
      ballot_.quarrels = ballot_of(member).quarrels;
      quarrel(fmt::format("{} and another", table.who(member)));
    }
  }

  [[noreturn]] void quarrel(const std::string& sides) const {
    fail(tuttiInvalidUsage,
         "shrink: {} exclude different ranks. Rank {} keeps {}. Every rank must pass the same list.", sides,
         rank_, list_ranks(members_));
  }

  void look_for_the_gone(const StatusTable& table) const {
    for (const int rank : gone_) {
      if (!std::ranges::binary_search(members_, rank)) continue;
      table.mark(rank, RankState::failed);
      fail(tuttiRemoteError,
           "shrink: {} has died or left. Exclude it too, as tuttiCommGetFailedRanks now says, and try again.",
           table.who(rank));
    }
  }

  // A death is the likelier cause.
  [[noreturn]] void give_up(const StatusTable& table, int member) const {
    look_for_the_gone(table);
    fail(tuttiRemoteError, "shrink: {} has given up. See its error, and try again.", table.who(member));
  }

  [[nodiscard]] std::string waiting_for(const StatusTable& table) const {
    std::vector<int> late = members_;
    std::erase_if(late, [&](int member) {
      const ShrinkVote& theirs = ballot_of(member);
      return counted_out(member) || (theirs.members == ballot_.members && theirs.ready >= ballot_.ready &&
                                     (!counted_out(leader()) || theirs.losses == ballot_.losses));
    });
    if (late.empty()) late = {leader()};
    return fmt::format("shrink: rank {} is waiting for {}", rank_, list_ranks(late, &table));
  }

  tuttiComm& parent_;
  const std::vector<int>& members_;
  const Settings settings_;
  int rank_ = 0;
  bool spans_hosts_ = false;
  ShrinkVote ballot_;
  std::stop_source root_;
  // Ranks of this host may tear a slot, or set it back, for a moment.
  std::vector<RankStatus> newest_;
  std::vector<int> gone_;         // at the last look
  std::vector<int> counted_out_;  // those behind the ballot's losses
  Debounce leader_gone_;
  Debounce dissent_;
};

void defer_shrink(tuttiComm_t comm, const int* excluded, int excluded_count, tuttiComm_t* newcomm,
                  const tuttiConfig_t* config, int flags) {
  required(newcomm, "newcomm");
  std::vector<int> members;
  const Settings settings = required(comm, "comm").inspect([&](Communicator& parent) {
    refuse_if_finalized(parent);
    for (int rank = 0; rank < parent.ranks(); ++rank) members.push_back(rank);
    if (flags != TUTTI_SHRINK_DEFAULT && flags != TUTTI_SHRINK_ABORT)
      fail(tuttiInvalidArgument, "shrinkFlags is {}, but must be TUTTI_SHRINK_DEFAULT or TUTTI_SHRINK_ABORT.",
           flags);
    if (in_range(excluded_count, "excludeRanksCount", 0) > 0) required(excluded, "excludeRanksList");
    for (const int rank : std::span(excluded, excluded_count)) {
      if (rank < 0 || rank >= parent.ranks() || rank == parent.rank()) {
        fail(tuttiInvalidArgument,
             "excludeRanksList has {}, but may have only ranks from 0 to {}, and not the caller's.", rank,
             parent.ranks() - 1);
      }
      std::erase(members, rank);
    }
    Settings inherited = configured(parent.settings(), config);
    if (flags == TUTTI_SHRINK_ABORT) parent.watchdog().revoke();
    return inherited;
  });
  *newcomm = nullptr;
  defer_create(newcomm, settings, comm,
               [=](Settings final_settings) { return shrink(*comm, members, std::move(final_settings)); });
}

}  // namespace

std::unique_ptr<Communicator> shrink(tuttiComm& parent, const std::vector<int>& members, Settings settings) {
  return Shrink(parent, members, std::move(settings)).run();
}

}  // namespace tutti::api

tuttiResult_t tuttiCommShrink(tuttiComm_t comm, int* excludeRanksList, int excludeRanksCount,
                              tuttiComm_t* newcomm, tuttiConfig_t* config, int shrinkFlags) {
  return tutti::api::as_group(__func__, [&] {
    tutti::api::defer_shrink(comm, excludeRanksList, excludeRanksCount, newcomm, config, shrinkFlags);
  });
}
