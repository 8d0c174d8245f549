// Every collective delivers the right elements, whatever the algorithm, ranks, root, count and placement.
#include <set>

#include "tests/conformance/algorithms.hpp"
#include "tests/conformance/script.hpp"

namespace tutti::conformance {
namespace {

using test::Layout;
using test::Member;
using test::Team;
using Ints = std::vector<std::int32_t>;

constexpr std::array kLayouts{Layout::threads, Layout::processes, Layout::one_thread};

Script every_collective(int ranks) {
  constexpr std::array kTypes{tuttiInt32, tuttiUint8, tuttiFloat64, tuttiBfloat16, tuttiFloat32};
  Script script;
  for (const Kind kind : kCollectives) {
    const std::set<int> roots = shape_of(kind).has_root() ? std::set{0, ranks / 2, ranks - 1} : std::set{0};
    for (const int root : roots) {
      for (const std::size_t count : {0, 1, std::max(ranks - 1, 2), 1031}) {
        for (const std::uint64_t in_place :
             {std::uint64_t{0}, kEveryRank, root % 2 == 0 ? kOddRanks : ~kOddRanks}) {
          const std::size_t turn = script.size();
          script.push_back({.kind = kind,
                            .count = count,
                            .type = kTypes.at(turn / 7 % kTypes.size()),
                            .root = root,
                            .in_place = in_place,
                            .null_if_unused = turn / 12 % 2 == 0,
                            .skew = static_cast<int>(turn / 2 % 4)});
        }
      }
    }
  }
  return script;
}

// The larger buffer holds about effort().large_bytes.
Call large_call(Kind kind, int ranks, std::uint64_t in_place) {
  const Shape& shape = shape_of(kind);
  const std::size_t blocks = shape.input_per_rank || shape.output_per_rank ? ranks : 1;
  return {.kind = kind,
          .count = effort().large_bytes / sizeof(float) / blocks + 3,
          .type = tuttiFloat32,
          .root = ranks - 1,
          .in_place = in_place};
}

class EveryAlgorithm : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, EveryAlgorithm, testing::ValuesIn(algorithm_choices()),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(EveryAlgorithm, IsRightOnThreads) {
  for (const int ranks : {1, 2, 3, 4, 5, 7, 8, 13}) {
    if (ranks <= effort().most_ranks)
      play({ranks, Layout::threads, GetParam()}, thinned(every_collective(ranks), ranks));
  }
}

TEST_P(EveryAlgorithm, IsRightFromOneThread) {
  for (const int ranks : {2, 5, 8}) {
    if (ranks <= effort().most_ranks)
      play({ranks, Layout::one_thread, GetParam()}, thinned(every_collective(ranks), ranks + 1));
  }
}

TEST_P(EveryAlgorithm, IsRightBetweenProcesses) {
  // Processes take turns on a shared GPU, at a millisecond or more a turn.
  const int thinning = std::max(effort().thinning, device_of(0) == TUTTI_NO_DEVICE ? 1 : 7);
  Script script = thinned(every_collective(3), 2, thinning);
  script.push_back(large_call(Kind::all_reduce, 3, kOddRanks));
  play({3, Layout::processes, GetParam()}, script);
}

class EveryFamily : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, EveryFamily, testing::Values("auto", "ring", "tree", "direct", "hierarchical"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(EveryFamily, IsRightWhenFifosWrap) {
  for (const int ranks : {2, 5}) {
    if (ranks > effort().most_ranks) continue;
    Script script;
    for (const Kind kind : kCollectives) script.push_back(large_call(kind, ranks, kOddRanks >> ranks / 4));
    play({ranks, ranks == 2 ? Layout::threads : Layout::one_thread, GetParam()}, script);
  }
}

TEST_P(EveryFamily, TakesAnyRoot) {
  const int ranks = std::min(6, effort().most_ranks);
  Script script;
  for (const Kind kind : {Kind::broadcast, Kind::bcast, Kind::scatter, Kind::gather, Kind::reduce}) {
    for (int root = 0; root < ranks; ++root) script.push_back({.kind = kind, .count = 19, .root = root});
  }
  play({ranks, Layout::threads, GetParam()}, script);
}

TEST(Collectives, AcceptNullBuffersWhenTheCountIsZero) {
  with_each_rank({2}, [](Member& me, Workspace& workspace) {
    for (const Kind kind : kCollectives)
      EXPECT_OK(invoke(kind, {.comm = me.comm, .stream = workspace.stream()})) << shape_of(kind).name;
    expect_usable(me.comm, workspace);
  });
}

// The same few buffers on every rank, for tests that feed one call's output to the next.
class Chain {
 public:
  static constexpr int kRanks = 4;

  Chain(Team& team, Workspaces& workspaces) : team_(team), workspaces_(workspaces) {}

  // A buffer's address on each rank.
  using Buffer = std::array<std::int32_t*, kRanks>;

  Buffer put(const std::function<Ints(int rank)>& contents) {
    Buffer buffer{};
    for (const Member& member : team_.members)
      buffer.at(member.rank) = workspaces_[member.rank]->put(contents(member.rank));
    return buffer;
  }

  Buffer zeros(std::size_t count) {
    return put([&](int) { return Ints(count); });
  }

  void call(Kind kind, const Buffer& from, const Buffer& to, std::size_t count, int root = 0) {
    EXPECT_OK(team_.together([&](Member& member) {
      return invoke(kind, {from.at(member.rank), to.at(member.rank), count, tuttiInt32, tuttiSum, root,
                           member.comm, workspaces_[member.rank]->stream()});
    }));
  }

  void exchange_by_sends(const Buffer& from, const Buffer& to, std::size_t count) {
    EXPECT_OK(tuttiGroupStart());
    for (const Member& member : team_.members) {
      tuttiStream_t stream = workspaces_[member.rank]->stream();
      for (int peer = 0; peer < kRanks; ++peer) {
        EXPECT_OK(
            tuttiSend(from.at(member.rank) + peer * count, count, tuttiInt32, peer, member.comm, stream));
        EXPECT_OK(tuttiRecv(to.at(member.rank) + peer * count, count, tuttiInt32, peer, member.comm, stream));
      }
    }
    EXPECT_OK(tuttiGroupEnd());
  }

  void expect(const char* what, const Buffer& buffer, const std::function<Ints(int rank)>& contents) {
    for (const Member& member : team_.members) {
      const Ints expected = contents(member.rank);
      EXPECT_EQ(workspaces_[member.rank]->get(buffer.at(member.rank), expected.size()), expected)
          << what << " on rank " << member.rank;
    }
  }

 private:
  Team& team_;
  Workspaces& workspaces_;
};

constexpr std::array kScales{1, 10, 100, 1000};

Ints scaled_1234(int rank) {
  const int scale = kScales.at(rank);
  return {scale, 2 * scale, 3 * scale, 4 * scale};
}

class FourRanks : public testing::TestWithParam<Layout> {
 protected:
  static void run(const std::function<void(Chain&, const Chain::Buffer& input)>& body) {
    with_teams({Chain::kRanks, GetParam()}, [&](Team& team, Workspaces& workspaces) {
      Chain chain(team, workspaces);
      const Chain::Buffer input = chain.put(scaled_1234);
      body(chain, input);
      chain.expect("the input", input, scaled_1234);
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, FourRanks, testing::ValuesIn(kLayouts), testing::PrintToStringParamName());

TEST_P(FourRanks, AllReduceIsReduceThenBroadcastAndReduceScatterThenAllGather) {
  run([](Chain& chain, const Chain::Buffer& input) {
    const auto sums = [](int) { return Ints{1111, 2222, 3333, 4444}; };
    const auto at_once = chain.zeros(4);
    const auto through_root = chain.zeros(4);
    const auto share = chain.zeros(1);
    const auto through_shares = chain.zeros(4);
    chain.call(Kind::all_reduce, input, at_once, 4);
    chain.call(Kind::reduce, input, through_root, 4, 2);
    chain.call(Kind::broadcast, through_root, through_root, 4, 2);
    chain.call(Kind::reduce_scatter, input, share, 1);
    chain.call(Kind::all_gather, share, through_shares, 1);
    chain.expect("all-reduce", at_once, sums);
    chain.expect("reduce, then broadcast", through_root, sums);
    chain.expect("reduce-scatter", share, [](int rank) { return Ints{1111 * (rank + 1)}; });
    chain.expect("reduce-scatter, then all-gather", through_shares, sums);
  });
}

TEST_P(FourRanks, AllGatherIsGatherThenBroadcast) {
  run([](Chain& chain, const Chain::Buffer& input) {
    const auto all = [](int) {
      return Ints{1, 2, 3, 4, 10, 20, 30, 40, 100, 200, 300, 400, 1000, 2000, 3000, 4000};
    };
    const auto at_once = chain.zeros(16);
    const auto through_root = chain.zeros(16);
    chain.call(Kind::all_gather, input, at_once, 4);
    chain.call(Kind::gather, input, through_root, 4, 1);
    chain.call(Kind::bcast, through_root, through_root, 16, 1);
    chain.expect("all-gather", at_once, all);
    chain.expect("gather, then broadcast", through_root, all);
  });
}

TEST_P(FourRanks, AllToAllIsGroupedSendsAndReceives) {
  run([](Chain& chain, const Chain::Buffer& input) {
    const auto transposed = [](int rank) {
      const int value = rank + 1;
      return Ints{value, 10 * value, 100 * value, 1000 * value};
    };
    const auto at_once = chain.zeros(4);
    const auto by_sends = chain.zeros(4);
    chain.call(Kind::all_to_all, input, at_once, 1);
    chain.exchange_by_sends(input, by_sends, 1);
    chain.expect("all-to-all", at_once, transposed);
    chain.expect("sends and receives", by_sends, transposed);
  });
}

}  // namespace
}  // namespace tutti::conformance
