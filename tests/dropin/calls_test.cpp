// Every host call of NCCL 2.28, and grow, on whichever memory the program has.
#include <array>
#include <deque>

#include "tests/dropin/support.hpp"

// These came with NCCL 2.29. They are weak, since the program may be linked against an older library.
// NOLINTBEGIN(readability-redundant-declaration,readability-identifier-naming)
extern "C" {
[[gnu::weak]] ncclResult_t ncclCommGetUniqueId(ncclComm_t, ncclUniqueId*);
[[gnu::weak]] ncclResult_t ncclCommGrow(ncclComm_t, int, const ncclUniqueId*, int, ncclComm_t*,
                                        ncclConfig_t*);
}
// NOLINTEND(readability-redundant-declaration,readability-identifier-naming)

namespace tutti::test {
namespace {

// Rank r's input is 10r + 1, 10r + 2, 10r + 3, and its output starts as zeros.
class ThreeRanks : public testing::Test {
 protected:
  static constexpr int kRanks = 3;
  using Call = std::function<ncclResult_t(void* in, void* out, int rank, ncclComm_t comm)>;

  void expect_outputs(const Call& call, const std::vector<Floats>& expected) {
    std::deque<Buffer> in;
    std::deque<Buffer> out;
    for (int rank = 0; rank < kRanks; ++rank) {
      const auto base = static_cast<float>(10 * rank);
      in.emplace_back(rank, Floats{base + 1, base + 2, base + 3});
      out.emplace_back(rank, Floats(3));
    }
    ASSERT_OK(
        grouped(kRanks, [&](int rank) { return call(in[rank].get(), out[rank].get(), rank, comms[rank]); }));
    for (int rank = 0; rank < kRanks; ++rank)
      EXPECT_EQ(out[rank].values(), expected[rank]) << "rank " << rank;
  }

  Comms comms = make_comms(kRanks);
};

std::array<int, 3> rank_count_and_device(ncclComm_t comm) {
  int rank = -9;
  int count = -9;
  int device = -9;
  EXPECT_OK(ncclCommUserRank(comm, &rank));
  EXPECT_OK(ncclCommCount(comm, &count));
  EXPECT_OK(ncclCommCuDevice(comm, &device));
  return {rank, count, device};
}

TEST(Library, IsTuttiAndHasAllOf228) {
  int version = 0;
  EXPECT_OK(ncclGetVersion(&version));
  EXPECT_EQ(version, NCCL_VERSION(2, 28, 99));
}

TEST_F(ThreeRanks, MoveData) {
  expect_outputs([](void* in, void* out, int,
                    ncclComm_t comm) { return ncclBroadcast(in, out, 2, ncclFloat, 1, comm, nullptr); },
                 {{11, 12, 0}, {11, 12, 0}, {11, 12, 0}});
  expect_outputs(
      [](void* in, void* out, int rank, ncclComm_t comm) {
        return ncclBcast(rank == 1 ? in : out, 2, ncclFloat, 1, comm, nullptr);
      },
      {{11, 12, 0}, {0, 0, 0}, {11, 12, 0}});
  expect_outputs([](void* in, void* out, int,
                    ncclComm_t comm) { return ncclScatter(in, out, 1, ncclFloat, 2, comm, nullptr); },
                 {{21, 0, 0}, {22, 0, 0}, {23, 0, 0}});
  expect_outputs([](void* in, void* out, int,
                    ncclComm_t comm) { return ncclGather(in, out, 1, ncclFloat, 2, comm, nullptr); },
                 {{0, 0, 0}, {0, 0, 0}, {1, 11, 21}});
  expect_outputs([](void* in, void* out, int,
                    ncclComm_t comm) { return ncclAllGather(in, out, 1, ncclFloat, comm, nullptr); },
                 {{1, 11, 21}, {1, 11, 21}, {1, 11, 21}});
  expect_outputs([](void* in, void* out, int,
                    ncclComm_t comm) { return ncclAlltoAll(in, out, 1, ncclFloat, comm, nullptr); },
                 {{1, 11, 21}, {2, 12, 22}, {3, 13, 23}});
  expect_outputs(
      [](void* in, void* out, int rank, ncclComm_t comm) {
        ncclSend(in, 2, ncclFloat, (rank + 1) % kRanks, comm, nullptr);
        return ncclRecv(out, 2, ncclFloat, (rank + 2) % kRanks, comm, nullptr);
      },
      {{21, 22, 0}, {1, 2, 0}, {11, 12, 0}});
}

TEST_F(ThreeRanks, Reduce) {
  expect_outputs([](void* in, void* out, int,
                    ncclComm_t comm) { return ncclReduce(in, out, 3, ncclFloat, ncclMax, 1, comm, nullptr); },
                 {{0, 0, 0}, {21, 22, 23}, {0, 0, 0}});
  expect_outputs(
      [](void* in, void* out, int, ncclComm_t comm) {
        return ncclAllReduce(in, out, 2, ncclFloat, ncclProd, comm, nullptr);
      },
      {{231, 528, 0}, {231, 528, 0}, {231, 528, 0}});
  expect_outputs(
      [](void* in, void* out, int, ncclComm_t comm) {
        return ncclReduceScatter(in, out, 1, ncclFloat, ncclSum, comm, nullptr);
      },
      {{33, 0, 0}, {36, 0, 0}, {39, 0, 0}});
}

TEST_F(ThreeRanks, MayDestroyAnOperatorBeforeItsGroupEnds) {
  expect_outputs(
      [](void* in, void* out, int rank, ncclComm_t comm) {
        auto scalar = static_cast<float>(rank);
        ncclRedOp_t op = ncclSum;
        EXPECT_OK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, ncclScalarHostImmediate, comm));
        EXPECT_OK(ncclAllReduce(in, out, 1, ncclFloat, op, comm, nullptr));
        EXPECT_OK(ncclRedOpDestroy(op, comm));
        return ncclSuccess;
      },
      {{53, 0, 0}, {53, 0, 0}, {53, 0, 0}});
}

// The next three are the calls that PyTorch's list forms become.
TEST_F(ThreeRanks, GatherAListByBroadcasts) {
  expect_outputs(
      [](void* in, void* out, int, ncclComm_t comm) {
        for (int root = 0; root < kRanks; ++root)
          ncclBroadcast(in, static_cast<float*>(out) + root, 1, ncclFloat, root, comm, nullptr);
        return ncclSuccess;
      },
      {{1, 11, 21}, {1, 11, 21}, {1, 11, 21}});
}

TEST_F(ThreeRanks, ScatterAListByReductionsWithAnOperatorEach) {
  expect_outputs(
      [](void* in, void* out, int rank, ncclComm_t comm) {
        for (int root = 0; root < kRanks; ++root) {
          float factor = 2;
          ncclRedOp_t op = ncclSum;
          ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat, ncclScalarHostImmediate, comm);
          ncclReduce(static_cast<float*>(in) + root, rank == root ? out : nullptr, 1, ncclFloat, op, root,
                     comm, nullptr);
          ncclRedOpDestroy(op, comm);
        }
        return ncclSuccess;
      },
      {{66, 0, 0}, {72, 0, 0}, {78, 0, 0}});
}

TEST_F(ThreeRanks, ExchangeListsWhoseEmptyPartsHaveNoAddress) {
  expect_outputs(
      [](void* in, void* out, int rank, ncclComm_t comm) {
        for (int peer = 0; peer < kRanks; ++peer) {
          const bool sends = rank == 1 && peer < 2;
          const bool receives = peer == 1 && rank < 2;
          ncclSend(sends ? in : nullptr, sends ? 2 : 0, ncclFloat, peer, comm, nullptr);
          ncclRecv(receives ? out : nullptr, receives ? 2 : 0, ncclFloat, peer, comm, nullptr);
        }
        return ncclSuccess;
      },
      {{11, 12, 0}, {11, 12, 0}, {0, 0, 0}});
}

TEST_F(ThreeRanks, UseRegisteredMemory) {
  std::array<void*, kRanks> handles{};
  std::array<ncclWindow_t, kRanks> windows{};
  expect_outputs(
      [&](void* in, void* out, int rank, ncclComm_t comm) {
        EXPECT_OK(ncclCommRegister(comm, in, 12, &handles[rank]));
        EXPECT_OK(ncclCommWindowRegister(comm, out, 12, &windows[rank], NCCL_WIN_COLL_SYMMETRIC));
        return ncclAllReduce(in, out, 3, ncclFloat, ncclMin, comm, nullptr);
      },
      {{1, 2, 3}, {1, 2, 3}, {1, 2, 3}});
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_OK(ncclCommDeregister(comms[rank], handles[rank]));
    EXPECT_OK(ncclCommWindowDeregister(comms[rank], windows[rank]));
  }
  EXPECT_REFUSED(ncclCommDeregister(comms[0], &handles), ncclInvalidArgument, "not a live registration");
}

TEST_F(ThreeRanks, EstimateAGroupWithoutRunningIt) {
  const Buffer buffer(0, Floats(1 << 16));
  const auto estimate = [&](std::size_t count) {
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    ncclGroupStart();
    EXPECT_OK(ncclAllReduce(buffer.get(), buffer.get(), count, ncclFloat, ncclSum, comms[0], nullptr));
    EXPECT_OK(ncclGroupSimulateEnd(&info));
    return info.estimatedTime;
  };
  EXPECT_GT(estimate(1), 0);
  EXPECT_GT(estimate(1 << 16), estimate(1));
  expect_sum_over(comms, {0, 1, 2});
}

TEST_F(ThreeRanks, Split) {
  Comms parts(kRanks);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ASSERT_OK(grouped(kRanks, [&](int rank) {
    return ncclCommSplit(comms[rank], rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &parts[rank], &config);
  }));
  EXPECT_EQ(parts[1], nullptr);
  EXPECT_THAT(rank_count_and_device(parts[2]), testing::ElementsAre(0, 2, device_of(2)));
  expect_sum_over({parts[2], parts[0]}, {2, 0});
}

TEST_F(ThreeRanks, RevokeAndShrinkAfterOneAborts) {
  EXPECT_OK(ncclCommAbort(std::exchange(comms[0], nullptr)));
  EXPECT_OK(ncclCommRevoke(comms[1], NCCL_REVOKE_DEFAULT));
  EXPECT_REFUSED(ncclBcast(nullptr, 0, ncclFloat, 0, comms[1], nullptr), ncclInvalidUsage, "revoked");
  Comms rest(2);
  int excluded = 0;
  ASSERT_OK(grouped(2, [&](int rank) {
    return ncclCommShrink(comms[rank + 1], &excluded, 1, &rest[rank], nullptr, NCCL_SHRINK_ABORT);
  }));
  EXPECT_THAT(rank_count_and_device(rest[1]), testing::ElementsAre(1, 2, device_of(2)));
  expect_sum_over(rest, {1, 2});
}

TEST(Growing, KeepsTheOldRanksGpusAndGivesANewRankItsThreads) {
  const Comms old = make_comms(2);
  ncclUniqueId id;
  ASSERT_OK(ncclCommGetUniqueId(old[1], &id));
  Comms grown(3);
  EXPECT_REFUSED(ncclCommGrow(old[0], 2, nullptr, -1, grown.data(), nullptr), ncclInvalidArgument, "nRanks");
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ASSERT_OK(grouped(3, [&](int rank) {
    enter_rank(2);
    return rank < 2 ? ncclCommGrow(old[rank], 3, nullptr, -1, &grown[rank], nullptr)
                    : ncclCommGrow(nullptr, 3, &id, rank, &grown[rank], &config);
  }));
  for (int rank = 0; rank < 3; ++rank) {
    int device = 0;
    EXPECT_OK(ncclCommCuDevice(grown[rank], &device));
    EXPECT_EQ(device, device_of(rank));
  }
  expect_sum_over(grown, {0, 1, 2});
}

TEST_F(ThreeRanks, FinalizeOnceAndDestroy) {
  for (ncclComm_t comm : comms) EXPECT_OK(ncclCommFinalize(comm));
  EXPECT_REFUSED(ncclCommFinalize(comms[0]), ncclInvalidArgument, "finalized already");
  for (ncclComm_t& comm : comms) EXPECT_OK(ncclCommDestroy(std::exchange(comm, nullptr)));
  for (const auto end : {ncclCommFinalize, ncclCommDestroy, ncclCommAbort}) EXPECT_OK(end(nullptr));
}

TEST_F(ThreeRanks, RunWhileAWatchdogPolls) {
  const std::jthread watchdog = watchdog_on(comms, true);
  for (int round = 0; round < 30; ++round) expect_sum_over(comms, {0, 1, 2});
}

TEST(Init, AllTakesTheFirstDevices) {
  Comms comms(2);
  ASSERT_OK(ncclCommInitAll(comms.data(), 2, nullptr));
  EXPECT_THAT(rank_count_and_device(comms[1]), testing::ElementsAre(1, 2, device_of(1)));
  expect_sum_over(comms, {0, 1});
}

TEST(Init, ScalableTakesSeveralIds) {
  std::array<ncclUniqueId, 2> ids{};
  for (ncclUniqueId& id : ids) ASSERT_OK(ncclGetUniqueId(&id));
  Comms comms(3);
  ASSERT_OK(grouped(
      3, [&](int rank) { return ncclCommInitRankScalable(&comms[rank], 3, rank, 2, ids.data(), nullptr); }));
  expect_sum_over(comms, {0, 1, 2});
}

TEST(Init, OfALoneRankNeedsNoId) {
  Comms comms(1);
  enter_rank(0);
  ASSERT_OK(ncclCommInitRank(comms.data(), 1, ncclUniqueId{}, 0));
  expect_sum_over(comms, {0});
}

TEST(Init, NeedNotBlock) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclUniqueId id;
  ASSERT_OK(ncclGetUniqueId(&id));
  Comms comms(2);
  for (int rank = 0; rank < 2; ++rank) {
    enter_rank(rank);
    ASSERT_EQ(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config), ncclInProgress);
  }
  for (ncclComm_t comm : comms) ASSERT_OK(settled_state(comm));
  expect_sum_over(comms, {0, 1});
}

TEST(Init, OfAChildBlocksIfItHasAConfigThatDoesNotSay) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  Comms comms(3);
  enter_rank(0);
  ASSERT_EQ(ncclCommInitRankConfig(comms.data(), 1, {}, 0, &config), ncclInProgress);
  ASSERT_OK(settled_state(comms[0]));
  config = NCCL_CONFIG_INITIALIZER;
  EXPECT_OK(ncclCommSplit(comms[0], 0, 0, &comms[1], &config));
  EXPECT_EQ(ncclCommSplit(comms[0], 0, 0, &comms[2], nullptr), ncclInProgress);
  for (ncclComm_t comm : comms) EXPECT_OK(settled_state(comm));
}

}  // namespace
}  // namespace tutti::test
