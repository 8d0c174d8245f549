// Where communicators from libnccl.so.2 treat streams as NCCL does, and those from tutti.h do not.
#include <array>
#include <cstdlib>

#include "tests/dropin/support.hpp"
#include "tests/standin/control.hpp"
#include "tutti.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

// Waits until there is one.
ncclResult_t failure_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  while (ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclSuccess)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return state;
}

// A rank whose all-reduce has failed, because its peer left without making the call.
struct Deserted {
  explicit Deserted(Comms made) : comms(std::move(made)) {
    enter_rank(0);
    EXPECT_OK(ncclAllReduce(data.get(), data.get(), 4, ncclFloat, ncclSum, comms[0], nullptr));
    EXPECT_OK(ncclCommDestroy(std::exchange(comms[1], nullptr)));
    EXPECT_EQ(failure_of(comms[0]), ncclRemoteError);
  }

  // A stream that is not held goes on within milliseconds.
  static void expect_held() {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
  }
  static void expect_released() { EXPECT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess); }

  Buffer data{0, Floats(4)};
  Comms comms;
};

Comms made_by_tutti() {
  Comms comms(2);
  EXPECT_EQ(tuttiCommInitAll(reinterpret_cast<tuttiComm_t*>(comms.data()), 2, std::vector{0, 1}.data()),
            tuttiSuccess);
  return comms;
}

TEST(AFailure, HoldsTheStreamUntilAbortRevokeDestroyOrShrink) {
  const auto shrink = [](int flags) {
    return [flags](ncclComm_t& comm) {
      int gone = 1;
      Comms rest(1);
      EXPECT_OK(ncclCommShrink(comm, &gone, 1, rest.data(), nullptr, flags));
    };
  };
  const std::vector<std::function<void(ncclComm_t&)>> endings{
      [](ncclComm_t& comm) { EXPECT_OK(ncclCommAbort(std::exchange(comm, nullptr))); },
      [](ncclComm_t& comm) { EXPECT_OK(ncclCommRevoke(comm, 0)); },
      [](ncclComm_t& comm) { EXPECT_OK(ncclCommDestroy(std::exchange(comm, nullptr))); },
      shrink(NCCL_SHRINK_ABORT), shrink(NCCL_SHRINK_DEFAULT)};
  for (const auto& end : endings) {
    Deserted rank(make_comms(2));
    Deserted::expect_held();
    end(rank.comms[0]);
    Deserted::expect_released();
  }
}

TEST(AFailure, IsSaidToHoldAStreamOnlyWhileItDoes) {
  const auto holds = [](ncclComm_t comm) {
    int answer = -1;
    EXPECT_EQ(tuttiCommHoldsStream(reinterpret_cast<tuttiComm_t>(comm), &answer), tuttiSuccess);
    return answer;
  };
  Comms comms = make_comms(2);
  EXPECT_EQ(holds(comms[0]), 0);
  const Deserted rank(std::move(comms));
  while (holds(rank.comms[0]) == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  Deserted::expect_held();
  EXPECT_OK(ncclCommRevoke(rank.comms[0], 0));
  EXPECT_EQ(holds(rank.comms[0]), 0);
  Deserted::expect_released();
}

TEST(AFailure, ThatIsFoundOnlyAfterAShrinkHasBegunHoldsNoStream) {
  const Buffer data(0, Floats(4));
  Comms comms = make_comms(2);
  enter_rank(0);
  ASSERT_OK(ncclAllReduce(data.get(), data.get(), 4, ncclFloat, ncclSum, comms[0], nullptr));
  ASSERT_OK(ncclCommAbort(std::exchange(comms[1], nullptr)));
  int gone = 1;
  Comms rest(1);
  EXPECT_OK(ncclCommShrink(comms[0], &gone, 1, rest.data(), nullptr, NCCL_SHRINK_DEFAULT));
  Deserted::expect_released();
  EXPECT_EQ(failure_of(comms[0]), ncclRemoteError);
}

TEST(AFailure, OfAParentThatOutlivedItsShrinkHoldsTheStream) {
  Comms comms = make_comms(2);
  int left_out = 1;
  Comms rest(1);
  enter_rank(0);
  ASSERT_OK(ncclCommShrink(comms[0], &left_out, 1, rest.data(), nullptr, NCCL_SHRINK_DEFAULT));
  const Deserted rank(std::move(comms));
  Deserted::expect_held();
}

TEST(AFailure, OfRanksThatDisagreeHoldsEachStreamUntilItsOwnRankAborts) {
  const std::array<Buffer, 2> data{Buffer(0, Floats(4)), Buffer(1, Floats(4))};
  Comms comms = make_comms(2);
  ASSERT_OK(grouped(2, [&](int rank) {
    return ncclAllReduce(data[rank].get(), data[rank].get(), 4 - rank, ncclFloat, ncclSum, comms[rank],
                         nullptr);
  }));
  for (int rank = 0; rank < 2; ++rank) {
    EXPECT_EQ(failure_of(comms[rank]), ncclInvalidUsage);
    enter_rank(rank);
    Deserted::expect_held();
    EXPECT_OK(ncclCommAbort(std::exchange(comms[rank], nullptr)));
    EXPECT_THAT(data[rank].values().front(), testing::IsNan());
  }
}

TEST(AFailure, EndsAFinalizeOrDestroyThatWasWaitingForTheKernel) {
  for (const bool finalize : {false, true}) {
    const Buffer data(0, Floats(4));
    Comms comms = make_comms(2);
    enter_rank(0);
    ASSERT_OK(ncclAllReduce(data.get(), data.get(), 4, ncclFloat, ncclSum, comms[0], nullptr));
    ASSERT_OK(ncclCommDestroy(std::exchange(comms[1], nullptr)));
    if (finalize) {
      EXPECT_REFUSED(ncclCommFinalize(comms[0]), ncclRemoteError, "rank 1");
      Deserted::expect_held();
    }
    EXPECT_EQ(ncclCommDestroy(std::exchange(comms[0], nullptr)), finalize ? ncclSuccess : ncclRemoteError);
    Deserted::expect_released();
  }
}

TEST(AFailure, HoldsTheStreamsOfInitAllAndOfChildrenButNotOfTuttisOwnCommunicators) {
  Comms parents(2);
  ASSERT_OK(ncclCommInitAll(parents.data(), 2, std::vector{0, 1}.data()));
  Comms children(2);
  ASSERT_OK(
      grouped(2, [&](int rank) { return ncclCommSplit(parents[rank], 0, 0, &children[rank], nullptr); }));
  for (Comms* comms : {&children, &parents}) {
    const Deserted rank(std::move(*comms));
    Deserted::expect_held();
  }
  const Deserted rank(made_by_tutti());
  Deserted::expect_released();
}

TEST(AFailure, IsPrintedOnceWithNcclDebugWarnWhichPrintsRefusalsToo) {
  setenv("NCCL_DEBUG", "WARN", 1);
  Comms comms = make_comms(2);
  testing::internal::CaptureStderr();
  {
    const Deserted rank(std::move(comms));
    void* data = rank.data.get();
    EXPECT_EQ(ncclAllReduce(data, data, 4, ncclFloat, ncclSum, rank.comms[0], nullptr), ncclRemoteError);
    EXPECT_EQ(ncclCommCount(rank.comms[0], nullptr), ncclInvalidArgument);
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("tutti: [^\n]*aborted[^\n]*left[^\n]*\ntutti: [^\n]*count is NULL.\n"));
  unsetenv("NCCL_DEBUG");
}

// The communicator with no GPU comes first, as in the PyTorch backend, so its exit handler runs after CUDA's.
[[noreturn]] void exit_while_a_kernel_waits(bool failed) {
  tuttiComm_t on_host = nullptr;
  tuttiCommInitRank(&on_host, 1, {}, 0);
  if (failed) {
    const Deserted rank(make_comms(2));
    std::exit(0);
  }
  const Buffer data(0, Floats(4));
  const Comms comms = make_comms(2);
  enter_rank(0);
  const std::int64_t blocks = standin::launched_blocks();
  ncclAllReduce(data.get(), data.get(), 4, ncclFloat, ncclSum, comms[0], nullptr);
  while (standin::launched_blocks() == blocks) std::this_thread::yield();
  std::exit(0);
}

TEST(Exit, StopsAKernelThatWaitsOrIsHeld) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_while_a_kernel_waits(false), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(exit_while_a_kernel_waits(true), testing::ExitedWithCode(0), HasSubstr("left"));
}

TEST(PageableMemory, IsStreamOrderedWhereTheGpuReachesItExceptForTuttisOwnCommunicators) {
  const standin::ScopedMachine machine({.pageable_access = true, .links = {}});
  std::vector<Floats> data(2, Floats(3000, 1));
  const auto sum = [&](const Comms& comms, int rank) {
    enter_rank(rank);
    return ncclAllReduce(data[rank].data(), data[rank].data(), 3000, ncclFloat, ncclSum, comms[rank],
                         nullptr);
  };
  const Comms comms = make_comms(2);
  const Comms own = made_by_tutti();
  const std::int64_t launches = standin::launches();
  ASSERT_OK(grouped(2, [&](int rank) { return sum(own, rank); }));
  EXPECT_EQ(standin::launches(), launches);
  ASSERT_OK(grouped(2, [&](int rank) { return sum(comms, rank); }));
  EXPECT_EQ(standin::launches(), launches + 2);
  for (int rank = 0; rank < 2; ++rank) {
    enter_rank(rank);
    EXPECT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
    EXPECT_TRUE(data[rank] == Floats(3000, 4));
  }
}

}  // namespace
}  // namespace tutti::test
