// Tests here change the state of whole processes, so they run in forked ones. The test's own process stays
// out of the library, and so has no threads. EXPECT and ASSERT work in every body.
#pragma once

#include <deque>

#include "tests/faults/child.hpp"
#include "tests/faults/trial.hpp"
#include "tests/host/support.hpp"
#include "tests/skip.hpp"

namespace tutti::faults {

using test::expect_error;
using test::Seat;
using testing::Each;
using testing::ElementsAre;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// Starts the processes, runs `meanwhile`, and gives their ends as Child does.
inline std::vector<int> ends_of(
    int count, const std::function<void(int)>& body, const std::function<void()>& meanwhile = [] {}) {
  std::deque<Child> children;
  for (int index = 0; index < count; ++index) {
    children.emplace_back([&] {
      alarm(240);  // ends a hang
      const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
      const int before = result.total_part_count();
      body(index);
      return result.total_part_count() == before ? 0 : 1;
    });
  }
  meanwhile();
  std::vector<int> ends;
  ends.reserve(count);
  for (Child& child : children) ends.push_back(child.wait());
  return ends;
}

inline void side_by_side(int count, const std::function<void(int)>& body) {
  EXPECT_THAT(ends_of(count, body), Each(0));
}

// `hosts` has a letter for each rank. The id comes from a process that is no rank. Each rank must end as
// given, or else with 0.
inline void play(const std::string& hosts, const test::SeatBody& body, std::vector<int> ends = {}) {
  SCOPED_TRACE("hosts " + hosts);
  ends.resize(hosts.size());
  side_by_side(1, [&](int) {
    const SharedId id;
    const auto rank_body = [&](int rank) {
      setenv("TUTTI_HOSTID", hosts.substr(rank, 1).c_str(), 1);
      body({rank, static_cast<int>(hosts.size()), id.get()});
    };
    EXPECT_EQ(ends_of(hosts.size(), rank_body, [&] { id.make(); }), ends);
  });
}

inline std::string hosts_for(int ranks, bool apart) {
  return apart ? std::string("abcdefgh", ranks) : std::string(ranks, 'a');
}

// Over shared memory and over TCP, at once.
inline void play_on_both(int ranks, const test::SeatBody& body, const std::vector<int>& ends = {}) {
  side_by_side(2, [&](int apart) { play(hosts_for(ranks, apart != 0), body, ends); });
}

// The large size is past any FIFO.
inline void expect_every_call_right(tuttiComm_t comm) {
  for (int kind = 0; kind < Trial::kKinds; ++kind) {
    for (const std::size_t count : {3, 300'007})
      EXPECT_OK((Trial{static_cast<Trial::Kind>(kind), count, 1}.run(comm)));
  }
}

inline tuttiComm_t without_the_failed(tuttiComm_t comm) {
  std::vector<int> failed = test::failed_ranks(comm);
  tuttiComm_t smaller = nullptr;
  EXPECT_OK(tuttiCommShrink(comm, failed.data(), failed.size(), &smaller, nullptr, TUTTI_SHRINK_ABORT));
  EXPECT_OK(tuttiCommDestroy(comm));
  return smaller;
}

class AsRoot : public testing::Test {
 protected:
  void SetUp() override {
    const auto try_it = [](int) {
      _exit(getuid() == 0 && unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID) == 0 ? 0 : 1);
    };
    if (ends_of(1, try_it).front() != 0) SKIP_FOR_LACK_OF("root, with the right to make namespaces");
  }
};

}  // namespace tutti::faults
