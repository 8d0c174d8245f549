// Collectives whose blocks differ in length.
#include <gmock/gmock.h>

#include <numeric>

#include "tests/conformance/workspace.hpp"

namespace tutti::conformance {
namespace {

using Counts = std::vector<std::size_t>;
using PairCount = std::function<std::size_t(int from, int to)>;

// Several tiles, on the host and in each of a GPU's stripes.
constexpr std::size_t kLongBlock = kSanitized ? 70'001 : 700'001;

// The blocks end to end. Each element tells its block and its place there.
template <typename Value>
std::vector<int> blocks_of(const Counts& counts, Value value) {
  std::vector<int> all;
  for (int block = 0; block < std::ssize(counts); ++block) {
    for (std::size_t k = 0; k < counts[block]; ++k) all.push_back(value(block, static_cast<int>(k)));
  }
  return all;
}

// An empty buffer is NULL, as an empty tensor's is.
int* put_or_null(Workspace& workspace, const std::vector<int>& values) {
  return values.empty() ? nullptr : workspace.put(values);
}

void expect_holds(Workspace& workspace, const int* buffer, const std::vector<int>& expected) {
  EXPECT_TRUE(expected.empty() || workspace.get(buffer, expected.size()) == expected);
}

void reduce_scatter_then_all_gather(test::Member& me, Workspace& workspace, const Counts& counts,
                                    bool in_place) {
  const auto ranks = static_cast<int>(counts.size());
  workspace.clear();
  int* all =
      put_or_null(workspace, blocks_of(counts, [&](int block, int k) { return k + (block << me.rank); }));
  int* own = in_place ? all + std::reduce(counts.begin(), counts.begin() + me.rank)
                      : put_or_null(workspace, std::vector(counts[me.rank], -1));
  ASSERT_OK(tuttiReduceScatterV(all, own, counts.data(), tuttiInt, tuttiSum, me.comm, workspace.stream()));
  ASSERT_OK(tuttiAllGatherV(own, all, counts.data(), tuttiInt, me.comm, workspace.stream()));
  expect_holds(workspace, all,
               blocks_of(counts, [&](int block, int k) { return ranks * k + block * ((1 << ranks) - 1); }));
}

class UnevenBy : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, UnevenBy,
                         testing::Values("auto", "ring", "tree", "direct", "hierarchical", "two_level"),
                         [](const auto& test) { return test.param; });

TEST_P(UnevenBy, AllGatherAndReduceScatterInAndOutOfPlace) {
  with_each_rank({.ranks = 5, .algorithm = GetParam(), .bytes = 9 * kLongBlock},
                 [](test::Member& me, Workspace& workspace) {
                   bool in_place = false;
                   for (const Counts& counts :
                        {Counts{3, 0, 7, 1, 64}, Counts{3, 0, kLongBlock, 1, 0}, Counts{0, 0, 0, 0, 0},
                         Counts{9, 9, 9, 9, 9}, Counts{4096, 40'000, 0, 1024, 32'768}, Counts{0, 5, 0, 0, 0},
                         Counts{40'001, 3, 0, 33'333, 1}}) {
                     SCOPED_TRACE(testing::PrintToString(counts));
                     reduce_scatter_then_all_gather(me, workspace, counts, in_place = !in_place);
                   }
                 });
}

struct Exchange {
  Exchange(int rank, int ranks, Workspace& workspace, const PairCount& count) {
    for (int peer = 0; peer < ranks; ++peer) {
      sent.push_back(count(rank, peer));
      received.push_back(count(peer, rank));
    }
    in = put_or_null(workspace, blocks_of(sent, [&](int to, int k) { return 100 * k + 10 * rank + to; }));
    expected = blocks_of(received, [&](int from, int k) { return 100 * k + 10 * from + rank; });
    out = put_or_null(workspace, std::vector(expected.size(), -1));
  }
  tuttiResult_t call(tuttiComm_t comm, tuttiStream_t stream) const {
    return tuttiAlltoAllV(in, sent.data(), out, received.data(), tuttiInt, comm, stream);
  }

  Counts sent;
  Counts received;
  std::vector<int> expected;
  int* in;
  int* out;
};

// The first is of every size at once. In the next two, rank 0 alone sees equal counts.
const std::vector<PairCount> kPairCounts{
    [](int from, int to) { return Counts{3, 0, kLongBlock, 1000, 64, 20'000, 1}[(2 * from + to) % 7]; },
    [](int from, int to) { return from == 0 || to == 0 ? 100 : 5000 * from + to; },
    [](int from, int to) { return from == 0 || to == 0 ? 40'000 : from + to; },
    [](int from, int to) { return from == 1 || to == 1 ? 0 : 16 * from + to; },
    [](int, int) { return 0; },
    [](int, int) { return 256; }};

TEST(Uneven, AllToAllTakesAnyCountForEachPair) {
  with_each_rank({.ranks = 4, .bytes = 10 * kLongBlock + (1 << 20)},
                 [](test::Member& me, Workspace& workspace) {
                   for (const PairCount& count : kPairCounts) {
                     SCOPED_TRACE(&count - kPairCounts.data());
                     workspace.clear();
                     const Exchange exchange(me.rank, 4, workspace, count);
                     for (int repeat = 0; repeat < 3; ++repeat)
                       ASSERT_OK(exchange.call(me.comm, workspace.stream()));
                     expect_holds(workspace, exchange.out, exchange.expected);
                   }
                 });
}

TEST(Uneven, OneThreadMayGroupManyCallsOfAllRanks) {
  constexpr int kCalls = 7;
  with_teams({.ranks = 3, .layout = test::Layout::one_thread}, [](test::Team& team, Workspaces& workspaces) {
    std::vector<Exchange> exchanges;
    exchanges.reserve(3 * kCalls);
    for (int k = 0; k < 3 * kCalls; ++k)
      exchanges.emplace_back(k % 3, 3, *workspaces[k % 3],
                             [&](int from, int to) { return k / 3 * from + 3 * to; });
    ASSERT_OK(tuttiGroupStart());
    for (int k = 0; k < 3 * kCalls; ++k)
      EXPECT_OK(exchanges[k].call(team.members[k % 3].comm, workspaces[k % 3]->stream()));
    ASSERT_OK(tuttiGroupEnd());
    for (int k = 0; k < 3 * kCalls; ++k)
      expect_holds(*workspaces[k % 3], exchanges[k].out, exchanges[k].expected);
  });
}

TEST(Uneven, ARankMustReceiveFromItselfWhatItSends) {
  with_each_rank({1}, [](test::Member& me, Workspace& workspace) {
    Exchange exchange(0, 1, workspace, [](int, int) { return 2; });
    exchange.received[0] = 1;
    EXPECT_EQ(exchange.call(me.comm, workspace.stream()), tuttiInvalidArgument);
    EXPECT_THAT(tuttiGetLastError(nullptr), testing::HasSubstr("sendcounts[0] is 2 and recvcounts[0] is 1"));
  });
}

// Rank 0 needs data of the call in which rank 1 differs, so it must fail in that call.
void expect_refused_by_rank_0(
    const std::function<tuttiResult_t(test::Member&, int* data, tuttiStream_t)>& call,
    const std::string& phrase) {
  with_each_rank({2}, [&](test::Member& me, Workspace& workspace) {
    int* data = workspace.put(std::vector(64, 1));
    tuttiResult_t result = call(me, data, workspace.stream());
    workspace.download();
    if (result == tuttiSuccess && me.rank == 0) tuttiCommGetAsyncError(me.comm, &result);
    if (me.rank == 0) {
      EXPECT_EQ(result, tuttiInvalidUsage);
      EXPECT_THAT(tuttiGetLastError(nullptr), testing::HasSubstr(phrase));
    }
    // Rank 1 stays until then, or rank 0 could find only that it has left.
    EXPECT_EQ(tuttiBarrier(me.comm), tuttiInvalidUsage);
  });
}

TEST(Uneven, CountsThatDifferAreAnError) {
  for (const Counts& other : {Counts{2, 0}, Counts{2, 2}, Counts{3, 2}, Counts{0, 0}}) {
    const Counts usual{2, 3};
    expect_refused_by_rank_0(
        [&](test::Member& me, int* data, tuttiStream_t stream) {
          return tuttiReduceScatterV(data, data + 32, (me.rank == 1 ? other : usual).data(), tuttiInt,
                                     tuttiSum, me.comm, stream);
        },
        "the same counts");
  }
}

TEST(Uneven, APairThatDiffersIsAnErrorThatGivesBothCounts) {
  expect_refused_by_rank_0(
      [](test::Member& me, int* data, tuttiStream_t stream) {
        const Counts sent{me.rank == 1 ? 5U : 1U, 1};
        const Counts received{1, me.rank == 0 ? 4U : 1U};
        return tuttiAlltoAllV(data, sent.data(), data + 32, received.data(), tuttiInt, me.comm, stream);
      },
      "passed 5 int32, rank 0 passed 4 int32");
}

}  // namespace
}  // namespace tutti::conformance
