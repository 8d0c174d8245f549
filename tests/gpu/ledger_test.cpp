// Loans between processes, shown by what the stand-in's kernels move and by what each process has open.
#include <gmock/gmock.h>

#include <csignal>
#include <list>
#include <optional>
#include <thread>

#include "tests/gpu/process_rig.hpp"
#include "tests/standin/control.hpp"

namespace tutti::test {
namespace {

// A loan moves twice the buffer for each rank, and staging at least half as much again.
bool is_lent(Lender& lender, const std::function<void()>& enqueue) {
  const std::int64_t before = standin::chunk_bytes();
  lender.expect_sum(enqueue);
  return static_cast<std::size_t>(standin::chunk_bytes() - before) < 5 * lender.count * sizeof(int) / 2;
}

bool is_lent(Lender& lender) {
  return is_lent(lender, [&] { EXPECT_OK(lender.all_reduce(lender.count)); });
}

// The first call lists the buffers, and the second opens them unless the machine is too busy for that.
void lend(Lender& lender) {
  lender.expect_sum();
  EXPECT_TRUE(eventually([&] { return is_lent(lender); }));
}

std::int64_t open_buffers() {
  return standin::calls("cudaIpcOpenMemHandle") - standin::calls("cudaIpcCloseMemHandle");
}

TEST(Ledgers, LendRegisteredAndAllocatedBuffersOnOneGpuOrSeveralAndLeakNothing) {
  on_processes(3, [](const Seat& seat) {
    {
      Lender lender(seat, seat.rank / 2, seat.rank == 1 ? Source::library : Source::registered);
      lend(lender);
      EXPECT_EQ(open_buffers(), 2);
      const std::int64_t synchronisations = standin::device_synchronisations();
      EXPECT_TRUE(is_lent(lender));
      EXPECT_EQ(standin::device_synchronisations(), synchronisations);
      lender.meet();
    }
    EXPECT_TRUE(eventually([] { return standin::live() == standin::Live{}; }));
  });
}

TEST(Ledgers, ServeProcessesThatHaveSeveralRanks) {
  if (conformance::kSanitized) GTEST_SKIP() << "too slow";
  on_processes(2, [](const Seat& process) {
    std::list<std::optional<Lender>> lenders(2);
    const auto on_both = [&](const std::function<void(std::optional<Lender>&, int)>& body) {
      std::list<std::jthread> threads;
      for (auto& lender : lenders)
        threads.emplace_back(body, std::ref(lender), 2 * process.rank + threads.size());
    };
    on_both([&](auto& lender, int rank) {
      lender.emplace(Seat{rank, 4, process.id}, rank, Source::library);
    });
    EXPECT_TRUE(eventually([&] {
      const std::int64_t before = standin::chunk_bytes();
      on_both([](auto& lender, int) { lender->expect_sum(); });
      return standin::chunk_bytes() - before == std::int64_t{4 * kLoanBytes};
    }));
  });
}

TEST(Ledgers, StageIfOneBufferIsNotRegisteredOrWillNotOpen) {
  if (conformance::kSanitized) GTEST_SKIP() << "too slow";
  on_processes(2, [](const Seat& seat) {
    Lender lender(seat, seat.rank, seat.rank == 0 ? Source::registered : Source::plain);
    for (int call = 0; call < 2; ++call) EXPECT_FALSE(is_lent(lender));
    if (seat.rank == 0) {
      standin::fail_call("cudaIpcOpenMemHandle", 1, cudaErrorMemoryAllocation);
    } else {
      EXPECT_OK(tuttiCommRegister(lender.comm, lender.memory, lender.bytes(), &lender.handle));
    }
    lender.meet();
    lender.expect_sum();
    lender.expect_sum();
    EXPECT_TRUE(eventually([] { return standin::calls("cudaIpcOpenMemHandle") == 1; }));
    EXPECT_FALSE(is_lent(lender));
  });
}

TEST(Ledgers, CloseADeregisteredBufferAndStageTheReplaysThatHoldIt) {
  on_processes(2, [](const Seat& seat) {
    Lender lender(seat, seat.rank, Source::registered);
    lend(lender);
    const std::function<void()> call = [&] { EXPECT_OK(lender.all_reduce(kLoanCount)); };
    if (seat.rank == 0) {
      const Graph graph(lender.stream, call);
      const auto replay = [&] { graph.launch(lender.stream); };
      EXPECT_TRUE(is_lent(lender, replay));
      lender.deregister();
      lender.meet();
      EXPECT_FALSE(is_lent(lender, replay));
    } else {
      EXPECT_TRUE(is_lent(lender));
      EXPECT_TRUE(eventually([] { return open_buffers() == 0; }));
      lender.meet();
      EXPECT_FALSE(is_lent(lender));
    }
  });
}

TEST(Ledgers, DoNotMistakeNewMemoryForWhatWasRegisteredAtItsAddress) {
  if (conformance::kSanitized) GTEST_SKIP() << "too slow";
  const Setting machine("CUDA_STANDIN", "reuses_addresses=1");
  on_processes(2, [](const Seat& seat) {
    Lender lender(seat, seat.rank, Source::registered);
    lend(lender);
    const void* address = lender.memory;
    lender.free();
    lender.source = Source::plain;
    lender.allocate();
    EXPECT_EQ(lender.memory, address);
    EXPECT_FALSE(is_lent(lender));
  });
}

TEST(Ledgers, KeepFreedMemoryUntilABusyPeerHasClosedIt) {
  on_processes(2, [](const Seat& seat) {
    Lender lender(seat, seat.rank, Source::library);
    lend(lender);
    const int allocations = standin::live().allocations;
    if (seat.rank == 1) {
      EXPECT_OK(tuttiRecv(lender.own, kSmall, tuttiInt32, 0, lender.comm, lender.stream));
    }
    lender.meet();
    if (seat.rank == 0) {
      lender.free();
      EXPECT_EQ(standin::live().allocations, allocations);
      EXPECT_OK(tuttiSend(lender.own, kSmall, tuttiInt32, 1, lender.comm, lender.stream));
      EXPECT_TRUE(eventually([&] { return standin::live().allocations == allocations - 1; }));
    }
    lender.meet();
  });
}

TEST(Ledgers, LendOneBufferOnTwoCommunicatorsAndOutliveEither) {
  if (conformance::kSanitized) GTEST_SKIP() << "too slow";
  on_processes(2, [](const Seat& seat) {
    {
      Lender lender(seat, seat.rank, Source::library);
      tuttiComm_t other = nullptr;
      ASSERT_OK(tuttiCommSplit(lender.comm, 0, 0, &other, nullptr));
      lend(lender);
      std::swap(lender.comm, other);
      lend(lender);
      EXPECT_OK(tuttiCommDestroy(other));
      EXPECT_TRUE(eventually([] { return open_buffers() == 1; }));
      EXPECT_TRUE(is_lent(lender));
      lender.meet();
    }
    EXPECT_TRUE(eventually([] { return standin::live() == standin::Live{}; }));
  });
}

// Returns when this rank's GPU has stalled in the midst of a loan, if it is rank 1.
void start_and_stall_rank_1(Lender& lender) {
  lend(lender);
  lender.write(lender.in, input_of(lender.rank, lender.count));
  const std::int64_t start = standin::chunk_bytes();
  if (lender.rank == 1) standin::stall_after(lender.device, start + 1);
  lender.meet();
  EXPECT_OK(lender.all_reduce(lender.count));
  if (lender.rank != 1) return;
  EXPECT_TRUE(eventually([&] { return standin::chunk_bytes() > start; }));
}

TEST(Ledgers, FailTheSurvivorsOfADeathInTheMidstAndFreeTheirMemory) {
  const auto body = [](const Seat& seat) {
    {
      Lender lender(seat, seat.rank, Source::library);
      start_and_stall_rank_1(lender);
      if (seat.rank == 1) std::raise(SIGKILL);
      EXPECT_CUDA(cudaStreamSynchronize(lender.stream));
      EXPECT_THAT(lender.await_failure(tuttiRemoteError),
                  testing::AllOf(testing::HasSubstr("rank 1"), testing::HasSubstr("died")));
      // The other survivor keeps its communicator meanwhile, as it would in order to shrink.
      const int allocations = standin::live().allocations;
      lender.free();
      EXPECT_TRUE(eventually([&] { return standin::live().allocations == allocations - 1; }));
    }
    EXPECT_TRUE(eventually([] { return standin::live() == standin::Live{}; }));
  };
  EXPECT_THAT(ends_of_processes(3, body), testing::ElementsAre(0, -SIGKILL, 0));
}

TEST(Ledgers, NameARankThatAbortsAndFreesInTheMidstUnlessTheResultIsWhole) {
  on_processes(3, [](const Seat& seat) {
    Lender lender(seat, seat.rank, Source::library);
    start_and_stall_rank_1(lender);
    if (seat.rank == 1) {
      EXPECT_OK(tuttiCommAbort(std::exchange(lender.comm, nullptr)));
      lender.free();
      standin::stall_after(-1, 0);
      EXPECT_CUDA(cudaStreamSynchronize(lender.stream));
    } else if (lender.read(lender.out, kLoanCount) != sum_of(3, kLoanCount)) {
      EXPECT_THAT(lender.await_failure(tuttiRemoteError), testing::HasSubstr("rank 1"));
    }
  });
}

}  // namespace
}  // namespace tutti::test
