#include <poll.h>
#include <sys/eventfd.h>

#include <bit>
#include <fstream>
#include <sstream>
#include <vector>

#include "tests/faults/soak.hpp"

namespace tutti::faults {
namespace {

constexpr std::chrono::seconds kHang{90};
constexpr int kMostRounds = 12;

class Director {
 public:
  Director(const World& world, int faults_in_all, Counts& counts)
      : world_(world), faults_in_all_(faults_in_all), counts_(counts), dice_(dice_for(world.seed, 0)) {
    sigset_t abort_signal;
    sigemptyset(&abort_signal);
    sigaddset(&abort_signal, SIGUSR1);
    sigprocmask(SIG_BLOCK, &abort_signal, nullptr);
    for (int rank = 0; rank < world.ranks; ++rank) start(rank, false);
    if (!world.rank_makes_id) world.id.make();
  }

  void run() {
    if (dice_.percent(30)) strike_during(Phase::joining);
    settle();
    for (int round = 0; round < kMostRounds && std::popcount(living()) > 1 && counts_.faults < faults_in_all_;
         ++round) {
      pause_briefly();
      strike(anyone());
      if (dice_.percent(50) && !settled()) strike_during(Phase::shrinking);
      settle();
      if (std::popcount(living()) < world_.ranks && dice_.percent(40)) replace_a_rank();
    }
    world_.orders->finish = true;
    await("the ranks to exit", [&] { return those([&](int rank) { return !process(rank).end(); }) == 0; });
  }

 private:
  void start(int rank, bool is_newcomer) {
    ranks_.at(rank) =
        std::make_unique<Child>([&] { return play_rank(world_, rank, is_newcomer, counts_), 0; });
    report(rank).pid = process(rank).pid();
  }
  [[nodiscard]] Child& process(int rank) const { return *ranks_.at(rank); }
  [[nodiscard]] RankReport& report(int rank) const { return world_.reports->at(rank); }
  template <typename Holds>
  [[nodiscard]] Mask those(const Holds& holds) const {
    Mask mask = 0;
    for (int rank = 0; rank < world_.ranks; ++rank) mask |= holds(rank) ? mask_of(rank) : 0;
    return mask;
  }
  // A death during init may fail some ranks' init, and the others' first call.
  [[nodiscard]] Mask living() const {
    return those([&](int rank) { return !report(rank).ending && report(rank).phase != Phase::gave_up; });
  }
  [[nodiscard]] bool settled() const {
    const Mask alive = living();
    return (alive & ~those([&](int rank) { return report(rank).members == alive; })) == 0;
  }
  int anyone() {
    while (true) {
      if (const int rank = dice_.below(world_.ranks); !report(rank).ending) return rank;
    }
  }
  void pause_briefly() {
    std::this_thread::sleep_for(std::chrono::microseconds(dice_.below(1 << dice_.below(13))));
  }
  bool may_strike() { return std::popcount(living()) > 1 && counts_.faults++ < faults_in_all_; }

  void strike_during(Phase phase) {
    const int rank = anyone();
    await("a rank to move on", [&] { return report(rank).phase >= phase || settled(); });
    pause_briefly();
    strike(rank);
  }

  void strike(int rank) {
    const int choice = dice_.below(world_.has_own_network ? 100 : 70);
    if (choice < 35) return kill(rank);
    if (choice < 57) return stop(rank);
    if (choice < 70) return abort(rank);
    choice < 82 ? outage() : reset();
  }

  // The newcomer takes the number, and the host, of a rank that has ended.
  void replace_a_rank() {
    const int rank = std::countr_one(living());
    await("a rank to exit", [&] { return process(rank).end().has_value(); });
    world_.orders->newcomer = rank;
    await("the id of a grow", [&] { return world_.orders->newcomer < 0; });
    killed_ &= ~mask_of(rank);
    for (RankReport& each : *world_.reports) each.blamed &= ~mask_of(rank);
    report(rank).members = 0;
    report(rank).phase = Phase::starting;
    report(rank).ending = false;
    start(rank, true);
    await("a newcomer to make contact", [&] { return report(rank).phase != Phase::starting; });
    if (dice_.percent(50)) strike(anyone());
    settle();
  }

  // A blocking init cannot be aborted, so a rank that is still in one is stopped instead.
  void abort(int rank) {
    if (report(rank).phase < Phase::calling) return stop(rank);
    if (!may_strike()) return;
    ++counts_.aborts;
    report(rank).ending = true;
    disturbed_ = true;
    process(rank).signal(SIGUSR1);
  }

  // Now and then it lasts long enough for new connections to be tried.
  void outage() {
    if (!may_strike()) return;
    ++counts_.outages;
    disturbed_ = true;
    run_command("nft add rule inet outage in drop");
    if (const int rank = anyone(); dice_.percent(25) && report(rank).phase != Phase::starting) kill(rank);
    std::this_thread::sleep_for(std::chrono::milliseconds(dice_.below(dice_.percent(10) ? 6000 : 300)));
    run_command("nft flush chain inet outage in");
  }

  void reset() {
    std::vector<std::string> filters;
    std::ifstream table("/proc/self/net/tcp");
    for (std::string line; std::getline(table, line);) {
      std::string number, local, remote, state;  // NOLINT(readability-isolate-declaration): they are columns
      std::istringstream(line) >> number >> local >> remote >> state;
      const auto port = [](const std::string& address) { return std::stoi(address.substr(9), nullptr, 16); };
      if (state == "01")
        filters.push_back(fmt::format("sport = :{} and dport = :{}", port(local), port(remote)));
    }
    if (filters.empty() || !may_strike()) return;
    ++counts_.resets;
    disturbed_ = true;
    world_.orders->has_had_reset = true;
    run_command(fmt::format("ss -Kt '{}' >/dev/null 2>&1", filters[dice_.below(filters.size())]));
  }

  void kill(int rank) {
    if (!may_strike()) return;
    ++counts_.kills.at(static_cast<int>(report(rank).phase.load()));
    if (killed_at_ == Clock::time_point()) {
      for (RankReport& each : *world_.reports) each.first_error = Clock::time_point();
      killed_at_ = Clock::now();
    }
    killed_ |= mask_of(rank);
    report(rank).ending = true;
    process(rank).signal(SIGKILL);
  }

  // Now and then a stop outlasts every short wait in the table of timeouts.
  void stop(int rank) {
    if (!may_strike()) return;
    ++counts_.stops;
    stopped_ |= mask_of(rank);
    process(rank).signal(SIGSTOP);
    if (const int other = anyone(); dice_.percent(25) && report(other).phase != Phase::starting) kill(other);
    std::this_thread::sleep_for(std::chrono::milliseconds(dice_.below(dice_.percent(15) ? 2500 : 200)));
    process(rank).signal(SIGCONT);
  }

  // A split outcome of a shrink shows here: the ranks on one side leave the others out, or wait for them.
  void settle() {
    // A round that ends now may have begun before the fault, so each rank must end two.
    std::array<int, kMostRanks> before{};
    for (int rank = 0; rank < world_.ranks; ++rank) before.at(rank) = report(rank).rounds;
    await("the living ranks to work together", [&] {
      return settled() &&
             (living() & those([&](int rank) { return report(rank).rounds < before.at(rank) + 2; })) == 0;
    });
    const Mask wronged = living() & those([&](int rank) {
                           return std::ranges::any_of(*world_.reports, [&](const RankReport& each) {
                             return (each.blamed & mask_of(rank)) != 0;
                           });
                         });
    if (wronged != 0) complain(fmt::format("living rank {} was taken for dead", std::countr_zero(wronged)));
    std::atomic<double>& slowest = counts_.slowest_error.at(stopped_ == 0 ? 0 : 1);
    for (int rank = 0; rank < world_.ranks && killed_at_ != Clock::time_point() && !disturbed_; ++rank) {
      if ((stopped_ & mask_of(rank)) != 0) continue;
      const double delay = Seconds(report(rank).first_error.load() - killed_at_).count();
      for (double worst = slowest; worst < delay && !slowest.compare_exchange_weak(worst, delay);) {
      }
    }
    killed_at_ = {};
    stopped_ = 0;
    disturbed_ = false;
  }

  template <typename Holds>
  void await(const char* what, const Holds& holds) {
    const Clock::time_point start = Clock::now();
    while (true) {
      const bool done = holds();
      for (int rank = 0; rank < world_.ranks; ++rank) {
        const int end = process(rank).end().value_or(0);
        if (end != 0 && (end != -SIGKILL || (killed_ & mask_of(rank)) == 0))
          complain(fmt::format("rank {} ended with {}", rank, end));
      }
      if (done) return;
      if (Clock::now() - start > kHang)
        complain(fmt::format("hang: waited {} s for {}", kHang.count(), what));
      pollfd wakeup{world_.wakeup.get(), POLLIN, 0};
      eventfd_t rings = 0;
      if (poll(&wakeup, 1, 20) > 0) eventfd_read(wakeup.fd, &rings);
    }
  }

  [[noreturn]] void complain(const std::string& trouble) const {
    constexpr std::array kPhases{"starting", "joining",   "calling", "splitting",
                                 "growing",  "shrinking", "gave up", "done"};
    std::string text = fmt::format("{}: {}", world_.title(), trouble);
    for (int rank = 0; rank < world_.ranks; ++rank) {
      const RankReport& each = report(rank);
      text += fmt::format("\n  rank {}, pid {}: {}{}, members {:08b}, blames {:08b}", rank, each.pid.load(),
                          each.ending ? "ended while " : "", kPhases.at(static_cast<int>(each.phase.load())),
                          each.members.load(), each.blamed.load());
    }
    throw Error(tuttiInternalError, text);
  }

  const World& world_;
  const int faults_in_all_;
  Counts& counts_;
  Dice dice_;
  std::array<std::unique_ptr<Child>, kMostRanks> ranks_;
  Mask killed_ = 0;
  // These count from when the ranks last settled.
  Clock::time_point killed_at_;
  Mask stopped_ = 0;
  bool disturbed_ = false;  // by another fault, which may hide or delay the error
};

}  // namespace

void direct(const World& world, int faults_in_all, Counts& counts) {
  Director(world, faults_in_all, counts).run();
}

}  // namespace tutti::faults
