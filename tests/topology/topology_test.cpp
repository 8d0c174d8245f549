#include <gmock/gmock.h>

#include "src/topology/machine.hpp"
#include "tests/topology/server.hpp"
#include "transport/interfaces.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::topology {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr Server kNicForEachGpu{};
constexpr Server kNicForEachSocket{.gpus_per_switch = 4, .nics_per_switch = 1};
constexpr Server kFourNodes{.nodes_per_package = 2, .nics_per_switch = 1};

Machine load(const Server& server) { return Machine(Machine::Detail::devices, server.xml()); }

Affinity on_cores(int first, int count = 1) {
  Affinity rank;
  for (int core = first; core < first + count; ++core) CPU_SET(core, &rank.cores);
  return rank;
}

// A rank on that GPU, whose process runs on the first core wherever the GPU is.
Affinity on_gpu(int gpu) { return {on_cores(0).cores, Server::bus_id(gpu)}; }

std::vector<int> order_on(const Server& server, std::initializer_list<int> numbers, Affinity (*place)(int)) {
  const Machine machine = load(server);
  std::vector<Locality> localities;
  for (const int number : numbers) localities.push_back(machine.locality(place(number)));
  const Layout layout(std::vector<int>(numbers.size()), localities);
  std::vector<int> ordered;
  for (const int rank : layout.order()) ordered.push_back(std::data(numbers)[rank]);
  return ordered;
}

TEST(Order, KeepsGpusOfOneSocketAndThenOfOneSwitchTogether) {
  for (const Server& server : {kNicForEachGpu, kFourNodes})
    EXPECT_THAT(order_on(server, {0, 4, 2, 6, 1, 5, 3, 7}, on_gpu), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(order_on(kNicForEachSocket, {0, 4, 2, 6, 1, 5, 3, 7}, on_gpu),
              ElementsAre(0, 2, 1, 3, 4, 6, 5, 7));
}

TEST(Order, KeepsCoresOfOneSocketNodeAndCacheTogether) {
  const auto on_core = [](int core) { return on_cores(core); };
  EXPECT_THAT(order_on(kFourNodes, {0, 16, 8, 4, 17, 1, 9}, on_core), ElementsAre(0, 1, 4, 8, 9, 16, 17));
  EXPECT_THAT(order_on(kNicForEachGpu, {0, 16, 8, 4, 17, 1, 9}, on_core), ElementsAre(0, 1, 8, 9, 4, 16, 17));
}

TEST(NearestDevices, AreOnTheGpusSwitchThenItsNodeThenItsSocket) {
  EXPECT_THAT(load(kNicForEachGpu).nearest_devices(on_gpu(6), 0),
              ElementsAre("mlx5_6", "mlx5_7", "mlx5_4", "mlx5_5", "mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"));
  EXPECT_THAT(load(kFourNodes).nearest_devices(on_gpu(7), 0),
              ElementsAre("mlx5_3", "mlx5_2", "mlx5_0", "mlx5_1"));
  EXPECT_THAT(load(kNicForEachSocket).nearest_devices(on_gpu(4), 4), ElementsAre("mlx5_1", "mlx5_0"));
}

TEST(NearestDevices, AreSharedOutAmongRanksThatAreEquallyNear) {
  const Machine machine = load(kNicForEachGpu);
  for (int rank = 0; rank < 8; ++rank) {
    EXPECT_EQ(machine.nearest_devices(on_gpu(rank), rank).at(0), fmt::format("mlx5_{}", rank));
    EXPECT_EQ(machine.nearest_devices(on_cores(0, 32), rank).at(0), fmt::format("mlx5_{}", rank));
  }
}

TEST(NearestDevices, FollowTheCoresIfThereIsNoGpuOrItIsNotListed) {
  const Machine machine = load(kFourNodes);
  EXPECT_THAT(machine.nearest_devices(on_cores(24, 8), 0),
              ElementsAre("mlx5_3", "mlx5_2", "mlx5_0", "mlx5_1"));
  EXPECT_EQ(machine.nearest_devices({on_cores(9).cores, "0007:01:00.0"}, 0).at(0), "mlx5_1");
  EXPECT_EQ(machine.nearest_devices(on_cores(500), 0).size(), 4);
}

TEST(Machine, LoadsDevicesOnlyIfAsked) {
  EXPECT_THAT(Machine(Machine::Detail::processors, kFourNodes.xml()).nearest_devices(on_gpu(0), 0),
              testing::IsEmpty());
}

TEST(Machine, RefusesWhatIsNotATopology) { EXPECT_THROW(Machine(Machine::Detail::devices, "<no/>"), Error); }

TEST(Description, NamesTheNodesCachesAndWhatIsNearEachGpu) {
  const std::string text = load(kFourNodes).describe();
  for (const char* line :
       {"2 packages, 4 NUMA nodes, 32 cores, 32 threads\n", "NUMA node 1: CPUs 8-15; 64.0 GiB\n",
        "L3: 8 caches of 32768 KiB\n",
        "GPU 0000:6a:00.0: NUMA node 2; nearest RDMA device: mlx5_2; nearest interface: ib2\n",
        "RDMA device mlx5_3: NUMA node 3\n"})
    EXPECT_THAT(text, HasSubstr(line));
}

TEST(ThisHost, IsDescribedWithoutMovingTheThread) {
  cpu_set_t before{};
  cpu_set_t after{};
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  EXPECT_THAT(Machine::here(Machine::Detail::devices).describe(),
              HasSubstr(fmt::format(", {} thread", sysconf(_SC_NPROCESSORS_ONLN))));
  ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

TEST(Interfaces, OverACardCountAsPhysicalAndThoseOverNoneDoNot) {
  namespace fs = std::filesystem;
  std::string name = testing::TempDir() + "tutti-net-XXXXXX";
  const fs::path net = mkdtemp(name.data());
  for (const char* folder : {"eth0/device", "bond0", "bond0.7", "veth0", "docker0"})
    fs::create_directories(net / folder);
  for (const auto& [upper, lower] :
       {std::pair{"bond0", "eth0"}, {"bond0.7", "bond0"}, {"docker0", "veth0"}}) {
    fs::create_directory_symlink(net / lower, net / upper / (std::string("lower_") + lower));
    fs::create_directory_symlink(net / upper, net / lower / (std::string("upper_") + upper));
  }
  for (const char* real : {"eth0", "bond0", "bond0.7"}) EXPECT_TRUE(is_backed_by_nic(net / real)) << real;
  for (const char* other : {"veth0", "docker0", "gone"}) EXPECT_FALSE(is_backed_by_nic(net / other)) << other;
  fs::remove_all(net);
}

}  // namespace
}  // namespace tutti::topology
