// Runs the control plane's real protocols for a whole job in one thread, on a fake clock and a fake network.
// A seed decides the order of all steps, so a failure can be repeated.
#pragma once

#include <gmock/gmock.h>

#include "src/health/gossip.hpp"
#include "src/health/wait_judge.hpp"
#include "tests/dice.hpp"
#include "tests/protocols/fake_network.hpp"

namespace tutti::simulated {

inline constexpr Seconds kNetTimeout{3};
// A wait that outlasts this, on the fake clock, counts as a hang.
inline constexpr Seconds kPatience{60};

struct Process {
  struct Killed {};

  // Each turn, send and change of status is a step. Throws Killed if the process is to die before this one.
  void count_step();

  int host = 0;
  int pace = 100;  // the percentage of its turns that it takes
  bool dead = false;
  bool stopped = false;
  std::optional<int> steps_to_live{};
  std::function<void()> program = [] {};  // a turn of the program's own thread
};

// A process's part in one communicator. It does what Watchdog does.
class Rank {
 public:
  Rank(Process& its_process, const StatusTable& its_table, int rank, const Time& now);
  ~Rank() { release_liveness_mutex(); }

  // Takes a turn of the control thread.
  void step();
  // Starts to destroy the communicator.
  void leave();
  void die();
  [[nodiscard]] bool is_running() const { return gossip.has_value(); }
  [[nodiscard]] bool is_ready() const { return gossip && gossip->is_ready(); }
  // Returns the text of the communicator's failure, which is empty if it has none.
  [[nodiscard]] std::string failure() const;

  Process& process;
  const StatusTable& table;
  const Settings settings{};
  OwnStatus own;
  FakeMessenger messenger;
  WaitJudge judge{own, settings};
  std::optional<Gossip> gossip;

 private:
  void release_liveness_mutex();

  const Time& now_;
  bool holds_liveness_mutex_ = false;
};

// A communicator, with a status table for each host. At first each table has only its own host's ranks.
struct Cluster {
  Cluster(const std::vector<Process*>& processes, const Time& now);

  // Does at once what the bootstrap does.
  void admit_all();
  [[nodiscard]] PeerInfoMessage info_of(int rank) const;
  [[nodiscard]] int size() const { return static_cast<int>(ranks.size()); }
  Rank& operator[](int rank) { return ranks[rank]; }

  std::map<int, StatusTable> tables;  // by host
  std::deque<Rank> ranks;
};

class Simulation {
 public:
  explicit Simulation(std::uint64_t its_seed);

  Process& add_process(int host);
  Cluster& add_cluster(const std::vector<Process*>& members);
  // Makes a communicator of that many new processes, which are spread at random over at least `least_hosts`.
  Cluster& scatter(int ranks, int least_hosts = 1);
  // The same, but its init has ended.
  Cluster& start(int ranks, int least_hosts = 1);

  // In a round, each thread and each direction of each connection may get one turn, in any order.
  void run_round();
  void run_for(Seconds time);
  // Returns false if the limit comes first.
  bool run_until(const std::function<bool()>& done, Seconds limit = kPatience);

  const std::uint64_t seed;
  Dice dice{seed};
  Time now{Seconds(1000)};
  Seconds round{0.02};
  int resets_percent = 0;  // the chance that a connection is reset in its turn
  std::set<int> cut_off;   // these hosts reach only each other
  std::deque<Process> processes;

 private:
  void take_turn(Process& process, const std::function<void()>& turn);
  void carry(Rank& from, Rank& to);

  std::deque<Cluster> clusters_;
};

// Runs the test with that many seeds, from that of --gtest_random_seed, and stops at the first that fails.
void for_seeds(int seeds, const std::function<void(Simulation&)>& test);

// True if that holds for every rank that has neither died nor left.
bool all_running(Cluster& cluster, const std::function<bool(Rank&)>& holds);
std::vector<int> ranks_below(int ranks);

}  // namespace tutti::simulated
