#include "tests/protocols/simulation.hpp"

#include <sodium.h>

#include <numeric>

#include "src/health/diagnosis.hpp"

namespace tutti::simulated {
namespace {

// The library draws the ids of waits from libsodium, so that must follow the seed too.
void seed_libsodium(std::uint64_t seed) {
  static Dice dice(0);
  static randombytes_implementation seeded{.implementation_name = [] { return "seeded"; },
                                           .random = [] { return static_cast<std::uint32_t>(dice.bits()); },
                                           .stir = nullptr,
                                           .uniform = nullptr,
                                           .buf =
                                               [](void* bytes, std::size_t size) {
                                                 std::generate_n(static_cast<unsigned char*>(bytes), size,
                                                                 [] { return dice.bits(); });
                                               },
                                           .close = nullptr};
  randombytes_set_implementation(&seeded);
  random_word();  // the first draw in a process also starts libsodium, which draws for itself
  dice = Dice(seed);
}

}  // namespace

void Process::count_step() {
  if (steps_to_live && (*steps_to_live)-- == 0) throw Killed();
}

Rank::Rank(Process& its_process, const StatusTable& its_table, int rank, const Time& now)
    : process(its_process),
      table(its_table),
      own(table, rank, [this] { process.count_step(); }),
      messenger(rank, now),
      gossip(std::in_place, own, messenger, kNetTimeout),
      now_(now),
      holds_liveness_mutex_(pthread_mutex_trylock(&table.slot(rank).liveness_mutex) == 0) {
  messenger.before_send = [this] { process.count_step(); };
  table.mark(rank, RankState::present);
  if (process.dead) die();
}

void Rank::step() {
  if (!gossip) return;
  for (int peer = 0; peer < table.ranks(); ++peer) {
    if (table.has_died_here(peer)) report_death(table, peer);
  }
  judge.answer_query(now_, [] { return true; });
  if (const std::optional<int> suspect = judge.take_suspect()) gossip->watch(*suspect);
  gossip->step(now_);
  if (table.state(own.rank()) < RankState::left) return;
  gossip->leave();
  if (!gossip->awaiting_goodbye().empty()) return;
  gossip.reset();
  messenger.destroy();
}

void Rank::leave() { table.mark(own.rank(), RankState::left); }

void Rank::die() {
  gossip.reset();
  messenger.kill();
  release_liveness_mutex();
}

std::string Rank::failure() const {
  const std::optional<Error> error = table.failure();
  return error ? error->what() : "";
}

void Rank::release_liveness_mutex() {
  if (std::exchange(holds_liveness_mutex_, false))
    pthread_mutex_unlock(&table.slot(own.rank()).liveness_mutex);
}

Cluster::Cluster(const std::vector<Process*>& processes, const Time& now) {
  const int nranks = static_cast<int>(processes.size());
  for (int rank = 0; rank < nranks; ++rank) {
    const int host = processes[rank]->host;
    if (const int leader = rank; !tables.contains(host))
      tables.try_emplace(host, StatusTable::create(nranks, leader, 1, ""), leader);
    const StatusTable& table = tables.at(host);
    PeerInfo info{.pid = 100 + rank, .leader = table.leader(), .node = 1U + rank};
    info.host[0] = static_cast<char>('a' + host);
    table.claim(rank, nranks, info);
    ranks.emplace_back(*processes[rank], table, rank, now);
  }
}

void Cluster::admit_all() {
  for (const auto& [host, table] : tables) {
    for (int rank = 0; rank < size(); ++rank) table.add_remote(table.leader(), info_of(rank));
    table.admit();
  }
}

PeerInfoMessage Cluster::info_of(int rank) const {
  return {.rank = rank, .ranks = size(), .info = ranks[rank].table.info(rank)};
}

Simulation::Simulation(std::uint64_t its_seed) : seed(its_seed) { seed_libsodium(seed); }

Process& Simulation::add_process(int host) {
  return processes.emplace_back(Process{.host = host, .pace = dice.one_of({50, 80, 100})});
}

Cluster& Simulation::add_cluster(const std::vector<Process*>& members) {
  return clusters_.emplace_back(members, now);
}

Cluster& Simulation::scatter(int ranks, int least_hosts) {
  const int hosts = dice.between(least_hosts, ranks);
  std::vector<int> order = ranks_below(ranks);
  dice.shuffle(order);
  std::vector<Process*> members;
  members.reserve(order.size());
  for (const int each : order) members.push_back(&add_process(each < hosts ? each : dice.below(hosts)));
  return add_cluster(members);
}

Cluster& Simulation::start(int ranks, int least_hosts) {
  Cluster& cluster = scatter(ranks, least_hosts);
  cluster.admit_all();
  EXPECT_TRUE(run_until([&] { return all_running(cluster, &Rank::is_ready); }));
  return cluster;
}

void Simulation::run_round() {
  // A turn is the program's if it has no rank, and else the control thread's if it has no peer.
  struct Turn {
    Process* process;
    Rank* rank = nullptr;
    Rank* peer = nullptr;
  };
  std::vector<Turn> turns;
  turns.reserve(processes.size());
  for (Process& process : processes) turns.push_back({&process});
  for (Cluster& cluster : clusters_) {
    for (Rank& rank : cluster.ranks) {
      rank.messenger.stopped = rank.process.stopped;
      if (rank.is_running()) turns.push_back({&rank.process, &rank});
      for (const int peer : rank.messenger.contacts())
        turns.push_back({&rank.process, &rank, &cluster[peer]});
    }
  }
  dice.shuffle(turns);
  now += round;
  for (const Turn& turn : turns) {
    if (turn.peer) {
      carry(*turn.rank, *turn.peer);
    } else if (turn.rank) {
      take_turn(*turn.process, [&] { turn.rank->step(); });
    } else {
      take_turn(*turn.process, turn.process->program);
    }
  }
}

void Simulation::take_turn(Process& process, const std::function<void()>& turn) try {
  if (process.dead || process.stopped || !dice.percent(process.pace)) return;
  process.count_step();
  turn();
} catch (const Process::Killed&) {
  process.dead = true;
  for (Cluster& cluster : clusters_) {
    for (Rank& rank : cluster.ranks) {
      if (&rank.process == &process) rank.die();
    }
  }
}

// Some connections are slow throughout a run, so that a message may be overtaken by way of other ranks.
void Simulation::carry(Rank& from, Rank& to) {
  if (cut_off.contains(from.process.host) != cut_off.contains(to.process.host)) return;
  if (dice.percent(resets_percent)) return from.messenger.reset(to.messenger);
  const bool is_slow = (seed + 3 * from.own.rank() + 5 * to.own.rank()) % 4 == 0;
  if (dice.percent(is_slow ? 35 : 90)) from.messenger.carry_to(to.messenger, dice.one_of({1, 3, 100}));
}

void Simulation::run_for(Seconds time) {
  run_until([] { return false; }, time);
}

bool Simulation::run_until(const std::function<bool()>& done, Seconds limit) {
  for (const Time end = now + limit; !done(); run_round()) {
    if (now >= end) return false;
  }
  return true;
}

void for_seeds(int seeds, const std::function<void(Simulation&)>& test) {
  const int first = GTEST_FLAG_GET(random_seed);
  for (int seed = first; seed < first + seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("--gtest_random_seed={}", seed));
    Simulation simulation(seed);
    EXPECT_NO_THROW(test(simulation));
  }
}

bool all_running(Cluster& cluster, const std::function<bool(Rank&)>& holds) {
  return std::ranges::all_of(cluster.ranks, [&](Rank& rank) { return !rank.is_running() || holds(rank); });
}

std::vector<int> ranks_below(int ranks) {
  std::vector<int> all(ranks);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace tutti::simulated
