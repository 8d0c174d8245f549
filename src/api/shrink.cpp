#include "src/api/shrink.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <thread>

#include "src/api/making.hpp"
#include "src/bootstrap/hub.hpp"
#include "src/bootstrap/process.hpp"

namespace tutti::api {
namespace {

// Lists differ for a moment when some ranks have heard of a death and others have not.
constexpr Seconds kTimeToAgree{1.2};
constexpr Seconds kTimeToHear{0.4};

class Shrink {
 public:
  Shrink(tuttiComm& parent, const std::vector<int>& members, Settings settings)
      : parent_(parent), members_(members), settings_(std::move(settings)) {
    parent.inspect([&](Communicator& communicator) {
      rank_ = communicator.rank();
      ballot_ = communicator.monitor().roll().ballot();
      if (ballot_.members != 0)
        fail(tuttiInvalidUsage, "comm is being shrunk already. Shrink it once at a time.");
      const std::vector<int>& host_of = communicator.host_of();
      spans_hosts_ =
          std::ranges::any_of(members, [&](int member) { return host_of[member] != host_of[rank_]; });
    });
    ballot_.members = std::hash<std::string>()(fmt::format("{}", fmt::join(members, " "))) | 1;
  }

  std::unique_ptr<Communicator> run() {
    try {
      vote();
      std::unique_ptr<Communicator> communicator = rank_ == leader() ? lead() : follow();
      ballot_ = {.agreed = ballot_.attempt};
      vote();
      return communicator;
    } catch (const std::exception&) {
      ballot_ = {.agreed = ballot_.agreed,
                 .abandoned = ballot_.attempt != 0 ? ballot_.attempt : ballot_.abandoned};
      vote();
      if (ticket_) discard(*ticket_);
      throw;
    }
  }

 private:
  [[nodiscard]] int leader() const { return members_.front(); }

  std::unique_ptr<Communicator> lead() {
    await([&](const Ballot& theirs) { return theirs.members == ballot_.members; });
    Listener listener = spans_hosts_ ? listen_on_tcp(settings_.listening) : Listener{};
    ballot_.attempt = random_word() | 1;
    ballot_.port = listener.endpoint.port;
    make_ticket(ballot_.port);
    ticket_->hub_process = own_process();
    if (spans_hosts_) open_hub(std::move(listener.socket), ticket_->secret);
    std::unique_ptr<Communicator> communicator = meet();
    await([&](const Ballot& theirs) { return theirs.attempt == ballot_.attempt && theirs.ready != 0; });
    return communicator;
  }

  std::unique_ptr<Communicator> follow() {
    Ballot leaders;
    poll([&](const Board& board) {
      check(board);
      leaders = ballot_of(board, leader()).value_or(Ballot{});
      return leaders.members == ballot_.members && leaders.attempt != 0 &&
             leaders.attempt != ballot_.agreed && leaders.attempt != ballot_.abandoned;
    });
    ballot_.attempt = leaders.attempt;
    make_ticket(leaders.port);
    std::unique_ptr<Communicator> communicator = meet();
    Grace leader_gone;
    poll([&](const Board& board) {
      const std::optional<Ballot> verdict = ballot_of(board, leader());
      const auto knows = [&](int member) {
        return ballot_of(board, member).value_or(Ballot{}).agreed == ballot_.attempt;
      };
      if (std::ranges::any_of(members_, knows) || (verdict && verdict->agreed == ballot_.attempt))
        return true;
      const bool withdrawn = verdict && verdict->attempt != ballot_.attempt;
      if (leader_gone.outlasted(board.presence(leader()) >= Presence::left, kTimeToHear) || withdrawn) {
        look_for_the_gone(board);
        give_up(board, leader());
      }
      return false;
    });
    return communicator;
  }

  void make_ticket(std::uint16_t port) {
    parent_.inspect([&](Communicator& communicator) {
      ticket_ = Ticket{communicator.secret().derive(fmt::format("shrink {}", ballot_.attempt))};
      if (!spans_hosts_) return;
      ticket_->hub = communicator.board().seat(leader()).card.endpoint;
      ticket_->hub->port = port;
    });
  }

  std::unique_ptr<Communicator> meet() {
    vote();
    Settings settings = settings_;
    add_interrupt(settings,
                  [this] { parent_.inspect([&](Communicator& parent) { check(parent.board()); }); });
    std::unique_ptr<Communicator> communicator;
    try {
      communicator =
          std::make_unique<Communicator>(*ticket_, std::ranges::find(members_, rank_) - members_.begin(),
                                         members_.size(), std::move(settings));
    } catch (const Error& error) {
      // That error counts ranks in the new way. If it is over a death, the parent will soon know the old
      // rank.
      Grace unexplained;
      poll([&](const Board& board) {
        look_for_the_gone(board);
        return unexplained.outlasted(error.code() == tuttiRemoteError, kTimeToHear) ||
               error.code() != tuttiRemoteError;
      });
      throw;
    }
    ballot_.ready = 1;
    vote();
    return communicator;
  }

  void vote() {
    parent_.inspect([&](Communicator& communicator) {
      communicator.monitor().roll().vote(ballot_);
      communicator.exchange_news();
    });
  }

  static std::optional<Ballot> ballot_of(const Board& board, int rank) {
    const std::optional<Standing> standing = board.standing(rank);
    return standing ? std::optional(standing->ballot) : std::nullopt;
  }

  template <typename Done>
  void poll(const Done& done) {
    Patience patience;
    while (!parent_.inspect([&](Communicator& communicator) {
      if (done(communicator.board())) return true;
      patience.check(settings_, [&] { return waiting_for(communicator.board()); });
      return false;
    })) {
      std::this_thread::sleep_for(std::clamp(patience.waited() / 4, Seconds(200e-6), Seconds(0.05)));
    }
  }

  // Until it holds of all members.
  template <typename Holds>
  void await(const Holds& holds) {
    poll([&](const Board& board) {
      check(board);
      return std::ranges::all_of(
          members_, [&](int member) { return holds(ballot_of(board, member).value_or(Ballot{})); });
    });
  }

  // Throws if this shrink cannot succeed.
  void check(const Board& board) {
    look_for_the_gone(board);
    std::optional<int> dissenter;
    for (const int member : members_) {
      const std::optional<Ballot> theirs = ballot_of(board, member);
      if (!theirs) continue;
      if (theirs->members != 0 && theirs->members != ballot_.members) dissenter = member;
      if (ballot_.attempt == 0) continue;
      if (theirs->abandoned == ballot_.attempt || (rank_ == leader() && theirs->members != ballot_.members) ||
          (member == leader() && theirs->attempt != ballot_.attempt))
        give_up(board, member);
    }
    if (!dissent_.outlasted(dissenter.has_value(), kTimeToAgree)) return;
    std::this_thread::sleep_for(kTimeToHear);  // so that the other side finds the same
    fail(tuttiInvalidUsage,
         "shrink: rank {} and {} exclude different ranks. Every rank must pass the same list.", rank_,
         board.who(*dissenter));
  }

  void look_for_the_gone(const Board& board) const {
    for (const int member : members_) {
      if (board.presence(member) < Presence::left) continue;
      board.mark(member, Presence::failed);
      fail(tuttiRemoteError,
           "shrink: {} has died or left. Exclude it too, as tuttiCommGetFailedRanks now says, and try again.",
           board.who(member));
    }
  }

  [[noreturn]] static void give_up(const Board& board, int member) {
    fail(tuttiRemoteError, "shrink: {} has given up. See its error, and try again.", board.who(member));
  }

  [[nodiscard]] std::string waiting_for(const Board& board) const {
    const auto late = std::ranges::find_if(members_, [&](int member) {
      const Ballot theirs = ballot_of(board, member).value_or(Ballot{});
      return theirs.members != ballot_.members || theirs.ready < ballot_.ready;
    });
    return fmt::format("shrink: rank {} is waiting for {}", rank_,
                       board.who(late == members_.end() ? leader() : *late));
  }

  tuttiComm& parent_;
  const std::vector<int>& members_;
  const Settings settings_;
  int rank_ = 0;
  bool spans_hosts_ = false;
  Ballot ballot_;
  std::optional<Ticket> ticket_;
  Grace dissent_;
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
    if (excluded_count < 0)
      fail(tuttiInvalidArgument, "excludeRanksCount is {}, but must be at least 0.", excluded_count);
    if (excluded_count > 0) required(excluded, "excludeRanksList");
    for (const int rank : std::span(excluded, excluded_count)) {
      if (rank < 0 || rank >= parent.ranks() || rank == parent.rank()) {
        fail(tuttiInvalidArgument,
             "excludeRanksList has {}, but may have only ranks from 0 to {}, and not the caller's.", rank,
             parent.ranks() - 1);
      }
      std::erase(members, rank);
    }
    Settings inherited = configured(parent.settings(), config);
    if (flags == TUTTI_SHRINK_ABORT) parent.monitor().revoke();
    return inherited;
  });
  *newcomm = nullptr;
  defer_making(newcomm, settings, comm,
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
