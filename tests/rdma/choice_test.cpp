// The choice of device, port and GID, on tables like those of real hosts.
#include "transport/rdma/choice.hpp"

#include <arpa/inet.h>
#include <gmock/gmock.h>

namespace tutti::rdma {
namespace {

using testing::ElementsAre;
using Table = std::vector<Gid>;

// On a /24 if it is IPv4, and otherwise on a /64.
Gid gid(std::string_view device, int index, const std::string& address, Fabric fabric = Fabric::roce_v2,
        int port = 1) {
  Gid made{.port = port, .index = index, .fabric = fabric, .gigabits = 100};
  device.copy(made.device.data(), made.device.size());
  const bool ipv4 = address.find('.') != std::string::npos;
  EXPECT_EQ(inet_pton(AF_INET6, ((ipv4 ? "::ffff:" : "") + address).c_str(), made.address.bytes.data()), 1);
  std::fill_n(made.mask.bytes.begin(), ipv4 ? 15 : 8, 0xff);
  return made;
}

// As a ConnectX NIC lists an address.
Table nic(std::string_view device, const std::string& address, int first_index = 2) {
  return {gid(device, 0, "fe80::1", Fabric::roce_v1), gid(device, 1, "fe80::1"),
          gid(device, first_index, address, Fabric::roce_v1), gid(device, first_index + 1, address)};
}

Table operator+(Table one, const Table& other) {
  one.insert(one.end(), other.begin(), other.end());
  return one;
}

std::vector<std::string> tries(const Table& first, const Table& second,
                               const NetworkOptions& first_options = {},
                               const NetworkOptions& second_options = {}) {
  std::vector<std::string> texts;
  for (const auto& [one, other] :
       pairings(shortlist(first, first_options), shortlist(second, second_options))) {
    texts.push_back(fmt::format("{}:{}/{} {}:{}/{}", one.device_name(), one.port, one.index,
                                other.device_name(), other.port, other.index));
  }
  return texts;
}

NetworkOptions near(std::vector<std::string> devices) {
  NetworkOptions options;
  options.nearest_devices = std::move(devices);
  return options;
}

TEST(Choice, PrefersRoceV2AndRoutableAddressesAtWhateverIndex) {
  EXPECT_THAT(tries(nic("a", "10.0.0.1"), nic("b", "10.0.0.2", 10)),
              ElementsAre("a:1/3 b:1/11", "a:1/1 b:1/1", "a:1/2 b:1/10", "a:1/0 b:1/0"));
}

TEST(Choice, MeetsAnIpv6OnlyPeerInItsFamily) {
  const Table both = {gid("a", 1, "10.0.0.1"), gid("a", 5, "fd00::1")};
  EXPECT_THAT(tries(both, {gid("b", 7, "fd00::2")}), ElementsAre("a:1/5 b:1/7"));
  EXPECT_THAT(tries({both[0]}, {gid("b", 7, "fd00::2")}), ElementsAre());
}

TEST(Choice, TakesEachRanksNearestDeviceOnOneSubnet) {
  const Table host = nic("a", "10.0.0.1") + nic("b", "10.0.0.2") + nic("c", "10.0.0.3");
  EXPECT_EQ(tries(host, host, near({"c", "a"}), near({"b"})).at(0), "c:1/3 b:1/3");
}

TEST(Choice, KeepsToOneRailBeforeItTriesARouter) {
  const Table host = nic("a", "10.0.0.1") + nic("b", "10.0.1.1");
  EXPECT_THAT(tries(host, host, near({"a", "b"}), near({"b", "a"})),
              ElementsAre("a:1/3 a:1/3", "b:1/3 b:1/3", "a:1/3 b:1/3", "b:1/3 a:1/3"));
}

TEST(Choice, PassesOverANearButSlowDevice) {
  Table host = {gid("slow", 1, "10.0.0.1"), gid("fast", 1, "10.0.1.1")};
  host[0].gigabits = 25;
  EXPECT_EQ(tries(host, host, near({"slow"}), near({"slow"})).at(0), "fast:1/1 fast:1/1");
}

TEST(Choice, PrefersInfinibandWithinItsSubnet) {
  const Table host = nic("eth", "10.0.0.1") + Table{gid("ib", 0, "fe80::7", Fabric::infiniband)};
  EXPECT_EQ(tries(host, host).at(0), "ib:1/0 ib:1/0");
  EXPECT_THAT(tries(host, {gid("ib", 0, "fec0::7", Fabric::infiniband)}), ElementsAre());
}

Table at(int gigabits, Table table) {
  for (Gid& each : table) each.gigabits = gigabits;
  return table;
}

// An HGX B200 board manages its NVLink switches through InfiniBand ports that reach no other host.
TEST(Choice, PrefersFastRoceToTheInfinibandOfAGpuBoard) {
  Table host = at(400, nic("roce", "10.0.0.1"));
  for (const char* name : {"a", "b", "c", "d"}) host.push_back(gid(name, 0, "fe80::7", Fabric::infiniband));
  EXPECT_EQ(tries(host, host).at(0), "roce:1/3 roce:1/3");
}

TEST(Choice, PrefersFastRoutedPortsButAlsoTriesASharedSubnet) {
  const auto host = [](int number) {
    Table table = at(25, {gid("front", 1, fmt::format("10.0.0.{}", number))});
    for (const int rail : {1, 2, 3})
      table = table + at(400, {gid(fmt::format("r{}", rail), 1, fmt::format("10.{}.{}.1", rail, number))});
    return table;
  };
  EXPECT_THAT(tries(host(1), host(2)),
              ElementsAre("r1:1/1 r1:1/1", "r1:1/1 r2:1/1", "r1:1/1 r3:1/1", "front:1/1 front:1/1"));
}

TEST(Choice, PutsOffAPortThatGaveItselfAnIpv4Address) {
  EXPECT_EQ(tries({gid("idle", 1, "169.254.0.1"), gid("a", 1, "10.0.1.1")},
                  {gid("idle", 1, "169.254.0.2"), gid("b", 1, "10.0.2.1")})
                .at(0),
            "a:1/1 b:1/1");
}

TEST(Choice, AppliesAGidIndexToRoceAlone) {
  const Table host = nic("eth", "10.0.0.1") + Table{gid("ib", 0, "fe80::7", Fabric::infiniband)};
  NetworkOptions options;
  options.rdma_gid = 3;
  EXPECT_THAT(tries(host, host, options, options), ElementsAre("ib:1/0 ib:1/0", "eth:1/3 eth:1/3"));
}

TEST(Choice, TriesOtherPortsBeforeOtherAddresses) {
  const Table many = {gid("a", 1, "10.0.0.1"), gid("a", 2, "10.0.0.2"), gid("b", 1, "10.0.0.3")};
  EXPECT_THAT(tries(many, {gid("c", 1, "10.0.0.9")}),
              ElementsAre("a:1/1 c:1/1", "b:1/1 c:1/1", "a:1/2 c:1/1"));
}

TEST(Choice, KeepsTheBestOfAHugeTable) {
  Table table(200, gid("a", 0, "fe80::1"));
  table.push_back(gid("a", 200, "10.0.0.1"));
  const Table kept = shortlist(table, {});
  EXPECT_EQ(kept.size(), kMostGids);
  EXPECT_EQ(kept[0].index, 200);
}

TEST(Choice, ObeysOverridesOrListsWhatThereIs) {
  const Table host = nic("mlx5_1", "10.0.0.1") + nic("mlx5_10", "10.0.0.2") +
                     Table{gid("mlx5_1", 2, "10.0.0.3", Fabric::roce_v2, 2)};
  NetworkOptions options;
  options.rdma_devices = {{"MLX5_1", std::nullopt}};
  EXPECT_EQ(shortlist(host, options).size(), 5U);
  options.rdma_devices = {{"mlx5_1", 1}};
  options.rdma_gid = 2;
  EXPECT_THAT(tries(host, host, options, options), ElementsAre("mlx5_1:1/2 mlx5_1:1/2"));
  options.rdma_gid = 9;
  EXPECT_THAT([&] { shortlist(host, options); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("mlx5_10:1 GID 3 (10.0.0.2)")));
}

}  // namespace
}  // namespace tutti::rdma
