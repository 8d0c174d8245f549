// A network namespace that plays a host, for benchmarks and tests. It has no name and no way out but the
// cables that are plugged into it, and ends with this object. Needs root and iproute2.
#pragma once

#include <fcntl.h>
#include <sched.h>

#include <cstdlib>
#include <fstream>
#include <future>
#include <string>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti {

class PretendHost {
 public:
  PretendHost() {
    space_ = std::async(std::launch::async, [] {
               checked(unshare(CLONE_NEWNET), "make a network namespace");
               return Descriptor(checked(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC),
                                         "hold a network namespace"));
             }).get();
    run("ip link set lo up");
  }

  // Moves the calling thread, and those that it starts, onto this host.
  void enter() const { checked(setns(space_.get(), CLONE_NEWNET), "enter a network namespace"); }

  template <typename Body>
  auto inside(const Body& body) const {  // NOLINT(modernize-use-nodiscard): the body may return nothing
    return std::async(std::launch::async,
                      [&] {
                        enter();
                        return body();
                      })
        .get();
  }

  void run(const std::string& command) const {
    if (inside([&] { return std::system(command.c_str()); }) != 0)
      fail(tuttiSystemError, "this failed: {}", command);
  }

  // Both ends of the cable get the name. Each list of addresses is separated by spaces.
  void plug(const PretendHost& other, const std::string& name, const std::string& here,
            const std::string& there) const {
    run(fmt::format("ip link add name {0} type veth peer name {0} netns /proc/{1}/fd/{2}", name, getpid(),
                    other.space_.get()));
    raise(name, here);
    other.raise(name, there);
  }

  void raise(const std::string& interface, const std::string& addresses) const {
    run(
        fmt::format("set -e; ip link set dev {0} up; for a in {1}; do case $a in *:*) x=nodad;; *) x=;; "
                    "esac; ip address add $a dev {0} $x; done",
                    interface, addresses));
  }

  [[nodiscard]] std::uint64_t bytes_sent(const std::string& interface) const {
    return inside([&] {
      std::ifstream counters("/proc/thread-self/net/dev");
      for (std::string word; counters >> word && word != interface + ":";) {
      }
      std::uint64_t value = 0;
      for (int column = 0; column <= 8; ++column) counters >> value;  // eight of receiving come first
      if (!counters) fail(tuttiSystemError, "there is no interface {}", interface);
      return value;
    });
  }

 private:
  Descriptor space_;
};

}  // namespace tutti
