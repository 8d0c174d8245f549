// Ranks that disagree get an error that shows both sides, and never each other's data.
#include <functional>
#include <latch>
#include <vector>

#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

struct Mismatch {
  const char* name;
  // `odd` is true on the one rank that differs.
  std::function<tuttiResult_t(bool odd, float* data, tuttiComm_t)> call;
  std::vector<std::string> phrases;
};

constexpr std::size_t kLarge = 1 << 20;

Mismatch over_count(const char* name, std::size_t usual, std::size_t other) {
  return {name,
          [=](bool odd, float* data, tuttiComm_t comm) {
            return tuttiAllReduce(data, data, odd ? other : usual, tuttiFloat, tuttiSum, comm, nullptr);
          },
          {"all_reduce #1", "passed " + std::to_string(usual) + " float32",
           "passed " + std::to_string(other) + " float32", "same count"}};
}

std::vector<Mismatch> mismatches() {
  return {
      over_count("count", 1024, 1000),
      over_count("count_that_changes_the_algorithm", kLarge, 1),
      over_count("count_of_zero", 4, 0),
      {"type",
       [](bool odd, float* data, tuttiComm_t comm) {
         return tuttiAllReduce(data, data, 8, odd ? tuttiInt : tuttiFloat, tuttiSum, comm, nullptr);
       },
       {"8 int32", "8 float32", "same type"}},
      {"operator",
       [](bool odd, float* data, tuttiComm_t comm) {
         return tuttiAllReduce(data, data, 8, tuttiFloat, odd ? tuttiMax : tuttiSum, comm, nullptr);
       },
       {"passed max", "passed sum", "same operator"}},
      {"collective",
       [](bool odd, float* data, tuttiComm_t comm) {
         return odd ? tuttiAlltoAll(data, data, 8, tuttiFloat, comm, nullptr)
                    : tuttiAllReduce(data, data, 8, tuttiFloat, tuttiSum, comm, nullptr);
       },
       {"called all_to_all #1", "called all_reduce #1", "same order"}},
      {"two_roots_that_only_send",
       [](bool odd, float* data, tuttiComm_t comm) {
         return tuttiBcast(data, 8, tuttiFloat, odd ? 2 : 0, comm, nullptr);
       },
       {"broadcast #1", "root 0", "root 2"}},
      {"no_root_so_that_all_wait",
       [](bool odd, float* data, tuttiComm_t comm) {
         return tuttiBcast(data, 8, tuttiFloat, odd ? 0 : 2, comm, nullptr);
       },
       {"broadcast #1", "root 0", "root 2"}},
  };
}

class Disagreement : public testing::TestWithParam<const char*> {};

TEST_P(Disagreement, FailsEveryRankByItsNextCall) {
  const Setting algorithm("TUTTI_ALGO", GetParam());
  for (const Mismatch& mismatch : mismatches()) {
    on_threads(3, [&](const Seat& seat) {
      SCOPED_TRACE(mismatch.name);
      tuttiComm_t comm = joined(seat);
      std::vector<float> data(kLarge);
      tuttiResult_t result = mismatch.call(seat.rank == 2, data.data(), comm);
      if (result == tuttiSuccess) result = barrier(comm);
      for (const std::string& phrase : mismatch.phrases)
        expect_error(result, tuttiInvalidUsage, "rank 2", phrase);
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Algorithms, Disagreement, testing::Values("auto", "ring", "tree", "direct"));

// A send over RDMA lasts until its peer has the data.
auto succeeds_or_learns_early() {
  return testing::AnyOf(tuttiSuccess, std::getenv("SOFT_ROCE_GUEST") ? tuttiInvalidUsage : tuttiSuccess);
}

TEST(Disagreements, AReceiveOfAnotherSizeWritesNothingAndItsSenderLearnsNext) {
  for (const std::size_t sent : {0, 4, 16}) {
    std::latch refused(1);
    on_threads(2, [&](const Seat& seat) {
      tuttiComm_t comm = joined(seat);
      std::vector<int> data(16, seat.rank);
      if (seat.rank == 0) {
        EXPECT_THAT(tuttiSend(data.data(), sent, tuttiInt, 1, comm, nullptr), succeeds_or_learns_early());
        refused.wait();
      }
      const tuttiResult_t result = tuttiRecv(data.data(), 8, tuttiInt, 1 - seat.rank, comm, nullptr);
      if (seat.rank == 1) refused.count_down();
      expect_error(result, tuttiInvalidUsage, "recv #1 from rank 0",
                   "passed " + std::to_string(sent) + " int32", "rank 1 passed 8 int32");
      EXPECT_THAT(data, testing::Each(seat.rank));
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }
}

TEST(Disagreements, ARankThatOnlySentAndThenDestroysLearnsThere) {
  std::latch refused(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::array<int, 2> data{};
    const tuttiResult_t result = tuttiBcast(data.data(), 1 + seat.rank, tuttiInt, 0, comm, nullptr);
    if (seat.rank == 0) {
      EXPECT_THAT(result, succeeds_or_learns_early());
      refused.wait();
    } else {
      EXPECT_EQ(result, tuttiInvalidUsage);
      refused.count_down();
    }
    EXPECT_EQ(tuttiCommDestroy(comm), result == tuttiSuccess ? tuttiInvalidUsage : tuttiSuccess);
  });
}

TEST(Disagreements, AnUnevenAllToAllTakesNothingFromALaterOne) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    const std::array<std::size_t, 2> counts{1, 1};
    std::array<int, 2> in{};
    std::array<int, 2> out{};
    if (seat.rank == 1) tuttiBcast(in.data(), 1, tuttiInt, 1, comm, nullptr);
    expect_error(tuttiAlltoAllV(in.data(), counts.data(), out.data(), counts.data(), tuttiInt, comm, nullptr),
                 tuttiInvalidUsage, "called broadcast #1", "called all_to_all_v #1");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Disagreements, AmongRanksThatOnlySendAreFoundWithNoFurtherCall) {
  on_threads(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    int data = 0;
    tuttiBcast(&data, 1, tuttiInt, seat.rank, comm, nullptr);
    expect_error(async_error(comm), tuttiInvalidUsage, "broadcast #1", "same root");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Disagreements, AreFoundWhenOneRankWaitsAndTheOtherIsFarAhead) {
  on_threads(2, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    int data = 0;
    tuttiResult_t result = tuttiBcast(&data, 1 - seat.rank, tuttiInt, 1, comm, nullptr);
    for (int k = 0; k < 1000 && result == tuttiSuccess; ++k)
      result = tuttiBcast(&data, 0, tuttiInt, 0, comm, nullptr);
    if (result == tuttiSuccess) result = tuttiBcast(&data, 1, tuttiInt, 0, comm, nullptr);
    expect_error(result, tuttiInvalidUsage, "broadcast #1");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Disagreements, AreADeadlockThoughTheNeededCallIsQueuedInAGroup) {
  const Setting ring("TUTTI_ALGO", "ring");
  on_threads(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    std::array<int, 2> data{};
    tuttiGroupStart();
    if (seat.rank == 1) tuttiRecv(data.data(), 1, tuttiInt, 0, comm, nullptr);
    for (int k = 0; k < 2 && seat.rank != 1; ++k) tuttiBcast(&data.at(k), 1, tuttiInt, 2 * k, comm, nullptr);
    if (seat.rank == 2) tuttiBarrier(comm);  // in some rings its broadcasts need nothing of rank 1
    expect_error(tuttiGroupEnd(), tuttiInvalidUsage, "deadlock");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

// Rank 0's first wait names no rank, and so is part of no circle.
TEST(Disagreements, AreADeadlockThoughOnlyAGroupsSecondWaitShowsIt) {
  on_threads(3, [](const Seat& seat) {
    tuttiComm_t comm = joined(seat);
    int data = 0;
    tuttiGroupStart();
    if (seat.rank == 0) tuttiRecvTagged(&data, 1, tuttiInt, TUTTI_ANY_RANK, 0, nullptr, comm);
    seat.rank == 2 ? tuttiRecv(&data, 1, tuttiInt, 0, comm, nullptr) : tuttiBarrier(comm);
    expect_error(tuttiGroupEnd(), tuttiInvalidUsage, "deadlock");
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Disagreements, OnTheOrderOfTransfersAndCollectivesAreADeadlock) {
  using Calls = std::function<tuttiResult_t(int rank, std::vector<char>&, tuttiComm_t)>;
  const std::vector<std::pair<Calls, std::string>> circles = {
      {[](int rank, auto& data, auto comm) {
         return tuttiRecv(data.data(), 1, tuttiChar, (rank + 1) % 3, comm, nullptr);
       },
       "recv #1 from rank 2"},
      {[](int rank, auto& data, auto comm) {
         return tuttiSend(data.data(), data.size(), tuttiChar, (rank + 1) % 3, comm, nullptr);
       },
       "send #1 to rank 2"},
      {[](int rank, auto& data, auto comm) {
         return rank == 0 ? tuttiRecv(data.data(), 1, tuttiChar, 2, comm, nullptr) : tuttiBarrier(comm);
       },
       "barrier #1"}};
  for (const auto& circle : circles) {
    on_threads(3, [&](const Seat& seat) {
      tuttiComm_t comm = joined(seat);
      std::vector<char> data(32 << 20);
      expect_error(circle.first(seat.rank, data, comm), tuttiInvalidUsage, "deadlock", "rank 0",
                   circle.second);
      EXPECT_OK(tuttiCommDestroy(comm));
    });
  }
}

}  // namespace
}  // namespace tutti::test
