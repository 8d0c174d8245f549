// Taking new ranks into a communicator. Each test's ranks share a `world`, which only carries the ids.
#include <csignal>
#include <numeric>

#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

using testing::ElementsAre;

// Gives a communicator of the first `ranks` ranks, and null on the others.
tuttiComm_t first_ranks(const Seat& seat, tuttiComm_t world, int ranks) {
  tuttiComm_t parent = nullptr;
  EXPECT_OK(tuttiCommSplit(world, seat.rank < ranks ? 0 : TUTTI_SPLIT_NOCOLOR, 0, &parent, nullptr));
  return parent;
}

tuttiUniqueId id_from(int maker, const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
  tuttiUniqueId id{};
  if (seat.rank == maker) {
    EXPECT_OK(tuttiCommGetUniqueId(parent, &id));
  }
  EXPECT_OK(tuttiBcast(&id, sizeof id, tuttiChar, maker, world, nullptr));
  return id;
}

// A rank with a parent is an old one, and any other joins as `rank`.
tuttiResult_t try_grow(tuttiComm_t parent, int ranks, const tuttiUniqueId* id, int rank, tuttiComm_t* grown,
                       tuttiConfig_t* config = nullptr) {
  if (parent) return tuttiCommGrow(parent, ranks, id, -1, grown, config);
  return tuttiCommGrow(nullptr, ranks, id, rank, grown, config);
}

void expect_ranks_in_order(tuttiComm_t comm, int rank, int ranks) {
  std::vector<int> expected(ranks);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(all_of_them(comm, rank), expected);
}

void destroy_all(std::initializer_list<tuttiComm_t> comms) {
  for (tuttiComm_t comm : comms) EXPECT_OK(tuttiCommDestroy(comm));
}

// All of the world's ranks below `ranks` take part. Gives null on the others.
tuttiComm_t grown_to(int ranks, const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
  const tuttiUniqueId id = id_from(0, seat, world, parent);
  tuttiComm_t grown = nullptr;
  if (seat.rank >= ranks) return grown;
  EXPECT_OK(try_grow(parent, ranks, &id, seat.rank, &grown));
  expect_ranks_in_order(grown, seat.rank, ranks);
  return grown;
}

void on_old_and_new(int old_ranks, int ranks,
                    const std::function<void(const Seat&, tuttiComm_t world, tuttiComm_t& parent)>& body) {
  on_processes(ranks, [&](const Seat& seat) {
    tuttiComm_t world = joined(seat);
    tuttiComm_t parent = first_ranks(seat, world, old_ranks);
    body(seat, world, parent);
    EXPECT_OK(barrier(world));
    destroy_all({parent, world});
  });
}

void expect_a_retry_to_work(int old_ranks, const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
  if (parent) expect_ranks_in_order(parent, seat.rank, old_ranks);
  destroy_all({grown_to(seat.ranks, seat, world, parent)});
}

TEST(Grow, AddsOneRankAndThenSeveralAndLeavesTheParentsUsable) {
  on_processes(5, [](const Seat& seat) {
    tuttiComm_t world = joined(seat);
    tuttiComm_t one = first_ranks(seat, world, 1);
    tuttiComm_t two = grown_to(2, seat, world, one);
    tuttiComm_t five = grown_to(5, seat, world, two);
    if (two) expect_ranks_in_order(two, seat.rank, 2);
    destroy_all({one, two, five, world});
  });
}

TEST(Grow, TakesTheIdFromAllOldRanksOrOneOrFromItsMaker) {
  on_old_and_new(2, 3, [](const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
    for (const int passers : {0b111, 0b110, 0b101, 0b100}) {
      const tuttiUniqueId id = id_from(1, seat, world, parent);
      tuttiComm_t grown = nullptr;
      EXPECT_OK(try_grow(parent, 3, (passers >> seat.rank & 1) != 0 ? &id : nullptr, seat.rank, &grown));
      expect_ranks_in_order(grown, seat.rank, 3);
      destroy_all({grown});
    }
    tuttiComm_t grown = nullptr;
    if (parent)
      expect_error(try_grow(parent, 3, nullptr, -1, &grown), tuttiInvalidUsage, "no rank of comm has an id");
  });
}

TEST(Grow, FollowsAShrink) {
  on_old_and_new(3, 3, [](const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
    int left_out = 2;
    tuttiComm_t smaller = nullptr;
    if (seat.rank != left_out) {
      EXPECT_OK(tuttiCommShrink(parent, &left_out, 1, &smaller, nullptr, TUTTI_SHRINK_ABORT));
    }
    destroy_all({grown_to(3, seat, world, smaller), smaller});
  });
}

TEST(Grow, WorksOnARevokedParent) {
  on_old_and_new(2, 3, [](const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
    EXPECT_OK(barrier(world));
    if (parent) {
      EXPECT_OK(tuttiCommRevoke(parent, 0));
    }
    destroy_all({grown_to(3, seat, world, parent)});
  });
}

TEST(Grow, NeedNotBlock) {
  on_old_and_new(2, 3, [](const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
    const tuttiUniqueId id = id_from(0, seat, world, parent);
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.blocking = 0;
    tuttiComm_t grown = nullptr;
    if (parent) {
      EXPECT_EQ(try_grow(parent, 3, &id, -1, &grown, &config), tuttiInProgress);
    }
    EXPECT_OK(barrier(world));
    if (!parent) {
      EXPECT_EQ(try_grow(parent, 3, &id, 2, &grown, &config), tuttiInProgress);
    }
    EXPECT_OK(state_after(tuttiInProgress, grown));
    int sum = seat.rank;
    tuttiAllReduce(&sum, &sum, 1, tuttiInt, tuttiSum, grown, nullptr);
    EXPECT_OK(state_after(tuttiInProgress, grown));
    EXPECT_EQ(sum, 3);
    destroy_all({grown});
  });
}

TEST(Grow, RefusesBadArguments) {
  tuttiComm_t parent = joined({0, 1, new_id()});
  tuttiUniqueId id{};
  tuttiComm_t grown = nullptr;
  const auto expect_refused = [](tuttiResult_t result, const char* words) {
    expect_error(result, tuttiInvalidArgument, words);
  };
  expect_refused(tuttiCommGetUniqueId(nullptr, &id), "comm");
  expect_refused(tuttiCommGetUniqueId(parent, nullptr), "uniqueId");
  expect_refused(tuttiCommGrow(parent, 2, &id, -1, &grown, nullptr), "did not come from");
  expect_refused(tuttiCommGrow(nullptr, 2, &id, 1, &grown, nullptr), "did not come from");
  ASSERT_OK(tuttiCommGetUniqueId(parent, &id));
  expect_refused(tuttiCommGrow(parent, 2, &id, -1, nullptr, nullptr), "newcomm");
  expect_refused(tuttiCommGrow(parent, 1, &id, -1, &grown, nullptr), "nRanks");
  expect_refused(tuttiCommGrow(parent, 2, &id, 1, &grown, nullptr), "Pass -1");
  expect_refused(tuttiCommGrow(nullptr, 2, nullptr, 1, &grown, nullptr), "uniqueId");
  for (const int rank : {-1, 0, 2})
    expect_refused(tuttiCommGrow(nullptr, 2, &id, rank, &grown, nullptr), "rank");
  EXPECT_OK(barrier(parent));
  destroy_all({parent});
}

TEST(Grow, FailsAllRanksIfOnePassesAnotherSize) {
  for (const int odd : {1, 2}) {
    on_old_and_new(2, 3, [&](const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
      SCOPED_TRACE(testing::Message() << "rank " << seat.rank << ", and the odd one is " << odd);
      const tuttiUniqueId id = id_from(0, seat, world, parent);
      tuttiComm_t grown = nullptr;
      EXPECT_NE(try_grow(parent, seat.rank == odd ? 4 : 3, &id, seat.rank, &grown), tuttiSuccess);
      EXPECT_EQ(grown, nullptr);
      expect_a_retry_to_work(2, seat, world, parent);
    });
  }
}

TEST(Grow, FailsAllRanksIfANewOneClaimsAnOldNumber) {
  on_old_and_new(2, 3, [](const Seat& seat, tuttiComm_t world, tuttiComm_t parent) {
    const tuttiUniqueId id = id_from(0, seat, world, parent);
    tuttiComm_t grown = nullptr;
    EXPECT_NE(try_grow(parent, 3, &id, 1, &grown), tuttiSuccess);
    EXPECT_THAT(tuttiGetLastError(nullptr), testing::HasSubstr("rank 1"));
    EXPECT_EQ(grown, nullptr);
    expect_a_retry_to_work(2, seat, world, parent);
  });
}

// The first grow cannot finish, since rank 3 stays away. That process is rank 2 of the second.
TEST(Grow, FailsIfANewRankDiesAndWorksWithANewId) {
  const std::vector<int> ends = ends_of_processes(4, [](const Seat& seat) {
    tuttiComm_t world = joined(seat);
    tuttiComm_t parent = first_ranks(seat, world, 2);
    const tuttiUniqueId first = id_from(0, seat, world, parent);
    const tuttiUniqueId second = id_from(0, seat, world, parent);
    hear_from_all(seat, world, 2);
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    tuttiComm_t grown = nullptr;
    if (seat.rank == 2) {
      config.blocking = 0;
      EXPECT_EQ(try_grow(nullptr, 4, &first, 2, &grown, &config), tuttiInProgress);
      std::this_thread::sleep_for(std::chrono::seconds(1));
      raise(SIGKILL);
    }
    if (parent) {
      // A rank that dies before any other has seen it is only late.
      config.timeoutMs = 10'000;
      expect_error(try_grow(parent, 4, &first, -1, &grown, &config), tuttiRemoteError, "rank 2");
      EXPECT_EQ(grown, nullptr);
      expect_ranks_in_order(parent, seat.rank, 2);
    }
    ASSERT_OK(try_grow(parent, 3, &second, 2, &grown));
    EXPECT_THAT(all_of_them(grown, seat.rank), ElementsAre(0, 1, 3));
    destroy_all({grown, parent});
    EXPECT_OK(tuttiCommAbort(world));
  });
  EXPECT_THAT(ends, ElementsAre(0, 0, -SIGKILL, 0));
}

TEST(Grow, FailsAllRanksIfAnOldOneAbortsEvenTheIdsMaker) {
  for (const int quitter : {0, 1}) {
    on_processes(3, [&](const Seat& seat) {
      tuttiComm_t world = joined(seat);
      tuttiComm_t parent = first_ranks(seat, world, 2);
      const tuttiUniqueId id = id_from(0, seat, world, parent);
      EXPECT_OK(barrier(world));
      tuttiComm_t grown = nullptr;
      if (seat.rank == quitter) {
        EXPECT_OK(tuttiCommAbort(std::exchange(parent, nullptr)));
      } else {
        expect_error(try_grow(parent, 3, &id, seat.rank, &grown), tuttiRemoteError,
                     "rank " + std::to_string(quitter));
      }
      EXPECT_EQ(grown, nullptr);
      EXPECT_OK(barrier(world));
      destroy_all({parent, world});
    });
  }
}

TEST(Grow, RefusesANewRankWhoseIdHasBeenUsed) {
  on_processes(2, [](const Seat& seat) {
    tuttiComm_t world = joined(seat);
    tuttiComm_t parent = first_ranks(seat, world, 1);
    const tuttiUniqueId id = id_from(0, seat, world, parent);
    tuttiComm_t grown = nullptr;
    tuttiComm_t again = nullptr;
    EXPECT_OK(try_grow(parent, 2, &id, 1, &grown));
    EXPECT_OK(barrier(world));
    if (!parent) {
      EXPECT_NE(try_grow(nullptr, 2, &id, 1, &again), tuttiSuccess);
    }
    EXPECT_OK(barrier(world));
    destroy_all({grown, parent, world});
  });
}

}  // namespace
}  // namespace tutti::test
