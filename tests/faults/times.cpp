// Usage: fault_times [cut-off | steps]
// Prints how long faults take to reach the last rank, and what waiting costs. The cut-off needs root.
#include <deque>
#include <span>
#include <vector>

#include "tests/faults/child.hpp"
#include "tests/faults/fault_injector.hpp"
#include "tests/faults/two_hosts.hpp"

namespace tutti::faults {
namespace {

constexpr int kRanks = 4;

struct Record {
  std::atomic<Clock::time_point> fault;
  std::array<std::atomic<double>, kRanks> figures;
};
Record* record = nullptr;

struct Place {
  int rank;
  tuttiUniqueId id;

  tuttiResult_t try_to_join(tuttiComm_t& comm) const { return tuttiCommInitRank(&comm, kRanks, id, rank); }
  [[nodiscard]] tuttiComm_t join() const {
    tuttiComm_t comm = nullptr;
    require(try_to_join(comm));
    require(tuttiBarrier(comm));
    return comm;
  }
  // Rank 1 lets the others fall asleep first.
  void strike(Clock::duration delay = 130ms) const {
    if (rank != 1) return;
    std::this_thread::sleep_for(delay);
    record->fault = Clock::now();
  }
  void die() const {
    strike();
    if (rank == 1) raise(SIGKILL);
  }
};

double since_fault() { return Seconds(Clock::now() - record->fault.load()).count(); }

double until_error(tuttiResult_t result) {
  if (result == tuttiSuccess) fail(tuttiInternalError, "a call succeeded that should have failed");
  return since_fault();
}

// Percent of a core, over all the rank's threads, while rank 1 is 2 s late.
double cost_of_waiting(const Place& place, const std::function<tuttiResult_t()>& call) {
  const Clock::time_point start = Clock::now();
  const std::clock_t before = std::clock();
  place.strike(2s);
  require(call());
  return 100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC /
         Seconds(Clock::now() - start).count();
}

struct Scene {
  const char* title;
  int repeats;
  double (*body)(const Place&);
};

double death_in_a_call(const Place& place) {
  tuttiComm_t comm = place.join();
  place.die();
  return until_error(tuttiBarrier(comm));
}

double death_in_init(const Place& place) {
  if (place.rank == 1) {
    std::this_thread::sleep_for(130ms);
    at_each_step([](int) { record->fault = Clock::now(), raise(SIGKILL); });
  }
  tuttiComm_t comm = nullptr;
  return until_error(place.try_to_join(comm));
}

double death_and_shrink(const Place& place) {
  tuttiComm_t comm = place.join();
  place.die();
  until_error(tuttiBarrier(comm));
  int dead = 1;
  tuttiComm_t smaller = nullptr;
  require(tuttiCommShrink(comm, &dead, 1, &smaller, nullptr, TUTTI_SHRINK_ABORT));
  require(tuttiBarrier(smaller));
  const double seconds = since_fault();
  tuttiCommAbort(smaller);
  return seconds;
}

double other_count(const Place& place) {
  tuttiComm_t comm = place.join();
  std::vector<float> data(place.rank == 1 ? 1 : 1 << 20);
  place.strike();
  return until_error(
      tuttiAllReduce(data.data(), data.data(), data.size(), tuttiFloat, tuttiSum, comm, nullptr));
}

double other_root(const Place& place) {
  tuttiComm_t comm = place.join();
  int data = 0;
  place.strike();
  return until_error(tuttiBcast(&data, 1, tuttiInt, place.rank == 1 ? 0 : 1, comm, nullptr));
}

double circle_of_receives(const Place& place) {
  tuttiComm_t comm = place.join();
  int data = 0;
  place.strike();
  return until_error(tuttiRecv(&data, 1, tuttiInt, (place.rank + 1) % kRanks, comm, nullptr));
}

double abort_in_a_call(const Place& place) {
  tuttiComm_t comm = place.join();
  if (place.rank != 1) return std::this_thread::sleep_for(400ms), 0;
  const std::jthread waiter([&] { tuttiBarrier(comm); });
  place.strike();
  require(tuttiCommAbort(comm));
  return since_fault();
}

double waiting_in_a_call(const Place& place) {
  tuttiComm_t comm = place.join();
  const double percent = cost_of_waiting(place, [&] { return tuttiBarrier(comm); });
  tuttiCommAbort(comm);
  return percent;
}

double waiting_with_many_communicators(const Place& place) {
  std::array<tuttiComm_t, 16> comms{place.join()};
  for (tuttiComm_t& copy : std::span(comms).subspan(1))
    require(tuttiCommSplit(comms[0], 0, 0, &copy, nullptr));
  const double percent = cost_of_waiting(place, [&] { return tuttiBarrier(comms[0]); });
  for (tuttiComm_t comm : comms) tuttiCommAbort(comm);
  return percent;
}

double waiting_in_init(const Place& place) {
  tuttiComm_t comm = nullptr;
  const double percent = cost_of_waiting(place, [&] { return place.try_to_join(comm); });
  tuttiCommAbort(comm);
  return percent;
}

// One rank at a time computes for 1 ms, and then all meet. Whatever more CPU time they take is spent on
// waiting.
double steps_a_second(const Place& place) {
  constexpr int kSteps = 1000;
  tuttiComm_t comm = place.join();
  const Clock::time_point start = Clock::now();
  for (int step = 0; step < kSteps; ++step) {
    for (const std::clock_t begun = std::clock();
         step % kRanks == place.rank && std::clock() - begun < CLOCKS_PER_SEC / 1000;) {
    }
    require(tuttiBarrier(comm));
  }
  tuttiCommAbort(comm);
  return kSteps / Seconds(Clock::now() - start).count();
}

// The highest figure of any rank.
double run(const Scene& scene, bool apart) {
  const Shared<Record> shared;
  record = &*shared;
  Child stage([&] {
    const SharedId id;
    std::deque<Child> ranks;
    for (int rank = 0; rank < kRanks; ++rank) {
      ranks.emplace_back([&] {
        alarm(60);
        setenv("TUTTI_HOSTID", apart ? std::to_string(rank).c_str() : "0", 1);
        record->figures.at(rank) = scene.body({rank, id.get()});
        std::this_thread::sleep_for(100ms);  // its own end must not be the next fault
        return 0;
      });
    }
    id.make();
    return std::ranges::all_of(ranks, [](Child& rank) { return rank.wait() == 0 || rank.wait() == -SIGKILL; })
               ? 0
               : 1;
  });
  if (stage.wait() != 0) fail(tuttiInternalError, "a rank failed");
  return *std::max_element(record->figures.begin(), record->figures.end());
}

void print_table(const std::vector<Scene>& scenes) {
  fmt::print("{:48} {:>8} {:>8}\n", "The highest of 4 ranks", "shm", "tcp");
  for (const Scene& scene : scenes) {
    std::array<double, 2> worst{};
    for (int turn = 0; turn < 2 * scene.repeats; ++turn)
      worst.at(turn % 2) = std::max(worst.at(turn % 2), run(scene, turn % 2 == 1));
    fmt::print("{:48} {:8.3f} {:8.3f}\n", scene.title, worst[0], worst[1]);
  }
}

void time_a_cut_off() {
  const TwoHosts hosts;
  tuttiUniqueId id{};
  hosts.a.inside([&] { require(tuttiGetUniqueId(&id)); });
  std::array<std::future<tuttiComm_t>, kRanks> joining;
  for (int rank = 0; rank < kRanks; ++rank)
    joining.at(rank) = std::async(std::launch::async, [&, rank] {
      return (rank < 2 ? hosts.a : hosts.b).enter(), Place{rank, id}.join();
    });
  std::vector<tuttiComm_t> comms;
  comms.reserve(kRanks);
  for (auto& each : joining) comms.push_back(each.get());
  const Clock::time_point start = Clock::now();
  hosts.cut();
  for (tuttiComm_t comm : comms) {
    tuttiResult_t state = tuttiSuccess;
    if (!eventually([&] { return require(tuttiCommGetAsyncError(comm, &state)), state != tuttiSuccess; }))
      fail(tuttiInternalError, "a rank never noticed");
  }
  fmt::print("{:.1f} s until the last of 4 ranks had: {}\n", Seconds(Clock::now() - start).count(),
             tuttiGetLastError(nullptr));
}

}  // namespace
}  // namespace tutti::faults

int main(int argc, char** argv) try {
  using namespace tutti::faults;
  const std::string_view mode = argc == 2 ? argv[1] : "";
  setenv("TUTTI_SOCKET_IFNAME", mode == "cut-off" ? "eth0" : "lo", 1);
  if (mode == "cut-off") {
    time_a_cut_off();
  } else if (mode == "steps") {
    print_table({{"Steps a second, of 1 ms of work each", 1, steps_a_second}});
  } else if (argc == 1) {
    print_table({{"Kill during a call, to the error (s)", 3, death_in_a_call},
                 {"Kill during init, to the error (s)", 3, death_in_init},
                 {"Kill, to the first call after a shrink (s)", 3, death_and_shrink},
                 {"Different counts, to the error (s)", 3, other_count},
                 {"Different roots, so that all wait (s)", 3, other_root},
                 {"A circle of receives (s)", 3, circle_of_receives},
                 {"Abort of a waiting call (s)", 3, abort_in_a_call},
                 {"Waiting 2 s in a call (% of a core)", 1, waiting_in_a_call},
                 {"The same with 16 communicators (% of a core)", 1, waiting_with_many_communicators},
                 {"Waiting 2 s in init (% of a core)", 1, waiting_in_init}});
  } else {
    tutti::fail(tuttiInvalidArgument, "usage: fault_times [cut-off | steps]");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "fault_times: %s\n", error.what());
  return 2;
}
