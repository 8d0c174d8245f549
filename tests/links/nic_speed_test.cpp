// The speeds that NICs report, read from a made-up sysfs.
#include "transport/nic_speed.hpp"

#include <gtest/gtest.h>

#include <fstream>

namespace tutti {
namespace {

TEST(NicSpeed, OfEthernetIsThatOfTheFirstOfferedAddressOnANic) {
  const auto address = [](std::uint8_t last) {
    Address result = Address::any_ipv4();
    result.bytes.back() = last;
    return result;
  };
  const std::vector<Interface> all{{"fast", address(1), {}, true, 100'000},
                                   {"slow", address(2), {}, true, 1000},
                                   {"virtio", address(3), {}, true, -1},
                                   {"veth", address(4), {}, false, 10'000}};
  EXPECT_EQ(ethernet_megabits(std::array{address(4), address(2), address(1)}, all), 1000);
  EXPECT_EQ(ethernet_megabits(std::array{address(3)}, all), 0);
  EXPECT_EQ(ethernet_megabits(std::array{address(4)}, all), 0);
}

TEST(NicSpeed, OfRdmaIsThatOfTheFastestActivePortThatMayBeUsed) {
  const std::filesystem::path root = fmt::format("{}tutti-sysfs-{}", testing::TempDir(), getpid());
  const auto add_port = [&](const char* device, const char* state, const char* rate) {
    const std::filesystem::path port = root / "sys/class/infiniband" / device / "ports/1";
    std::filesystem::create_directories(port);
    std::ofstream(port / "state") << state << "\n";
    std::ofstream(port / "rate") << rate << "\n";
  };
  add_port("mlx5_0", "4: ACTIVE", "100 Gb/sec (4X EDR)");
  add_port("mlx5_1", "1: DOWN", "400 Gb/sec (4X NDR)");
  add_port("rxe0", "4: ACTIVE", "2.5 Gb/sec (1X SDR)");
  EXPECT_EQ(rdma_megabits({}, root), 0) << "a container that was given no device";
  std::filesystem::create_directories(root / "dev/infiniband/uverbs0");
  EXPECT_EQ(rdma_megabits({}, root), 100'000);
  NetworkOptions options;
  options.rdma_devices = {{"rxe0", std::nullopt}, {"mlx5_0", 2}};
  EXPECT_EQ(rdma_megabits(options, root), 2500);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace tutti
