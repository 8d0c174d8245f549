// GPU memory between pretend hosts, on real GPUs and on the stand-in.
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>
#include <utility>

#include "tests/gpu/rig.hpp"

namespace tutti::test {
namespace {

using std::chrono::milliseconds;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// Made before CUDA starts, so it ends after CUDA has.
struct SlowExit {
  milliseconds delay{};
  ~SlowExit() { std::this_thread::sleep_for(delay); }
} slow_exit;

class Proxies : public testing::Test {
 protected:
  Setting transport{"TUTTI_TRANSPORT", "cuda_ipc,shm,tcp"};
  Setting two_hosts{"TUTTI_TEST_HOSTS", "ab"};
};

void destroy(Node& node) { EXPECT_OK(tuttiCommDestroy(std::exchange(node.comm, nullptr))); }

std::vector<std::string> transports_of(int ranks) {
  Rig rig(std::vector<int>(ranks, 0));
  for (const std::size_t count : {kSmall, kLarge}) rig.expect_all_reduce_works(count);
  std::vector<std::string> names;
  for (const Node& node : rig.nodes) names.push_back(node.transport());
  return names;
}

bool is_stopped(pid_t process) {
  const std::filesystem::directory_iterator threads("/proc/" + std::to_string(process) + "/task");
  return std::ranges::all_of(threads, [](const auto& thread) {
    std::string stat;
    std::getline(std::ifstream(thread.path() / "stat"), stat);
    return stat.find(") T ") != std::string::npos;
  });
}

// Descriptors by the name of their socket, which is never used again.
std::map<std::string, int> own_sockets() {
  std::map<std::string, int> sockets;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::string target = std::filesystem::read_symlink(entry, closed);
    if (target.starts_with("socket:")) sockets[target] = std::stoi(entry.path().filename());
  }
  return sockets;
}

TEST_F(Proxies, ServeOnlyThePeersOnOtherHosts) {
  const Setting hosts("TUTTI_TEST_HOSTS", "aab");
  const Setting everyone("TUTTI_ALGO", "direct");
  EXPECT_THAT(transports_of(3), ElementsAre("cuda_p2p+tcp", "cuda_p2p+tcp", "tcp"));
}

TEST_F(Proxies, ServeAHostsOwnRanksWhenCudaIpcIsLeftOut) {
  const Setting hosts("TUTTI_TEST_HOSTS", "a");
  for (const char* allowed : {"tcp", "shm,tcp"}) {
    const Setting forced("TUTTI_TRANSPORT", allowed);
    EXPECT_THAT(transports_of(2), Each("tcp")) << allowed;
  }
  const Setting forced("TUTTI_TRANSPORT", "shm");
  Rig rig({0, 0});
  EXPECT_EQ(rig[0].all_reduce(kSmall), tuttiInvalidArgument);
  EXPECT_THAT(tuttiGetLastError(nullptr), HasSubstr("Add cuda_ipc or tcp"));
}

TEST_F(Proxies, CarryReplaysThatComeWithNoCallAfterAPause) {
  const Setting hosts("TUTTI_TEST_HOSTS", "aabb");
  const Setting everyone("TUTTI_ALGO", "direct");
  on_processes(4, [](const Seat& seat) {
    Node node(seat.rank, spread(4)[seat.rank]);
    Node spare(seat.rank, node.device);
    node.join(seat);
    const int across = (seat.rank + 2) % 4;
    const Graph graph(node.stream, [&] {
      EXPECT_OK(node.all_reduce(kLarge));
      tuttiGroupStart();
      tuttiSend(node.in, kSmall, tuttiInt32, across, node.comm, node.stream);
      tuttiRecv(spare.out, kSmall, tuttiInt32, across, node.comm, node.stream);
      EXPECT_OK(tuttiGroupEnd());
    });
    for (int round = 0; round < 3; ++round) {
      std::this_thread::sleep_for(milliseconds(150));
      node.write(node.in, input_of(node.rank, kLarge, round));
      graph.launch(node.stream);
      EXPECT_EQ(node.read(node.out, kLarge), sum_of(4, kLarge, round));
      EXPECT_EQ(node.read(spare.out, kSmall), input_of(across, kSmall, round));
    }
    EXPECT_EQ(node.transport(), "cuda_ipc+tcp");
    destroy(node);
  });
}

TEST_F(Proxies, DeliverASendAtExitAndOutliveCuda) {
  on_processes(2, [](const Seat& seat) {
    Node node(seat.rank, spread(2)[seat.rank]);
    node.join(seat);
    if (seat.rank == 0) {
      node.write(node.in, input_of(0, kSmall));
      EXPECT_OK(tuttiSend(node.in, kSmall, tuttiInt32, 1, std::exchange(node.comm, nullptr), node.stream));
      EXPECT_CUDA(cudaStreamSynchronize(node.stream));
      slow_exit.delay = milliseconds(300);
    } else {
      std::this_thread::sleep_for(milliseconds(600));
      EXPECT_OK(tuttiRecv(node.out, kSmall, tuttiInt32, 0, node.comm, node.stream));
      EXPECT_EQ(node.read(node.out, kSmall), input_of(0, kSmall));
      destroy(node);
    }
  });
}

TEST_F(Proxies, HoldDestroyBackUntilAStoppedPeerHasTheSend) {
  on_processes(2, [](const Seat& seat) {
    Node node(seat.rank, spread(2)[seat.rank]);
    node.join(seat);
    node.expect_all_reduce_works(2, kSmall);
    EXPECT_OK(tuttiBarrier(node.comm));  // until then rank 1's proxy may still hold data that rank 0 needs
    pid_t peer = getpid();
    EXPECT_OK(tuttiBroadcast(&peer, &peer, 1, tuttiInt32, 1, node.comm, nullptr));
    if (seat.rank == 1) {
      std::raise(SIGSTOP);
      EXPECT_OK(tuttiRecv(node.out, kSmall, tuttiInt32, 0, node.comm, node.stream));
      EXPECT_EQ(node.read(node.out, kSmall), input_of(0, kSmall));
      return destroy(node);
    }
    EXPECT_TRUE(eventually([&] { return is_stopped(peer); }));
    EXPECT_OK(tuttiSend(node.in, kSmall, tuttiInt32, 1, node.comm, node.stream));
    EXPECT_CUDA(cudaStreamSynchronize(node.stream));
    const auto destroyed = std::async(std::launch::async, destroy, std::ref(node));
    EXPECT_EQ(destroyed.wait_for(milliseconds(500)), std::future_status::timeout);
    kill(peer, SIGCONT);
  });
}

TEST_F(Proxies, BlameASilentPeerForALostLinkOnlyOnceItHasAnswered) {
  on_processes(2, [](const Seat& seat) {
    Node node(seat.rank, spread(2)[seat.rank]);
    node.join(seat);
    pid_t peer = getpid();
    EXPECT_OK(tuttiBroadcast(&peer, &peer, 1, tuttiInt32, 1, node.comm, nullptr));
    const std::map<std::string, int> older = own_sockets();
    int token = 0;
    EXPECT_OK(tuttiBroadcast(&token, &token, 1, tuttiInt32, 0, node.comm, nullptr));
    node.expect_all_reduce_works(2, kSmall);
    EXPECT_OK(tuttiAllReduce(&token, &token, 1, tuttiInt32, tuttiSum, node.comm, nullptr));
    if (seat.rank == 1) {
      std::raise(SIGSTOP);
      EXPECT_THAT(node.await_failure(tuttiRemoteError), HasSubstr("rank 0"));
      return;
    }
    EXPECT_TRUE(eventually([&] { return is_stopped(peer); }));
    for (const auto& [name, descriptor] : own_sockets()) {
      if (!older.contains(name)) shutdown(descriptor, SHUT_RDWR);
    }
    EXPECT_OK(node.all_reduce(kSmall));
    std::this_thread::sleep_for(milliseconds(1500));
    EXPECT_EQ(cudaStreamQuery(node.stream), cudaErrorNotReady);
    kill(peer, SIGCONT);
    EXPECT_THAT(node.await_failure(tuttiRemoteError),
                AllOf(HasSubstr("the link between rank 0 and rank 1"), HasSubstr("Both ranks are alive")));
  });
}

TEST_F(Proxies, FailASendThatCouldNotLeaveThoughItsKernelEnded) {
  Rig rig(spread(2));
  destroy(rig[1]);
  ASSERT_OK(tuttiSend(rig[0].in, kSmall, tuttiInt32, 1, rig[0].comm, rig[0].stream));
  EXPECT_EQ(tuttiCommFinalize(rig[0].comm), tuttiRemoteError);
  EXPECT_THAT(tuttiGetLastError(nullptr), AllOf(HasSubstr("send"), HasSubstr("rank 1"), HasSubstr("left")));
}

TEST_F(Proxies, EndTheKernelsOfAllHostsWhenARankAborts) {
  const Setting hosts("TUTTI_TEST_HOSTS", "aab");
  Rig rig(spread(3));
  rig.expect_all_reduce_works(kLarge);
  ASSERT_OK(rig.in_group([](Node& node) { return node.rank == 2 ? tuttiSuccess : node.all_reduce(kLarge); }));
  ASSERT_OK(tuttiCommAbort(std::exchange(rig[2].comm, nullptr)));
  for (const int rank : {0, 1}) {
    EXPECT_CUDA(cudaStreamSynchronize(rig[rank].stream));
    EXPECT_THAT(rig[rank].await_failure(tuttiRemoteError), AllOf(HasSubstr("rank 2"), HasSubstr("left")));
  }
}

TEST_F(Proxies, EndEveryReplayWhenARankDies) {
  const Setting hosts("TUTTI_TEST_HOSTS", "abbc");
  const auto body = [](const Seat& seat) {
    Node node(seat.rank, spread(4)[seat.rank]);
    node.join(seat);
    const Graph graph(node.stream, [&] { EXPECT_OK(node.all_reduce(kLarge)); });
    graph.launch(node.stream);
    EXPECT_CUDA(cudaStreamSynchronize(node.stream));
    graph.launch(node.stream);
    if (seat.rank == 3) std::raise(SIGKILL);
    graph.launch(node.stream);
    EXPECT_CUDA(cudaStreamSynchronize(node.stream));
    EXPECT_THAT(node.await_failure(tuttiRemoteError), AllOf(HasSubstr("rank 3"), HasSubstr("died")));
  };
  EXPECT_THAT(ends_of_processes(4, body), ElementsAre(0, 0, 0, -SIGKILL));
}

TEST_F(Proxies, FindADisagreementAmongHostsThatAllWait) {
  const Setting hosts("TUTTI_TEST_HOSTS", "abc");
  const Setting from_the_root("TUTTI_ALGO", "one_shot");
  Rig rig(spread(3));
  ASSERT_OK(rig.in_group([](Node& node) {
    return tuttiBroadcast(node.in, node.out, kSmall, tuttiInt32, (node.rank + 1) % 3, node.comm, node.stream);
  }));
  for (const Node& node : rig.nodes) {
    EXPECT_CUDA(cudaStreamSynchronize(node.stream));
    EXPECT_THAT(node.await_failure(tuttiInvalidUsage), AllOf(HasSubstr("broadcast #1"), HasSubstr("root")));
  }
}

TEST_F(Proxies, FindADisagreementAmongReplaysThatAllWait) {
  Rig rig(spread(2));
  std::list<Graph> graphs;
  // The ranks capture the same two calls, and replay different ones.
  for (const Node& node : rig.nodes) {
    for (const int root : {0, 1})
      graphs.emplace_back(node.stream, [&] {
        EXPECT_OK(tuttiBroadcast(node.in, node.out, kSmall, tuttiInt32, root, node.comm, node.stream));
      });
  }
  std::next(graphs.begin(), 1)->launch(rig[0].stream);
  std::next(graphs.begin(), 2)->launch(rig[1].stream);
  for (const Node& node : rig.nodes) {
    EXPECT_THAT(node.await_failure(tuttiInvalidUsage), AllOf(HasSubstr("root 0"), HasSubstr("root 1")));
    EXPECT_CUDA(cudaStreamSynchronize(node.stream));
  }
}

// Its destructor runs after CUDA has ended, so its call is on host memory.
struct LastUser {
  tuttiComm_t comm = nullptr;
  void finish() {
    if (!comm) return;
    int sum = 1;
    if (tuttiAllReduce(&sum, &sum, 1, tuttiInt32, tuttiSum, comm, nullptr) == tuttiSuccess && sum == 2 &&
        tuttiCommDestroy(std::exchange(comm, nullptr)) == tuttiSuccess)
      return;
    std::fprintf(stderr, "At exit: %s\n", tuttiGetLastError(nullptr));
    std::_Exit(EXIT_FAILURE);
  }
  ~LastUser() { finish(); }
} last_user;

TEST(Exit, HandlersAndDestructorsFromBeforeInitCanUseACommunicatorThatHasAGpu) {
  for (const char* hosts : {"a", "ab"}) {
    const Setting layout("TUTTI_TEST_HOSTS", hosts);
    on_processes(2, [](const Seat& seat) {
      Node node(seat.rank, spread(2)[seat.rank]);
      if (seat.rank == 0) std::atexit([] { last_user.finish(); });
      node.join(seat);
      node.expect_all_reduce_works(2, kSmall);
      last_user.comm = std::exchange(node.comm, nullptr);
    });
  }
}

}  // namespace
}  // namespace tutti::test
