#pragma once

#include "bench/micro/pretend_host.hpp"

namespace tutti::faults {

// Network namespaces with one cable between them. Needs root, iproute2 and nftables.
struct TwoHosts {
  TwoHosts() { a.plug(b, "eth0", "10.0.0.1/24", "10.0.0.2/24"); }

  // Applies an nftables verdict to what arrives at that host. No sender sees a packet being dropped.
  static void filter(const PretendHost& host, const std::string& rule) {
    host.run(
        "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; }; "
        "add rule inet cut in iifname eth0 " +
        rule + "'");
  }
  void cut() const {
    for (const PretendHost* host : {&a, &b}) filter(*host, "drop");
  }
  void restore() const {
    for (const PretendHost* host : {&a, &b}) host->run("nft flush ruleset");
  }

  PretendHost a;
  PretendHost b;
};

}  // namespace tutti::faults
