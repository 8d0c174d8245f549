// Ranks that die, stop or fork at awkward moments.
#include <fstream>

#include "tests/faults/fault_injector.hpp"
#include "tests/faults/holdings.hpp"
#include "tests/faults/stage.hpp"

namespace tutti::faults {
namespace {

int fatal_step = 0;

void die_at_fatal_step(int step) {
  if (step == fatal_step) raise(SIGKILL);
}

bool is_stopped(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line);
  return line.find(") T ") != std::string::npos;
}

// Rank 1 dies at that step of init or, if init has fewer, straight after it.
void die_in_init(const std::string& hosts, int step) {
  SCOPED_TRACE(fmt::format("step {}", step));
  play(hosts,
       [&](const Seat& seat) {
         fatal_step = step;
         if (seat.rank == 1) at_each_step(die_at_fatal_step);
         // So that rank 1 is the first of its host at odd steps, and mostly not at even ones.
         if ((seat.rank == 1) == (step % 2 == 0)) std::this_thread::sleep_for(30ms);
         tuttiComm_t comm = nullptr;
         const Clock::time_point start = Clock::now();
         tuttiResult_t result = tuttiCommInitRank(&comm, seat.ranks, seat.id, seat.rank);
         if (seat.rank == 1) raise(SIGKILL);
         if (result == tuttiSuccess) result = test::async_error(comm);
         EXPECT_EQ(result, tuttiRemoteError);
         // A rank that comes after the others have given up can only say that they are gone.
         const std::string text = tuttiGetLastError(comm);
         if (Clock::now() - start < 250ms || text.find("gave up or cannot be reached") == std::string::npos) {
           EXPECT_THAT(text, testing::ContainsRegex("^(init: )?rank 1 (\\(host ., pid [0-9]+\\) )?died"));
         }
         EXPECT_OK(tuttiCommDestroy(comm));
       },
       {0, -SIGKILL});
}

TEST(DeathInInit, AtEachStepFailsEverySurvivorAndNamesTheDeadRank) {
  for (const char* hosts : {"aaa", "aab", "abc"})
    side_by_side(kSanitized ? 6 : 16, [&](int step) { die_in_init(hosts, step); });
}

TEST(DeathInInit, IsNoticedWhileAnotherRankHasNotCome) {
  play_on_both(3,
               [](const Seat& seat) {
                 if (seat.rank == 2) return;
                 if (seat.rank == 1) at_each_step(die_at_fatal_step);
                 tuttiComm_t comm = nullptr;
                 expect_error(tuttiCommInitRank(&comm, seat.ranks, seat.id, seat.rank), tuttiRemoteError,
                              "rank 1 ", "died");
               },
               {0, -SIGKILL});
}

// The leader of a shrink dies at each of its sends, so also when it has told only some ranks of its verdict.
TEST(DeathInShrink, LeavesAllSurvivorsWithTheSameOutcome) {
  side_by_side(kSanitized ? 4 : 24, [](int index) {
    const Shared<std::array<std::atomic<int>, 4>> outcomes;
    play("abcd",
         [&](const Seat& seat) {
           static std::atomic<int> sends_left = -1;
           at_each_step([](int) {
             if (sends_left >= 0 && sends_left-- == 0) raise(SIGKILL);
           });
           tuttiComm_t comm = test::joined(seat);
           test::hear_from_all(seat, comm, 0);
           if (seat.rank == 0) sends_left = 4 * index;
           tuttiComm_t copy = nullptr;
           outcomes->at(seat.rank) = tuttiCommShrink(comm, nullptr, 0, &copy, nullptr, TUTTI_SHRINK_DEFAULT);
           if (seat.rank == 0) raise(SIGKILL);
           if (copy) {
             EXPECT_OK(tuttiCommAbort(std::exchange(comm, copy)));
           }
           ASSERT_TRUE(eventually([&] { return !test::failed_ranks(comm).empty(); }));
           comm = without_the_failed(comm);
           EXPECT_THAT(test::all_of_them(comm, seat.rank), ElementsAre(1, 2, 3));
           EXPECT_OK(tuttiCommDestroy(comm));
         },
         {-SIGKILL});
    EXPECT_EQ(outcomes->at(1), outcomes->at(2));
    EXPECT_EQ(outcomes->at(1), outcomes->at(3));
  });
}

TEST(AStoppedRank, IsNamedAsSuchAtTheTimeout) {
  play_on_both(3, [](const Seat& seat) {
    if (seat.rank == 0) setenv("TUTTI_TIMEOUT", "3", 1);
    tuttiComm_t comm = test::joined(seat);
    const std::vector<int> pids = test::all_of_them(comm, getpid());
    if (seat.rank == 1) {
      raise(SIGSTOP);
      EXPECT_EQ(test::async_error(comm), tuttiRemoteError);
    } else {
      ASSERT_TRUE(seat.rank != 0 || eventually([&] { return is_stopped(pids[1]); }));
      expect_error(tuttiBarrier(comm), tuttiRemoteError, "barrier #2: rank 0 is waiting for rank 1 (host ",
                   fmt::format("pid {})", pids[1]), "does not answer, so it may be stopped");
      EXPECT_THAT(test::failed_ranks(comm), testing::IsEmpty());
      if (seat.rank == 0) kill(pids[1], SIGCONT);
    }
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

// `parts` has a letter for each rank: it is dead, stopped, or running.
void die_among_the_stopped(const std::string& hosts, const std::string& parts) {
  const Shared<std::atomic<int>> ready;
  const Shared<std::atomic<int>> heard;
  const int victim = parts.find('d');
  std::vector<int> ends(hosts.size());
  ends[victim] = -SIGKILL;
  const auto body = [&](const Seat& seat) {
    tuttiComm_t comm = test::joined(seat);
    const std::vector<int> pids = test::all_of_them(comm, getpid());
    ++*ready;
    if (seat.rank == victim) {
      for (int rank = 0; rank < seat.ranks; ++rank)
        ASSERT_TRUE(eventually(
            [&] { return *ready == seat.ranks && is_stopped(pids[rank]) == (parts[rank] == 's'); }));
      raise(SIGKILL);
    }
    if (parts[seat.rank] == 's') raise(SIGSTOP);
    expect_error(test::async_error(comm), tuttiRemoteError, fmt::format("pid {}) died", pids[victim]));
    if (++*heard == std::ranges::count(parts, 'r')) {
      for (int rank = 0; rank < seat.ranks; ++rank) {
        if (parts[rank] == 's') kill(pids[rank], SIGCONT);
      }
    }
    EXPECT_OK(tuttiCommDestroy(comm));
  };
  play(hosts, body, ends);
}

TEST(DeathNotices, BypassStoppedRanks) {
  // The last has all but one of the dead rank's neighbours stopped.
  constexpr std::array kCasts{std::pair{"aaa", "sdr"}, std::pair{"aabb", "sdsr"},
                              std::pair{"aaaaaaab", "ssdsssrr"}, std::pair{"abcdefgh", "dssrrrss"}};
  side_by_side(kCasts.size(),
               [&](int cast) { die_among_the_stopped(kCasts.at(cast).first, kCasts.at(cast).second); });
}

TEST(AForkedChild, IsRefusedItsParentsCommunicatorAndDoesNotDisturbIt) {
  play_on_both(2, [](const Seat& seat) {
    tuttiComm_t comm = test::joined(seat);
    EXPECT_OK(tuttiBarrier(comm));
    side_by_side(2, [&](int tidy) {
      expect_error(tuttiBarrier(comm), tuttiInvalidUsage, "belongs to the process that forked this one");
      // The sanitizers cannot follow threads, or find leaks, after such a fork.
      if (kSanitized) return;
      tuttiComm_t own = nullptr;
      ASSERT_OK(tuttiCommInitAll(&own, 1, nullptr));
      EXPECT_THAT(test::all_of_them(own, 7), ElementsAre(7));
      if (tidy != 0) {
        EXPECT_OK(tuttiCommDestroy(comm));
      }
      std::exit(testing::Test::HasFailure() ? 1 : 0);
    });
    std::this_thread::sleep_for(300ms);  // several looks for the dead
    expect_every_call_right(comm);
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

TEST(Abort, EndsAShrinkInAnotherThreadAndLeavesNothing) {
  play_on_both(2, [](const Seat& seat) {
    const Holdings before = Holdings::now();
    tuttiComm_t comm = test::joined(seat);
    if (seat.rank == 0) {
      const std::jthread aborter([&] {
        std::this_thread::sleep_for(100ms);
        EXPECT_OK(tuttiCommAbort(comm));
      });
      tuttiComm_t copy = nullptr;
      expect_error(tuttiCommShrink(comm, nullptr, 0, &copy, nullptr, 0), tuttiInvalidArgument, "aborted");
    } else {
      expect_error(tuttiBarrier(comm), tuttiRemoteError, "rank 0", "has left");
      EXPECT_OK(tuttiCommDestroy(comm));
    }
    EXPECT_EQ(before.leaks(), "");
  });
}

}  // namespace
}  // namespace tutti::faults
