// Joins pretend hosts by a router that holds every packet for a while. It needs only TUN devices, which more
// kernels have than netem.
#pragma once

#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <deque>
#include <span>
#include <thread>
#include <vector>

#include "bench/micro/pretend_host.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

class DelayedNetwork {
 public:
  // Host k gets an interface eth0, with the address 10.0.0.(k + 1).
  DelayedNetwork(std::span<const PretendHost> hosts, Seconds delay) : delay_(delay) {
    for (const PretendHost& host : hosts) {
      devices_.push_back(host.inside(make_device));
      host.run("ip link set dev eth0 mtu 9000");
      host.raise("eth0", fmt::format("10.0.0.{}/24", devices_.size()));
    }
    router_ = std::jthread([this](const std::stop_token& stop) { route(stop); });
  }

 private:
  struct Packet {
    Time due;
    std::vector<std::uint8_t> bytes;
  };

  static Descriptor make_device() {
    Descriptor device(checked(open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK), "open /dev/net/tun"));
    ifreq request{};
    std::string_view("eth0").copy(request.ifr_name, IFNAMSIZ);
    request.ifr_flags = IFF_TUN | IFF_NO_PI;
    checked(ioctl(device.get(), TUNSETIFF, &request), "make a TUN device");
    return device;
  }

  void route(const std::stop_token& stop) const {
    prctl(PR_SET_TIMERSLACK, 1);  // or each delay would be 50 us longer
    std::vector<pollfd> wanted;
    wanted.reserve(devices_.size());
    for (const Descriptor& device : devices_) wanted.push_back({device.get(), POLLIN, 0});
    std::deque<Packet> held;
    std::vector<std::uint8_t> buffer(1 << 16);
    while (!stop.stop_requested()) {
      const Seconds nap =
          held.empty() ? timeouts::kTick : std::max(held.front().due - steady_now(), Seconds(0));
      const timespec timeout{0, static_cast<long>(nap.count() * 1e9)};
      ppoll(wanted.data(), wanted.size(), &timeout, nullptr);
      for (const pollfd& each : wanted) {
        for (ssize_t got = 0; each.revents != 0 && (got = read(each.fd, buffer.data(), buffer.size())) > 0;)
          held.push_back({steady_now() + delay_, {buffer.begin(), buffer.begin() + got}});
      }
      for (; !held.empty() && held.front().due <= steady_now(); held.pop_front()) deliver(held.front().bytes);
    }
  }

  // Like any router, this drops what it cannot deliver.
  void deliver(std::span<const std::uint8_t> packet) const {
    constexpr std::size_t kLastByteOfDestination = 19;  // in an IPv4 header
    if (packet.size() <= kLastByteOfDestination || packet[0] >> 4 != 4) return;
    if (const std::size_t host = packet[kLastByteOfDestination] - 1; host < devices_.size())
      std::ignore = write(devices_[host].get(), packet.data(), packet.size());
  }

  Seconds delay_;
  std::vector<Descriptor> devices_;
  std::jthread router_;
};

}  // namespace tutti
