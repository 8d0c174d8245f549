#include <sys/eventfd.h>

#include <vector>

#include "tests/faults/fault_injector.hpp"
#include "tests/faults/holdings.hpp"
#include "tests/faults/soak.hpp"
#include "tests/faults/trial.hpp"

namespace tutti::faults {
namespace {

class Player {
 public:
  Player(const World& world, int rank, Tally& tally)
      : world_(world), rank_(rank), pulse_(world.pulses->at(rank)), tally_(tally) {
    for (int each = 0; each < world.ranks; ++each) members_.push_back(each);
  }

  void play() {
    const Holdings before = Holdings::now();
    const bool joined = join();
    while (joined && !work()) shrink();
    if (const std::string name = named_memory(); !name.empty()) fail(tuttiInternalError, "it holds {}", name);
    require(tuttiCommDestroy(comm_));
    show(joined ? Phase::done : Phase::gave_up);
    if (const std::string leaks = before.leaks(); !leaks.empty()) throw Error(tuttiInternalError, leaks);
  }

 private:
  void show(Phase phase) const {
    pulse_.phase = phase;
    eventfd_write(world_.bell.get(), 1);
  }

  bool join() {
    setenv("TUTTI_HOSTID", world_.hosts.substr(rank_, 1).c_str(), 1);
    if (world_.rank_makes_id && rank_ == 0) world_.id.make();
    static const Player* self = this;
    at_each_step([](int step) {
      if (step == 0 && self->pulse_.phase == Phase::starting) self->show(Phase::joining);
    });
    const tuttiResult_t result = tuttiCommInitRank(&comm_, world_.ranks, world_.id.get(), rank_);
    at_each_step(nullptr);
    if (result != tuttiSuccess) note_error(result);
    return result == tuttiSuccess;
  }

  // True when the director has called it a day, and false at an error.
  bool work() {
    show(Phase::calling);
    Mask members = 0;
    for (const int member : members_) members |= mask_of(member);
    Dice dice = dice_for(world_.seed, members);
    for (int finish = 0; finish == 0;) {
      const Trial trial{static_cast<Trial::Kind>(dice.below(Trial::kKinds)),
                        static_cast<std::size_t>(dice.below(2 << dice.below(18))),
                        dice.below(members_.size()), static_cast<unsigned>(dice.below(1 << 30))};
      tuttiResult_t result = trial.run(comm_);
      finish = *world_.finish ? 1 : 0;
      if (result == tuttiSuccess) {
        ++tally_.calls;
        result = tuttiAllReduce(&finish, &finish, 1, tuttiInt, tuttiMax, comm_, nullptr);
      }
      if (result != tuttiSuccess) return note_error(result), false;
      pulse_.members = members;
      show(Phase::calling);
      if (members_.size() == 1) std::this_thread::sleep_for(5ms);
    }
    return true;
  }

  // The text must name a rank that died, which the director checks at the end.
  void note_error(tuttiResult_t result) {
    Clock::time_point none;
    pulse_.first_error.compare_exchange_strong(none, Clock::now());
    const std::string text = tuttiGetLastError(nullptr);
    const auto says = [&](const std::string& words) { return text.find(words) != std::string::npos; };
    Mask blamed = 0;
    for (int rank = 0; rank < world_.ranks; ++rank) {
      if (says(fmt::format("pid {}) died", world_.pulses->at(rank).pid.load())) ||
          (members_.size() == world_.hosts.size() && says(fmt::format("init: rank {} died", rank))))
        blamed |= mask_of(rank);
    }
    // A rank that comes after that death cannot know whose process it was.
    if (world_.rank_makes_id && !comm_ && says("cannot reach the process that made the id"))
      blamed |= mask_of(0);
    if (result != tuttiRemoteError || blamed == 0) fail(result, "this error names no dead rank: {}", text);
    pulse_.blamed |= blamed;
  }

  void shrink() {
    show(Phase::shrinking);
    for (;; ++tally_.retries) {
      std::array<int, kMostRanks> failed{};
      int count = 0;
      require(tuttiCommGetFailedRanks(comm_, failed.data(), &count));
      for (int i = 0; i < count; ++i) pulse_.blamed |= mask_of(members_[failed.at(i)]);
      tuttiComm_t smaller = nullptr;
      const tuttiResult_t result =
          tuttiCommShrink(comm_, failed.data(), count, &smaller, nullptr,
                          world_.seed % 2 == 0 ? TUTTI_SHRINK_ABORT : TUTTI_SHRINK_DEFAULT);
      if (result == tuttiRemoteError) continue;
      require(result);
      require(tuttiCommAbort(std::exchange(comm_, smaller)));
      while (count > 0) members_.erase(members_.begin() + failed.at(--count));
      ++tally_.shrinks;
      return;
    }
  }

  const World& world_;
  const int rank_;
  Pulse& pulse_;
  Tally& tally_;
  std::vector<int> members_;
  tuttiComm_t comm_ = nullptr;
};

}  // namespace

void play_rank(const World& world, int rank, Tally& tally) try {
  Player(world, rank, tally).play();
} catch (const Error& error) {
  fail(error.code(), "{}: rank {}: {}", world.title(), rank, error.what());
}

}  // namespace tutti::faults
