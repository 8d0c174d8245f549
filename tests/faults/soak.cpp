// Usage: soak SEED FAULTS [WORLDS_AT_ONCE [tcp | rdma]]
// The seed fixes each world's ranks, calls and choice of faults. Where a fault lands is up to the scheduler.
#include "tests/faults/soak.hpp"

#include <sched.h>
#include <sys/eventfd.h>

#include <charconv>
#include <list>
#include <string_view>

#include "tests/tsan.hpp"

namespace tutti::faults {

World::World(std::uint64_t soak_seed, int number, const std::string& network)
    : seed(soak_seed * 1'000'000 + number), wakeup(checked(eventfd(0, EFD_NONBLOCK), "make an eventfd")) {
  Dice dice = dice_for(seed, 1 << kMostRanks);
  ranks = 2 + dice.below(kMostRanks - 1);
  const int most_hosts = std::array{1, 2, 3, kMostRanks}.at(dice.below(4));
  for (int rank = 0; rank < ranks; ++rank) hosts += static_cast<char>('a' + dice.below(most_hosts));
  transport = dice.percent(20) ? network : "shm," + network;
  algorithm =
      std::array{"auto", "auto", "ring", "tree", "direct", "hierarchical", "two_level"}.at(dice.below(7));
  rank_makes_id = dice.percent(50);
}

std::string World::title() const {
  return fmt::format("world {} (hosts {}, {}, {})", seed, hosts, transport, algorithm);
}

namespace {

int number_from(std::string_view text, std::string_view name, int least, int most) {
  int number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || rest != text.end() || number < least || number > most)
    fail(tuttiInvalidArgument, "{} is \"{}\", but must be from {} to {}", name, text, least, most);
  return number;
}

int run_world(World&& world, int faults, Counts& counts) {
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  setenv("TUTTI_TRANSPORT", world.transport.c_str(), 1);
  setenv("TUTTI_ALGO", world.algorithm, 1);
  unsetenv("TUTTI_TIMEOUT");
  // Outages and resets need root. Soft-RoCE's device stays in the first namespace.
  world.has_own_network = world.transport.ends_with("tcp") && unshare(CLONE_NEWNET) == 0;
  if (world.has_own_network) {
    run_command(
        "ip link set lo up && nft 'add table inet outage; add chain inet outage in { type filter hook input "
        "priority 0; }'");
  }
  direct(world, faults, counts);
  return 0;
}

int soak(int seed, int faults, int at_once, const std::string& network) {
  // Any process that outlives its parent then becomes this one's.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const Shared<Counts> counts;
  std::list<Child> running;
  int worlds = 0;
  int failures = 0;
  while (!running.empty() || (counts->faults < faults && failures == 0)) {
    if (std::ssize(running) < at_once && counts->faults < faults && failures == 0) {
      running.emplace_back([&] { return run_world(World(seed, worlds, network), faults, *counts); });
      ++worlds;
    }
    std::this_thread::sleep_for(20ms);
    running.remove_if([&](Child& world) {
      const std::optional<int> end = world.end();
      failures += end.value_or(0) != 0 ? 1 : 0;
      return end.has_value();
    });
  }
  if (waitpid(-1, nullptr, WNOHANG) >= 0) fail(tuttiInternalError, "a process was left behind");

  const auto kills = [&](Phase phase) { return counts->kills.at(static_cast<int>(phase)).load(); };
  int all_kills = 0;
  for (const std::atomic<int>& each : counts->kills) all_kills += each;
  fmt::print(
      "{} faults in {} worlds: {} kills ({} during init, {} during a split, {} during a grow, {} during a "
      "shrink), "
      "{} stops, {} aborts, {} outages and {} resets\n",
      all_kills + counts->stops + counts->aborts + counts->outages + counts->resets, worlds, all_kills,
      kills(Phase::joining), kills(Phase::splitting), kills(Phase::growing), kills(Phase::shrinking),
      counts->stops.load(), counts->aborts.load(), counts->outages.load(), counts->resets.load());
  fmt::print("Over all ranks: {} results checked, {} splits, {} grows, {} shrinks made, {} tried again\n",
             counts->calls.load(), counts->splits.load(), counts->grows.load(), counts->shrinks.load(),
             counts->retries.load());
  fmt::print(
      "Longest time from a kill to a survivor's error: {:.3f} s, and {:.3f} s with another rank stopped\n",
      counts->slowest_error[0].load(), counts->slowest_error[1].load());
  fmt::print("{} worlds had a hang, a wrong result, a wrong error or a leak\n", failures);
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tutti::faults

int main(int argc, char** argv) try {
  using tutti::faults::number_from;
  if (argc < 3 || argc > 5)
    tutti::fail(tuttiInvalidArgument, "usage: soak SEED FAULTS [WORLDS_AT_ONCE [tcp | rdma]]");
  const std::string network = argc == 5 ? argv[4] : "tcp";
  if (network != "tcp" && network != "rdma")
    tutti::fail(tuttiInvalidArgument, "the network is \"{}\", but must be tcp or rdma", network);
  return tutti::faults::soak(number_from(argv[1], "SEED", 0, INT_MAX),
                             number_from(argv[2], "FAULTS", 1, 1'000'000),
                             argc >= 4 ? number_from(argv[3], "WORLDS_AT_ONCE", 1, 64) : 8, network);
} catch (const std::exception& error) {
  std::fprintf(stderr, "soak: %s\n", error.what());
  return 2;
}
