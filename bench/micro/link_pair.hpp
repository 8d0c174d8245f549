// Both ends of a link in one process, by any transport, for its benchmark and its tests.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <future>
#include <mutex>
#include <string_view>

#include "transport/network.hpp"
#include "transport/shm/links.hpp"

namespace tutti {

class LinkPair {
 public:
  // Throws an Error if the transport is not available.
  LinkPair(std::string_view transport, std::size_t slot_bytes,
           const std::array<NetworkOptions, 2>& options = {}) {
    if (transport == "shm") {
      const shm::Region::Plan plan{&segment_, 0, doorbells, 2, 1, slot_bytes};
      ends = {shm::Region(plan, 0).open(1, 0), shm::Region(plan, 1).open(0, 0)};
      return;
    }
    const NetworkRow& row = *std::ranges::find(all_networks(), transport, &NetworkRow::name);
    if (!row.open) fail(tuttiInvalidUsage, "{} was left out of this build.", transport);
    networks = {row.open(options[0]), row.open(options[1])};
    const auto connect = [&](int side) {
      LoopbackSetupSocket wire(*this, side, slot_bytes);
      ends.at(side) = networks.at(side)->connect(wire);
    };
    std::future<void> other = std::async(std::launch::async, connect, 1);
    connect(0);
    other.get();
  }

  static std::array<Descriptor, 2> over_loopback() {
    sockaddr_in address{
        .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    auto* const any = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    const Descriptor listener(checked(::socket(AF_INET, SOCK_STREAM, 0), "open a socket"));
    checked(bind(listener.get(), any, length) | listen(listener.get(), 1) |
                getsockname(listener.get(), any, &length),
            "listen on loopback");
    Descriptor near(checked(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "open a socket"));
    checked(::connect(near.get(), any, length) == 0 || errno == EINPROGRESS ? 0 : -1,
            "connect over loopback");
    std::array pair = {std::move(near), Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK))};
    const int on = 1;
    for (const Descriptor& end : pair) setsockopt(end.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return pair;
  }

 private:
  class LoopbackSetupSocket final : public SetupSocket {
   public:
    LoopbackSetupSocket(LinkPair& pair, int side, std::size_t slot) : pair_(pair), side_(side) {
      peer = 1 - side;
      slot_bytes = slot;
      socket = LoopbackSetupSocket::another();
    }
    Descriptor another() override {
      const std::lock_guard lock(pair_.mutex_);
      if (pair_.connections_.size() == taken_) pair_.connections_.push_back(over_loopback());
      return std::move(pair_.connections_[taken_++].at(side_));
    }

   private:
    void await(short event) override {
      Waits waits;
      waits.add(socket, event);
      waits.sleep();
    }

    LinkPair& pair_;
    int side_;
    std::size_t taken_ = 0;
  };

  shm::Segment segment_{anonymous_memory(0)};
  std::mutex mutex_;
  std::vector<std::array<Descriptor, 2>> connections_;

 public:
  std::array<Doorbell, 2> doorbells;
  std::array<std::unique_ptr<Network>, 2> networks;
  std::array<std::unique_ptr<Link>, 2> ends;
};

}  // namespace tutti
