// Which of the kernel's paths a call takes, and what happens when a GPU stalls within one. Only the stand-in
// can show these.
#include <gmock/gmock.h>

#include <bit>
#include <cstring>
#include <functional>
#include <thread>
#include <utility>

#include "cuda/kernel/records.hpp"
#include "tests/gpu/rig.hpp"
#include "tests/standin/control.hpp"

namespace tutti::test {
namespace {

using standin::ScopedMachine;
using testing::HasSubstr;

cuda::Arguments last_launch() {
  cuda::Arguments arguments;
  const std::vector<std::byte> bytes = standin::last_arguments();
  std::memcpy(static_cast<void*>(&arguments), bytes.data(), sizeof arguments);
  return arguments;
}

// Floats of many sizes, whose sum depends on the order in which they are added.
Numbers rough_floats(int rank, std::size_t count) {
  Numbers numbers(count);
  for (std::size_t i = 0; i < count; ++i)
    numbers[i] = std::bit_cast<int>(static_cast<float>((i + 3) * (rank + 11) % 1009) /
                                    static_cast<float>(1 + (i + rank) % 97));
  return numbers;
}

using Collective = tuttiResult_t (*)(const Node&, std::size_t);
const std::vector<Collective> kAllCollectives = {
    [](const Node& at, std::size_t count) {
      return tuttiBroadcast(at.in, at.out, count, tuttiFloat32, 1, at.comm, at.stream);
    },
    [](const Node& at, std::size_t count) {
      return tuttiScatter(at.in, at.out, count, tuttiFloat32, 1, at.comm, at.stream);
    },
    [](const Node& at, std::size_t count) {
      return tuttiGather(at.in, at.out, count, tuttiFloat32, 1, at.comm, at.stream);
    },
    [](const Node& at, std::size_t count) {
      return tuttiReduce(at.in, at.out, count, tuttiFloat32, tuttiSum, 1, at.comm, at.stream);
    },
    [](const Node& at, std::size_t count) {
      return tuttiAllGather(at.in, at.out, count, tuttiFloat32, at.comm, at.stream);
    },
    [](const Node& at, std::size_t count) {
      return tuttiAllReduce(at.in, at.out, count, tuttiFloat32, tuttiAvg, at.comm, at.stream);
    },
    [](const Node& at, std::size_t count) {
      return tuttiReduceScatter(at.in, at.out, count, tuttiFloat32, tuttiSum, at.comm, at.stream);
    },
    [](const Node& at, std::size_t count) {
      return tuttiAlltoAll(at.in, at.out, count, tuttiFloat32, at.comm, at.stream);
    }};

// A rank with one team and two jobs runs them in turns, which only the interpreter can do.
void call_on_path(const Node& node, Collective collective, std::size_t count, bool is_small) {
  tuttiGroupStart();
  EXPECT_OK(collective(node, count));
  if (!is_small) {
    EXPECT_OK(tuttiSend(node.in, 1, tuttiInt32, node.rank, node.comm, node.stream));
    EXPECT_OK(tuttiRecv(node.out + kLarge - 1, 1, tuttiInt32, node.rank, node.comm, node.stream));
  }
  EXPECT_OK(tuttiGroupEnd());
  EXPECT_EQ(last_launch().is_small, is_small) << "on rank " << node.rank;
}

TEST(Paths, TheSmallMessagePathGivesTheInterpretersBitsAndMixesWithIt) {
  constexpr int kRanks = 4;
  const ScopedMachine machine({});
  for (const char* algorithm : {"auto", "all_reduce:two_shot,reduce:two_shot,broadcast:two_shot"}) {
    Rig rig(spread(kRanks), [&](int, tuttiConfig_t& config) {
      config.algorithm = algorithm;
      config.maxCTAs = 1;
    });
    for (const auto& [count, ll] : {std::pair{kSmall, true}, {4401, false}}) {
      for (const Node& node : rig.nodes) node.write(node.in, rough_floats(node.rank, kRanks * count));
      for (const Collective collective : kAllCollectives) {
        const auto results_with = [&, count = count, ll = ll](unsigned small_ranks) {
          for (const Node& node : rig.nodes) node.write(node.out, Numbers(kRanks * count));
          for (const Node& node : rig.nodes)
            call_on_path(node, collective, count, (small_ranks >> node.rank & 1) != 0);
          EXPECT_EQ(last_launch().tasks[0].ll, ll);
          std::vector<Numbers> results;
          for (const Node& node : rig.nodes) results.push_back(node.read(node.out, kRanks * count));
          return results;
        };
        const std::vector<Numbers> interpreted = results_with(0b0000);
        EXPECT_TRUE(results_with(0b1111) == interpreted) << algorithm << ", " << count;
        EXPECT_TRUE(results_with(0b0101) == interpreted) << algorithm << ", " << count;
      }
    }
  }
}

TEST(Paths, EveryJobOfAGroupOfSendsGetsATeamOfItsOwn) {
  const ScopedMachine machine({.block_threads = 256, .links = {}});
  Rig rig(spread(4), [](int, tuttiConfig_t& config) { config.maxCTAs = 1; });
  rig.fill(4 * kSmall);
  for (const Node& node : rig.nodes) {
    tuttiGroupStart();
    for (int peer = 0; peer < 4; ++peer) {
      tuttiSend(node.in + peer * kSmall, kSmall, tuttiInt32, peer, node.comm, node.stream);
      tuttiRecv(node.out + peer * kSmall, kSmall, tuttiInt32, peer, node.comm, node.stream);
    }
    ASSERT_OK(tuttiGroupEnd());
    EXPECT_TRUE(last_launch().is_small);
    EXPECT_EQ(last_launch().teams, 8);
  }
  for (const Node& node : rig.nodes) {
    for (int peer = 0; peer < 4; ++peer) {
      const Numbers sent = input_of(peer, (node.rank + 1) * kSmall);
      EXPECT_EQ(node.read(node.out + peer * kSmall, kSmall), Numbers(sent.end() - kSmall, sent.end()));
    }
  }
}

// The last reduction starts before its data has come, gives up on it, and is then done again in place.
TEST(Paths, ASmallReductionInPlaceIsRightWhenOnePeerIsLate) {
  const ScopedMachine machine({});
  Rig rig(spread(3));
  rig.fill(kSmall);
  const auto call = [&](int rank) {
    EXPECT_OK(tuttiAllReduce(rig[rank].in, rig[rank].in, kSmall, tuttiInt32, tuttiSum, rig[rank].comm,
                             rig[rank].stream));
  };
  call(0);
  call(1);
  const std::int64_t before = standin::spins();
  // On each of the two ranks 18 threads poll twice kSpinsPerReview times before they give up.
  ASSERT_TRUE(eventually([&] { return standin::spins() > before + 76'000; }));
  call(2);
  for (const Node& node : rig.nodes) EXPECT_EQ(node.read(node.in, kSmall), sum_of(3, kSmall));
}

// The late rank finds all its peers' data waiting, so none of its warps is held back from overwriting what
// another has yet to send.
TEST(Paths, CallsInPlaceOnSeveralWarpsMatchThoseOutOfPlaceWhenOneRankIsLate) {
  constexpr int kRanks = 3;
  constexpr int kRoot = 1;
  using Call = std::function<tuttiResult_t(const Node&, const int* in, int* out, std::size_t count)>;
  const std::vector<Call> calls = {
      [](const Node& at, const int* in, int* out, std::size_t count) {
        return tuttiAllReduce(in, out, count, tuttiInt32, tuttiSum, at.comm, at.stream);
      },
      [](const Node& at, const int* in, int* out, std::size_t count) {
        return tuttiReduce(in, out, count, tuttiInt32, tuttiSum, kRoot, at.comm, at.stream);
      },
      [](const Node& at, const int* in, int* out, std::size_t count) {
        return tuttiBroadcast(in, out, count, tuttiInt32, kRoot, at.comm, at.stream);
      },
      [](const Node& at, const int* in, int* out, std::size_t count) {
        return tuttiReduceScatter(in, out + at.rank * count, count, tuttiInt32, tuttiSum, at.comm, at.stream);
      },
      [](const Node& at, const int* in, int* out, std::size_t count) {
        return tuttiAllGather(in + at.rank * count, out, count, tuttiInt32, at.comm, at.stream);
      },
      [](const Node& at, const int* in, int* out, std::size_t count) {
        return tuttiAlltoAll(in, out, count, tuttiInt32, at.comm, at.stream);
      }};
  const ScopedMachine machine({.block_threads = 256, .links = {}});
  for (const char* algorithm : {"auto", "all_reduce:two_shot,reduce:two_shot,broadcast:two_shot", "ring"}) {
    Rig rig(spread(kRanks), [&](int, tuttiConfig_t& config) { config.algorithm = algorithm; });
    const auto results_of = [&](const Call& call, std::size_t count, bool in_place) {
      rig.fill(kRanks * count);
      for (const Node& node : rig.nodes) node.write(node.out, input_of(node.rank, kRanks * count));
      for (const Node& node : rig.nodes) {
        if (in_place && node.rank == kRanks - 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));
        EXPECT_OK(call(node, in_place ? node.out : node.in, node.out, count));
      }
      std::vector<Numbers> results;
      for (const Node& node : rig.nodes) results.push_back(node.read(node.out, kRanks * count));
      return results;
    };
    for (const std::size_t count :
         std::vector<std::size_t>{97, 256, 700, std::min<std::size_t>(9001, kLarge / kRanks)}) {
      for (const Call& call : calls) {
        EXPECT_TRUE(results_of(call, count, true) == results_of(call, count, false))
            << algorithm << ", count " << count << ", call " << &call - calls.data();
      }
    }
    if (conformance::kSanitized) break;  // so many threads are slow there
  }
}

// Rank 1 gives up on the root's message, part of which its next stage would pass on to rank 2.
TEST(Paths, ARankThatGaveUpWithinASmallMessagePassesNothingOn) {
  constexpr std::size_t kCount = 480;
  const ScopedMachine machine({});
  Rig rig(spread(3), [](int, tuttiConfig_t& config) { config.algorithm = "hierarchical"; });
  rig.fill(kCount);
  standin::stall_after(0, standin::chunk_bytes() + 256);
  for (const Node& node : rig.nodes) {
    ASSERT_OK(tuttiBroadcast(node.in, node.out, kCount, tuttiInt32, 0, node.comm, node.stream));
    EXPECT_TRUE(last_launch().is_small);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_OK(tuttiCommRevoke(rig[1].comm, 0));
  EXPECT_EQ(rig[1].read(rig[1].out, kCount), Numbers(kCount, -1));
  standin::stall_after(-1, 0);
  EXPECT_EQ(rig[2].read(rig[2].out, kCount), Numbers(kCount, -1));
}

// Rank 0's GPU stops after the header of its message and part of the data. Rank 1 passes that message on to
// rank 2.
TEST(Paths, ASenderThatStallsWithinAMessageIsNamedAndNoPartOfItPassesForAResult) {
  constexpr std::size_t kCount = 500;
  const ScopedMachine machine({});
  Rig rig(spread(3), [](int rank, tuttiConfig_t& config) {
    config.algorithm = "ring";
    config.timeoutMs = rank == 1 ? 1000 : 0;
  });
  rig.fill(kCount);
  standin::stall_after(0, standin::chunk_bytes() + 256);
  for (const Node& node : rig.nodes)
    ASSERT_OK(tuttiBroadcast(node.in, node.out, kCount, tuttiInt32, 0, node.comm, node.stream));
  for (const int rank : {1, 2}) {
    EXPECT_EQ(rig[rank].read(rig[rank].out, kCount), Numbers(kCount, -1));
    EXPECT_THAT(rig[rank].await_failure(tuttiRemoteError), HasSubstr("rank 1 is waiting for rank 0"));
  }
  standin::stall_after(-1, 0);
}

std::string algorithm_for(Rig& rig, std::size_t count) {
  std::vector<void*> buffers(rig.ranks());
  for (const Node& node : rig.nodes) {
    EXPECT_CUDA(cudaSetDevice(node.device));
    EXPECT_CUDA(cudaMalloc(&buffers[node.rank], count * sizeof(int)));
  }
  EXPECT_OK(rig.in_group([&](Node& node) {
    void* buffer = buffers[node.rank];
    return tuttiAllReduce(buffer, buffer, count, tuttiInt32, tuttiMax, node.comm, node.stream);
  }));
  for (void* buffer : buffers) EXPECT_CUDA(cudaFree(buffer));
  const char* algorithm = "";
  const char* transport = "";
  EXPECT_OK(tuttiCommLastRoute(rig[0].comm, &algorithm, &transport));
  return algorithm;
}

float estimate_of_a_send(const Node& node, int peer, std::size_t count) {
  tuttiSimInfo_t estimate = TUTTI_SIM_INFO_INITIALIZER;
  tuttiGroupStart();
  EXPECT_OK(tuttiSend(node.in, count, tuttiInt32, peer, node.comm, node.stream));
  EXPECT_OK(tuttiGroupSimulateEnd(&estimate));
  return estimate.estimatedTime;
}

TEST(Prices, ChooseOneShotForSmallAllReducesAndTwoShotForLargeOnes) {
  const ScopedMachine machine({});
  Rig rig(spread(8));
  EXPECT_EQ(algorithm_for(rig, 1024), "one_shot");
  EXPECT_EQ(algorithm_for(rig, 65'536), "two_shot");
}

TEST(Prices, MakeASendBetweenHostsDearerThanOneWithinAHost) {
  const Setting hosts("TUTTI_TEST_HOSTS", "aab");
  Rig rig(spread(3));
  for (const std::size_t count : {std::size_t{1}, kLarge})
    EXPECT_GT(estimate_of_a_send(rig[0], 2, count), 2 * estimate_of_a_send(rig[0], 1, count));
}

}  // namespace
}  // namespace tutti::test
