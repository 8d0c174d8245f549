#include <poll.h>
#include <sys/eventfd.h>

#include <bit>
#include <deque>

#include "tests/faults/soak.hpp"

namespace tutti::faults {
namespace {

constexpr std::chrono::seconds kHang{90};

class Director {
 public:
  Director(const World& world, int faults_in_all, Tally& tally)
      : world_(world), faults_in_all_(faults_in_all), tally_(tally), dice_(dice_for(world.seed, 0)) {
    for (int rank = 0; rank < world.ranks; ++rank) {
      ranks_.emplace_back([&] { return play_rank(world, rank, tally), 0; });
      pulse(rank).pid = ranks_.back().pid();
    }
    if (!world.rank_makes_id) world.id.make();
  }

  void run() {
    if (dice_.percent(30)) ambush(Phase::joining);
    settle();
    while (std::popcount(living()) > 1 && tally_.tickets < faults_in_all_) {
      nap();
      dice_.percent(60) ? kill(anyone()) : stop(anyone());
      if (dice_.percent(50) && !settled()) ambush(Phase::shrinking);
      settle();
    }
    *world_.finish = true;
    await("the ranks to exit",
          [&] { return std::ranges::all_of(ranks_, [](Child& rank) { return rank.end().has_value(); }); });
  }

 private:
  [[nodiscard]] Pulse& pulse(int rank) const { return world_.pulses->at(rank); }
  template <typename Holds>
  [[nodiscard]] Mask those(const Holds& holds) const {
    Mask mask = 0;
    for (int rank = 0; rank < world_.ranks; ++rank) mask |= holds(rank) ? mask_of(rank) : 0;
    return mask;
  }
  // A death during init may fail some ranks' init, and the others' first call.
  [[nodiscard]] Mask living() const {
    return ~killed_ & those([&](int rank) { return pulse(rank).phase != Phase::gave_up; });
  }
  [[nodiscard]] bool settled() const {
    const Mask alive = living();
    return (alive & ~those([&](int rank) { return pulse(rank).members == alive; })) == 0;
  }
  int anyone() {
    while (true) {
      if (const int rank = dice_.below(world_.ranks); (killed_ & mask_of(rank)) == 0) return rank;
    }
  }
  void nap() { std::this_thread::sleep_for(std::chrono::microseconds(dice_.below(1 << dice_.below(13)))); }
  bool may_strike() { return std::popcount(living()) > 1 && tally_.tickets++ < faults_in_all_; }

  void ambush(Phase phase) {
    const int rank = anyone();
    await("a rank to move on", [&] { return pulse(rank).phase >= phase || settled(); });
    nap();
    dice_.percent(65) ? kill(rank) : stop(rank);
  }

  void kill(int rank) {
    if (!may_strike()) return;
    ++tally_.kills.at(static_cast<int>(pulse(rank).phase.load()));
    if (killed_at_ == Clock::time_point()) {
      for (Pulse& each : *world_.pulses) each.first_error = Clock::time_point();
      killed_at_ = Clock::now();
    }
    killed_ |= mask_of(rank);
    ranks_[rank].signal(SIGKILL);
  }

  // Now and then for longer than any of the library's periods of grace.
  void stop(int rank) {
    if (!may_strike()) return;
    ++tally_.stops;
    stopped_ |= mask_of(rank);
    ranks_[rank].signal(SIGSTOP);
    if (const int other = anyone(); dice_.percent(25) && pulse(other).phase != Phase::starting) kill(other);
    std::this_thread::sleep_for(std::chrono::milliseconds(dice_.below(dice_.percent(15) ? 2500 : 200)));
    ranks_[rank].signal(SIGCONT);
  }

  // A split outcome of a shrink shows here: the ranks on one side leave the others out, or wait for them.
  void settle() {
    await("the living ranks to work together", [&] { return settled(); });
    const Mask wronged = living() & those([&](int rank) {
                           return std::ranges::any_of(*world_.pulses, [&](const Pulse& each) {
                             return (each.blamed & mask_of(rank)) != 0;
                           });
                         });
    if (wronged != 0) complain(fmt::format("living rank {} was taken for dead", std::countr_zero(wronged)));
    std::atomic<double>& slowest = tally_.slowest_error.at(stopped_ == 0 ? 0 : 1);
    for (int rank = 0; rank < world_.ranks && killed_at_ != Clock::time_point(); ++rank) {
      if ((stopped_ & mask_of(rank)) != 0) continue;
      const double delay = Seconds(pulse(rank).first_error.load() - killed_at_).count();
      for (double worst = slowest; worst < delay && !slowest.compare_exchange_weak(worst, delay);) {
      }
    }
    killed_at_ = {};
    stopped_ = 0;
  }

  template <typename Holds>
  void await(const char* what, const Holds& holds) {
    const Clock::time_point start = Clock::now();
    while (true) {
      const bool done = holds();
      for (int rank = 0; rank < world_.ranks; ++rank) {
        const int end = ranks_[rank].end().value_or(0);
        if (end != 0 && (end != -SIGKILL || (killed_ & mask_of(rank)) == 0))
          complain(fmt::format("rank {} ended with {}", rank, end));
      }
      if (done) return;
      if (Clock::now() - start > kHang)
        complain(fmt::format("hang: waited {} s for {}", kHang.count(), what));
      pollfd bell{world_.bell.get(), POLLIN, 0};
      eventfd_t rings = 0;
      if (poll(&bell, 1, 20) > 0) eventfd_read(bell.fd, &rings);
    }
  }

  [[noreturn]] void complain(const std::string& trouble) const {
    constexpr std::array kPhases{"starting", "joining", "calling", "shrinking", "gave up", "done"};
    std::string text = fmt::format("{}: {}", world_.title(), trouble);
    for (int rank = 0; rank < world_.ranks; ++rank) {
      const Pulse& each = pulse(rank);
      text += fmt::format("\n  rank {}, pid {}: {}{}, members {:08b}, blames {:08b}", rank, each.pid.load(),
                          (killed_ & mask_of(rank)) != 0 ? "killed while " : "",
                          kPhases.at(static_cast<int>(each.phase.load())), each.members.load(),
                          each.blamed.load());
    }
    throw Error(tuttiInternalError, text);
  }

  const World& world_;
  const int faults_in_all_;
  Tally& tally_;
  Dice dice_;
  std::deque<Child> ranks_;
  Mask killed_ = 0;
  // Since the ranks last settled.
  Clock::time_point killed_at_;
  Mask stopped_ = 0;
};

}  // namespace

void direct(const World& world, int faults_in_all, Tally& tally) {
  Director(world, faults_in_all, tally).run();
}

}  // namespace tutti::faults
