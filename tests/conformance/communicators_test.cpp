// Sends and receives, groups, and the making, splitting and ending of communicators.
#include <set>

#include "tests/conformance/script.hpp"

namespace tutti::conformance {
namespace {

using test::Layout;
using test::Member;
using test::Team;

Call transfer(int from, int to, std::size_t count, bool grouped, tuttiDataType_t type = tuttiUint8) {
  return {.kind = Kind::send,
          .count = count,
          .type = type,
          .root = from,
          .peer = to,
          .skew = static_cast<int>(count % 3),
          .grouped = grouped};
}

void expect_identity(tuttiComm_t comm, int rank, int ranks, int device) {
  std::array found{-2, -2, -2};
  EXPECT_OK(tuttiCommUserRank(comm, found.data()));
  EXPECT_OK(tuttiCommCount(comm, &found[1]));
  EXPECT_OK(tuttiCommCuDevice(comm, &found[2]));
  EXPECT_EQ(found, (std::array{rank, ranks, device}));
  std::size_t gpu_bytes = 1;
  EXPECT_OK(tuttiCommGpuBytes(comm, &gpu_bytes));
  EXPECT_EQ(gpu_bytes == 0, device == TUTTI_NO_DEVICE);
}

std::string last_algorithm(tuttiComm_t comm) {
  const char* algorithm = "";
  const char* transport = "";
  EXPECT_OK(tuttiCommLastRoute(comm, &algorithm, &transport));
  return algorithm;
}

// The numbers that the communicator's ranks give, in rank order.
std::vector<int> roll_call(tuttiComm_t comm, Workspace& workspace, int mine) {
  int ranks = 0;
  EXPECT_OK(tuttiCommCount(comm, &ranks));
  const int* input = workspace.put(std::vector{mine});
  int* output = workspace.put(std::vector(ranks, -1));
  EXPECT_OK(tuttiAllGather(input, output, 1, tuttiInt32, comm, workspace.stream()));
  return workspace.get(output, ranks);
}

// Ranks that this thread drives, each with a workspace, for tests that make their own communicators.
class LocalRanks {
 public:
  explicit LocalRanks(int ranks) {
    for (int rank = 0; rank < ranks; ++rank)
      workspaces_.push_back(std::make_unique<Workspace>(rank, 1 << 16));
  }

  // Each list is a communicator's ranks. All of them reduce in one group, and are then destroyed.
  void use_and_destroy(const std::vector<std::vector<tuttiComm_t>>& communicators) {
    std::vector<Reference> references;
    references.reserve(communicators.size());
    std::vector<std::pair<Part, tuttiComm_t>> parts;
    for (const std::vector<tuttiComm_t>& comms : communicators) {
      const int ranks = static_cast<int>(comms.size());
      references.emplace_back(Call{.count = 300, .seed = static_cast<std::uint32_t>(parts.size())}, ranks);
      for (int rank = 0; rank < ranks; ++rank) {
        expect_identity(comms[rank], rank, ranks, device_of(rank));
        parts.emplace_back(Part(references.back(), rank, *workspaces_[rank]), comms[rank]);
      }
    }
    for (const auto& workspace : workspaces_) workspace->upload();
    EXPECT_OK(tuttiGroupStart());
    for (const auto& [part, comm] : parts) EXPECT_OK(part.issue(comm));
    EXPECT_OK(tuttiGroupEnd());
    for (const auto& workspace : workspaces_) workspace->download();
    for (const auto& [part, comm] : parts) {
      EXPECT_TRUE(part.check());
      EXPECT_OK(tuttiCommDestroy(comm));
    }
  }

 private:
  Workspaces workspaces_;
};

class Transfers : public testing::TestWithParam<Layout> {};
INSTANTIATE_TEST_SUITE_P(, Transfers, testing::Values(Layout::threads, Layout::processes, Layout::one_thread),
                         testing::PrintToStringParamName());

TEST_P(Transfers, MatchInOrderAloneOrInAGroup) {
  Script script;
  for (const bool grouped : {false, true}) {
    for (int turn = 0; turn < 40; ++turn) {
      // Neighbours have one count and type, so that only their data tells them apart.
      const int pair = turn / 2;
      script.push_back(transfer(pair % 3 == 0 ? 1 : 0, pair % 3 == 0 ? 0 : 1, pair % 5 * 211,
                                grouped && turn > 0, static_cast<tuttiDataType_t>(pair % tuttiNumTypes)));
    }
  }
  play({2, GetParam()}, script);
}

TEST_P(Transfers, LargerThanAnyFifoCrossInOneGroup) {
  // The library keeps under 8 MiB for a peer; slower memories settle for their usual large size.
  const std::size_t bytes = 3 * effort().large_bytes / 2 + 1;
  play({2, GetParam()}, {transfer(0, 1, bytes, false), transfer(1, 0, bytes, true), transfer(0, 1, 5, true)});
}

TEST_P(Transfers, ReachEveryRankAndTheSenderItselfBesideCollectives) {
  Script script{{.count = 1000}};
  for (int from = 0; from < 3; ++from) {
    for (int to = 0; to < 3; ++to) script.push_back(transfer(from, to, 70001 * ((from + to) % 3), true));
  }
  script.push_back({.kind = Kind::all_to_all, .count = 1000, .grouped = true});
  play({3, GetParam()}, script);
}

TEST(OneRank, SendsToItself) {
  play({1}, {transfer(0, 0, 100, false), transfer(0, 0, 100, true), transfer(0, 0, 0, true),
             transfer(0, 0, 7, false)});
}

TEST(Groups, LetBothRanksSendBeforeTheyReceive) {
  const std::size_t count = effort().large_bytes / sizeof(int);
  with_each_rank({.ranks = 2, .bytes = 3 * effort().large_bytes}, [&](Member& me, Workspace& workspace) {
    const int peer = 1 - me.rank;
    const int* input = workspace.put(std::vector(count, me.rank));
    int* output = workspace.put(std::vector(count, -1));
    EXPECT_OK(tuttiGroupStart());
    EXPECT_OK(tuttiSend(input, count, tuttiInt32, peer, me.comm, workspace.stream()));
    EXPECT_OK(tuttiRecv(output, count, tuttiInt32, peer, me.comm, workspace.stream()));
    EXPECT_OK(tuttiGroupEnd());
    EXPECT_TRUE(workspace.get(output, count) == std::vector(count, peer));
  });
}

TEST(Groups, RunOnlyAtTheOutermostEnd) {
  with_each_rank({2}, [](Member& me, Workspace& workspace) {
    int* value = workspace.put(std::vector{me.rank + 1});
    EXPECT_OK(tuttiGroupStart());
    EXPECT_OK(tuttiGroupStart());
    EXPECT_OK(tuttiAllReduce(value, value, 1, tuttiInt32, tuttiSum, me.comm, workspace.stream()));
    EXPECT_OK(tuttiGroupEnd());
    EXPECT_EQ(workspace.get(value, 1).front(), me.rank + 1);
    EXPECT_OK(tuttiGroupEnd());
    EXPECT_EQ(workspace.get(value, 1).front(), 3);
  });
}

TEST(Groups, MayBeEmpty) {
  EXPECT_OK(tuttiGroupStart());
  EXPECT_OK(tuttiGroupEnd());
}

TEST(Groups, MakeAndUseSeveralCommunicatorsAtOnce) {
  LocalRanks local(3);
  std::vector<std::vector<tuttiComm_t>> communicators{
      std::vector<tuttiComm_t>(3), std::vector<tuttiComm_t>(2), std::vector<tuttiComm_t>(1)};
  EXPECT_OK(tuttiGroupStart());
  for (std::vector<tuttiComm_t>& comms : communicators) {
    tuttiUniqueId id{};
    EXPECT_OK(tuttiGetUniqueId(&id));
    const int ranks = static_cast<int>(comms.size());
    for (int rank = ranks - 1; rank >= 0; --rank) {
      tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
      config.device = device_of(rank);
      EXPECT_OK(tuttiCommInitRankConfig(&comms[rank], ranks, id, rank, &config));
    }
  }
  ASSERT_OK(tuttiGroupEnd());
  local.use_and_destroy(communicators);
}

TEST(InitAll, GivesEachRankItsListedDevice) {
  LocalRanks local(3);
  std::vector<tuttiComm_t> comms(3);
  const std::array devices{device_of(0), device_of(1), device_of(2)};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 3, devices.data()));
  local.use_and_destroy({comms});
}

TEST(InitAll, TakesTheDevicesInTurnWithNoList) {
  LocalRanks local(4);
  std::vector<tuttiComm_t> comms(4);
  ASSERT_OK(tuttiCommInitAll(comms.data(), 4, nullptr));
  local.use_and_destroy({comms});
}

TEST(InitRank, TakesTheThreadsCurrentDevice) {
  Workspaces workspaces(2);
  test::on_threads(2, [&](const test::Seat& seat) {
    workspaces[seat.rank] = std::make_unique<Workspace>(seat.rank, 1 << 16);
    tuttiComm_t comm = nullptr;
    ASSERT_OK(tuttiCommInitRank(&comm, seat.ranks, seat.id, seat.rank));
    expect_identity(comm, seat.rank, seat.ranks, device_of(seat.rank));
    expect_usable(comm, *workspaces[seat.rank]);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

class Split : public testing::TestWithParam<Layout> {};
INSTANTIATE_TEST_SUITE_P(, Split, testing::Values(Layout::threads, Layout::processes),
                         testing::PrintToStringParamName());

TEST_P(Split, GathersEachColorInOrderOfKeyAndThenOldRank) {
  with_each_rank({6, GetParam()}, [](Member& me, Workspace& workspace) {
    constexpr std::array kColors{7, 0, 7, TUTTI_SPLIT_NOCOLOR, 7, 0};
    constexpr std::array kKeys{5, 1, -3, 0, 5, 0};
    tuttiComm_t part = me.comm;
    ASSERT_OK(tuttiCommSplit(me.comm, kColors.at(me.rank), kKeys.at(me.rank), &part, nullptr));
    if (me.rank == 3) {
      EXPECT_EQ(part, nullptr);
    } else {
      const std::vector<int> members = kColors.at(me.rank) == 7 ? std::vector{2, 0, 4} : std::vector{5, 1};
      EXPECT_EQ(roll_call(part, workspace, me.rank), members);
      expect_identity(part, std::ranges::find(members, me.rank) - members.begin(), members.size(),
                      device_of(me.rank));
      EXPECT_OK(tuttiCommDestroy(part));
    }
    expect_usable(me.comm, workspace);
  });
}

TEST_P(Split, NestsAndOutlivesItsParent) {
  with_each_rank({4, GetParam()}, [](Member& me, Workspace& workspace) {
    tuttiComm_t reversed = nullptr;
    tuttiComm_t half = nullptr;
    ASSERT_OK(tuttiCommSplit(me.comm, 0, -me.rank, &reversed, nullptr));
    EXPECT_OK(tuttiCommDestroy(std::exchange(me.comm, nullptr)));
    EXPECT_EQ(roll_call(reversed, workspace, me.rank), (std::vector{3, 2, 1, 0}));
    ASSERT_OK(tuttiCommSplit(reversed, me.rank % 2, 0, &half, nullptr));
    EXPECT_OK(tuttiCommDestroy(reversed));
    EXPECT_EQ(roll_call(half, workspace, me.rank), (std::vector{2 + me.rank % 2, me.rank % 2}));
    EXPECT_OK(tuttiCommDestroy(half));
  });
}

TEST(Splits, InheritWhatTheConfigLeavesUndefined) {
  with_each_rank({2, Layout::threads, "tree"}, [](Member& me, Workspace& workspace) {
    for (const char* algorithm : {static_cast<const char*>(nullptr), "ring"}) {
      tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
      config.algorithm = algorithm;
      tuttiComm_t copy = nullptr;
      ASSERT_OK(tuttiCommSplit(me.comm, 0, 0, &copy, &config));
      expect_identity(copy, me.rank, 2, device_of(me.rank));
      expect_usable(copy, workspace);
      EXPECT_EQ(last_algorithm(copy), algorithm ? algorithm : "tree");
      EXPECT_OK(tuttiCommDestroy(copy));
    }
  });
}

TEST(Splits, WorkSeveralToAGroupFromOneThread) {
  LocalRanks local(3);
  std::vector<tuttiComm_t> parents(3);
  std::vector<tuttiComm_t> copies(3);
  std::vector<tuttiComm_t> pairs(3);
  ASSERT_OK(tuttiCommInitAll(parents.data(), 3, nullptr));
  EXPECT_OK(tuttiGroupStart());
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_OK(tuttiCommSplit(parents[rank], 1, rank, &copies[rank], nullptr));
    EXPECT_OK(tuttiCommSplit(parents[rank], rank < 2 ? 1 : TUTTI_SPLIT_NOCOLOR, 0, &pairs[rank], nullptr));
  }
  ASSERT_OK(tuttiGroupEnd());
  EXPECT_EQ(pairs.back(), nullptr);
  pairs.pop_back();
  local.use_and_destroy({parents, copies, pairs});
}

TEST(Finalize, CompletesEarlierCallsAndRefusesNewOnes) {
  with_each_rank({2}, [](Member& me, Workspace& workspace) {
    int* value = workspace.put(std::vector{me.rank + 1});
    EXPECT_OK(tuttiAllReduce(value, value, 1, tuttiInt32, tuttiSum, me.comm, workspace.stream()));
    EXPECT_OK(tuttiCommFinalize(me.comm));
    EXPECT_EQ(tuttiAllReduce(value, value, 1, tuttiInt32, tuttiSum, me.comm, workspace.stream()),
              tuttiInvalidUsage);
    EXPECT_EQ(workspace.get(value, 1).front(), 3);
    expect_identity(me.comm, me.rank, 2, device_of(me.rank));
  });
}

TEST(Abort, FreesAnIdleCommunicator) {
  with_each_rank({1}, [](Member& me, Workspace& workspace) {
    expect_usable(me.comm, workspace);
    EXPECT_OK(tuttiCommAbort(std::exchange(me.comm, nullptr)));
  });
}

TEST(Queries, NameNoRouteBeforeTheFirstCollective) {
  with_each_rank({2, Layout::threads, "ring"}, [](Member& me, Workspace& workspace) {
    EXPECT_EQ(last_algorithm(me.comm), "none");
    expect_right(me.comm, workspace, transfer(0, 1, 10, false));
    EXPECT_EQ(last_algorithm(me.comm), "none");
    expect_usable(me.comm, workspace);
    EXPECT_EQ(last_algorithm(me.comm), "ring");
  });
}

TEST(Queries, GiveTheHeadersVersion) {
  int version = 0;
  EXPECT_OK(tuttiGetVersion(&version));
  EXPECT_EQ(version, TUTTI_VERSION_CODE);
}

TEST(Queries, GiveEachResultItsOwnText) {
  std::set<std::string> texts{""};
  for (int result = 0; result <= tuttiNumResults; ++result)
    EXPECT_TRUE(texts.insert(tuttiGetErrorString(static_cast<tuttiResult_t>(result))).second) << result;
  EXPECT_STREQ(tuttiGetErrorString(static_cast<tuttiResult_t>(-1)), tuttiGetErrorString(tuttiNumResults));
}

}  // namespace
}  // namespace tutti::conformance
