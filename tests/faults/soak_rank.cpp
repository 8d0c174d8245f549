#include <sys/eventfd.h>

#include <vector>

#include "tests/faults/fault_injector.hpp"
#include "tests/faults/holdings.hpp"
#include "tests/faults/soak.hpp"
#include "tests/faults/trial.hpp"

namespace tutti::faults {
namespace {

class SoakRank {
 public:
  SoakRank(const World& world, int rank, Counts& counts)
      : world_(world), rank_(rank), report_(world.reports->at(rank)), counts_(counts) {}

  void play(bool is_newcomer) {
    const Holdings before = Holdings::now();
    bool joined = false;
    {
      const std::jthread aborter(std::bind_front(&SoakRank::abort_at_signal, this));
      joined = join(is_newcomer);
      while (joined && !work() && !must_end()) shrink();
    }
    if (const std::string name = named_memory(); !name.empty()) fail(tuttiInternalError, "it holds {}", name);
    require(must_end() ? tuttiCommAbort(comm_) : tuttiCommDestroy(comm_));
    show(joined && !report_.ending ? Phase::done : Phase::gave_up);
    if (const std::string leaks = before.leaks(); !leaks.empty()) throw Error(tuttiInternalError, leaks);
  }

 private:
  // A link that was reset long ago may fail only at the very end.
  [[nodiscard]] bool must_end() const {
    return report_.ending || (world_.orders->finish && world_.orders->has_had_reset);
  }

  // The director blocks the signal before it starts a rank.
  void abort_at_signal(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [self = pthread_self()] { pthread_kill(self, SIGUSR1); });
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    int signal = 0;
    sigwait(&wanted, &signal);
    if (report_.ending) tuttiCommAbort(comm_);
  }

  void replace_comm(tuttiComm_t comm) { require(tuttiCommAbort(comm_.exchange(comm))); }

  void show(Phase phase) const {
    report_.phase = phase;
    eventfd_write(world_.wakeup.get(), 1);
  }

  bool join(bool is_newcomer) {
    for (int each = 0; each < world_.ranks; ++each) members_.push_back(each);
    const World::Orders& orders = *world_.orders;
    if (is_newcomer)
      members_.assign(orders.grown_members.begin(), orders.grown_members.begin() + orders.grown_size);
    setenv("TUTTI_HOSTID", world_.hosts.substr(rank_, 1).c_str(), 1);
    if (world_.rank_makes_id && rank_ == 0 && !is_newcomer) world_.id.make();
    static const SoakRank* self = nullptr;
    self = this;
    at_each_step([](int step) {
      if (step == 0 && self->report_.phase == Phase::starting) self->show(Phase::joining);
    });
    tuttiComm_t comm = nullptr;
    const tuttiResult_t result = is_newcomer ? tuttiCommGrow(nullptr, orders.grown_size, &orders.grow_id,
                                                             orders.grown_size - 1, &comm, nullptr)
                                             : tuttiCommInitRank(&comm, world_.ranks, world_.id.get(), rank_);
    at_each_step(nullptr);
    self = nullptr;
    comm_ = comm;
    if (result != tuttiSuccess) note_error(result, true);
    return result == tuttiSuccess;
  }

  [[nodiscard]] Mask mask_of_members() const {
    Mask mask = 0;
    for (const int member : members_) mask |= mask_of(member);
    return mask;
  }

  static Trial random_trial(Dice& dice, int ranks) {
    return {static_cast<Trial::Kind>(dice.below(Trial::kKinds)),
            static_cast<std::size_t>(dice.below(2 << dice.below(18))), dice.below(ranks),
            static_cast<unsigned>(dice.below(1 << 30))};
  }

  // Returns true when the director has said to finish, and false at an error.
  bool work() {
    Dice dice = dice_for(world_.seed, mask_of_members());
    while (!report_.ending) {
      show(Phase::calling);
      const bool splits = dice.percent(15);
      tuttiResult_t result = splits ? split(dice_for(world_.seed, dice.below(1 << 30)))
                                    : run(random_trial(dice, members_.size()), comm_);
      std::array orders{world_.orders->finish ? 1 : 0,
                        rank_ == members_.front() ? world_.orders->newcomer.load() : -1};
      if (result == tuttiSuccess)
        result = tuttiAllReduce(orders.data(), orders.data(), 2, tuttiInt, tuttiMax, comm_, nullptr);
      if (result != tuttiSuccess) return note_error(result, splits), false;
      report_.members = mask_of_members();
      ++report_.rounds;
      if (orders[0] != 0) return true;
      if (orders[1] >= 0 && !grow(orders[1])) return false;
      if (orders[1] >= 0) dice = dice_for(world_.seed, mask_of_members());
      if (members_.size() == 1) std::this_thread::sleep_for(5ms);
    }
    return false;
  }

  // Trial::run throws if the communicator has been aborted before it.
  tuttiResult_t run(const Trial& trial, tuttiComm_t comm) try {
    const tuttiResult_t result = trial.run(comm);
    if (result == tuttiSuccess) ++counts_.calls;
    return result;
  } catch (const Error& error) {
    if (!report_.ending || error.code() != tuttiInvalidArgument) throw;
    return error.code();
  }

  // A failure of the part alone leaves the whole usable.
  tuttiResult_t split(Dice dice) {
    show(Phase::splitting);
    std::array<int, kMostRanks> colors{};
    for (int& color : colors) color = dice.below(3) == 0 ? 1 : 0;
    tuttiComm_t part = nullptr;
    const tuttiResult_t result = tuttiCommSplit(comm_, colors.at(rank_), -rank_, &part, nullptr);
    if (result != tuttiSuccess) return result;
    ++counts_.splits;
    const auto size =
        std::ranges::count_if(members_, [&](int member) { return colors.at(member) == colors.at(rank_); });
    tuttiResult_t outcome = run(random_trial(dice, static_cast<int>(size)), part);
    if (outcome != tuttiSuccess) note_error(outcome, true);
    if ((outcome = tuttiCommDestroy(part)) != tuttiSuccess) note_error(outcome, true);
    return tuttiSuccess;
  }

  bool grow(int newcomer) {
    World::Orders& orders = *world_.orders;
    std::vector<int> grown = members_;
    grown.push_back(newcomer);
    const bool makes_id = rank_ == members_.front();
    if (makes_id) {
      require(tuttiCommGetUniqueId(comm_, &orders.grow_id));
      orders.grown_size = static_cast<int>(std::ranges::copy(grown, orders.grown_members.begin()).out -
                                           orders.grown_members.begin());
      orders.newcomer = -1;
    }
    show(Phase::growing);
    tuttiComm_t larger = nullptr;
    const tuttiResult_t result = tuttiCommGrow(comm_, static_cast<int>(grown.size()),
                                               makes_id ? &orders.grow_id : nullptr, -1, &larger, nullptr);
    if (result != tuttiSuccess) return note_error(result, true), false;
    replace_comm(larger);
    members_ = grown;
    ++counts_.grows;
    return true;
  }

  // The text must name a rank that has ended, or a link that was reset. While ranks are numbered anew, it is
  // enough that one has ended. The director checks that no living rank is called dead.
  void note_error(tuttiResult_t result, bool renumbered) {
    if (must_end()) return;
    Clock::time_point none;
    report_.first_error.compare_exchange_strong(none, Clock::now());
    const std::string text = tuttiGetLastError(nullptr);
    const auto says = [&](const std::string& words) { return text.find(words) != std::string::npos; };
    bool explained =
        world_.orders->has_had_reset && (says(" broke: ") || says("has not reached") || renumbered);
    for (int rank = 0; rank < world_.ranks; ++rank) {
      const RankReport& its = world_.reports->at(rank);
      // A living rank gives up an init in which another has ended.
      if (says(fmt::format("pid {}) died", its.pid.load())) && !(renumbered && says("died, gave up or")))
        report_.blamed |= mask_of(rank);
      const bool has_ended = its.ending || its.phase == Phase::gave_up;
      explained |=
          has_ended && (renumbered || says(fmt::format("pid {})", its.pid.load())) || says("init: "));
    }
    if (result != tuttiRemoteError || !explained) fail(result, "no fault explains this error: {}", text);
  }

  void shrink() {
    show(Phase::shrinking);
    for (; !must_end(); ++counts_.retries) {
      std::array<int, kMostRanks> failed{};
      int count = 0;
      tuttiResult_t result = tuttiCommGetFailedRanks(comm_, failed.data(), &count);
      for (int i = 0; i < count && !must_end(); ++i) report_.blamed |= mask_of(members_[failed.at(i)]);
      tuttiComm_t smaller = nullptr;
      if (result == tuttiSuccess)
        result = tuttiCommShrink(comm_, failed.data(), count, &smaller, nullptr,
                                 world_.seed % 2 == 0 ? TUTTI_SHRINK_ABORT : TUTTI_SHRINK_DEFAULT);
      if (result == tuttiRemoteError || (result != tuttiSuccess && must_end())) continue;
      require(result);
      replace_comm(smaller);
      while (count > 0) members_.erase(members_.begin() + failed.at(--count));
      ++counts_.shrinks;
      return;
    }
  }

  const World& world_;
  const int rank_;
  RankReport& report_;
  Counts& counts_;
  std::vector<int> members_;
  std::atomic<tuttiComm_t> comm_ = nullptr;
};

}  // namespace

void play_rank(const World& world, int rank, bool is_newcomer, Counts& counts) try {
  SoakRank(world, rank, counts).play(is_newcomer);
} catch (const Error& error) {
  fail(error.code(), "{}: rank {}: {}", world.title(), rank, error.what());
}

}  // namespace tutti::faults
