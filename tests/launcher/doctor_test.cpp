// `tutti doctor`. What counts as slow is tested on given figures, never on timings.
#include <map>

#include "tests/launcher/support.hpp"
#include "tools/doctor/slowness.hpp"

namespace tutti::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using tools::doctor::LinkSpeed;
using tools::doctor::pairs_to_measure;
using tools::doctor::slowness;
using Doctor = Launching;

TEST_F(Doctor, DescribesAHealthyHostWithoutShowingSecrets) {
  const Outcome outcome =
      run(COMMAND_PATH, "doctor", words_of(kSecret + " TUTTI_SECERT=00112233 TUTTI_SOCKETS=2"));
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("NUMA node"), ContainsRegex("lo +127.0.0.1"),
                                 ContainsRegex("shm +works\n +tcp +works\n"), HasSubstr("open files"),
                                 HasSubstr("TUTTI_SOCKETS=2"), Not(HasSubstr("00112233")),
                                 HasSubstr("TUTTI_SECERT (the library has no such setting)"),
                                 HasSubstr("No problem found.")));
}

TEST_F(Doctor, GivesEachProblemItsRemedyAndFails) {
  const Outcome limited = Command("/bin/sh", {"-c", "ulimit -n 60; " COMMAND_PATH " doctor"}).finish();
  EXPECT_EQ(limited.status, 1);
  EXPECT_THAT(limited.out, ContainsRegex("Problem: a process may open 60 files.*ulimit -n 4096"));
  const Outcome mistyped = run(COMMAND_PATH, "doctor", {"TUTTI_SOCKET_IFNAME=absent0"});
  EXPECT_THAT(mistyped.out,
              ContainsRegex("Problem: TUTTI_SOCKET_IFNAME is \"absent0\".*This host has: .*lo"));
  EXPECT_THAT(mistyped.err, HasSubstr("found 1 problem\n"));
}

TEST_F(Doctor, MeasuresRanksThatItStarts) {
  EXPECT_THAT(run(COMMAND_PATH, "doctor -n 2").out,
              ContainsRegex("0 and 1 +within a host +[0-9.]*[1-9][0-9.]* +[0-9]"));
}

// Healthy links, which differ by up to a factor of two.
std::vector<LinkSpeed> healthy_links(int ranks, int per_host) {
  std::vector<LinkSpeed> links;
  for (const auto& [first, second] : pairs_to_measure(ranks)) {
    const double spread = 1 + (first + second) % 3 / 2.0;
    links.push_back(first / per_host == second / per_host
                        ? LinkSpeed{first, second, false, 0.3 * spread, 10 / spread}
                        : LinkSpeed{first, second, true, 20 * spread, 1 / spread});
  }
  return links;
}

TEST(Slowness, IsNotFoundInANetworkThatIsMerelySlowerThanMemory) {
  for (const int ranks : {2, 4, 16, 1024}) EXPECT_THAT(slowness(healthy_links(ranks, 2)), ElementsAre());
}

TEST(Slowness, NamesALinkByLatencyOrByBandwidth) {
  std::vector<LinkSpeed> links = healthy_links(4, 1);
  links[1].microseconds = 900;
  links[4].gigabytes = 0.1;
  EXPECT_THAT(slowness(links),
              ElementsAre(HasSubstr("rank 0 to rank 2 is slow, at 900.0 us"),
                          AllOf(HasSubstr("rank 1 to rank 3"), HasSubstr("0.1 GB/s"), HasSubstr("ethtool"))));
}

TEST(Slowness, NamesARankInPlaceOfAllItsLinks) {
  for (const auto& [ranks, per_host] : {std::pair{3, 1}, {4, 4}, {8, 2}, {256, 8}}) {
    std::vector<LinkSpeed> links = healthy_links(ranks, per_host);
    for (LinkSpeed& link : links) {
      if ((link.first == 2 || link.second == 2) && link.between_hosts == (ranks > per_host))
        link.gigabytes /= 10;
    }
    EXPECT_THAT(slowness(links), ElementsAre(testing::StartsWith("rank 2 is slow"))) << ranks;
  }
}

TEST(Slowness, IsLookedForInAllPairsOfFewRanksAndInEightLinksOfEachOfMany) {
  EXPECT_EQ(pairs_to_measure(15).size(), 15 * 14 / 2);
  std::map<int, int> links_of;
  for (const auto& [first, second] : pairs_to_measure(1023)) ++links_of[first], ++links_of[second];
  EXPECT_THAT(links_of, AllOf(testing::SizeIs(1023), testing::Each(testing::Pair(testing::_, 8))));
  EXPECT_THAT(tools::doctor::links_text(healthy_links(64, 8)),
              ContainsRegex("worst +between hosts +40.00 +0.500\n"));
}

}  // namespace
}  // namespace tutti::test
