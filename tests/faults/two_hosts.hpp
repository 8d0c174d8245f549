#pragma once

#include "bench/micro/pretend_host.hpp"

namespace tutti::faults {

// Network namespaces with one cable between them. Needs root, iproute2 and nftables.
struct TwoHosts {
  TwoHosts() { a.plug(b, "eth0", "10.0.0.1/24", "10.0.0.2/24"); }

  // Packets are dropped on arrival, so that no sender sees an error.
  void cut() const {
    for (const PretendHost* host : {&a, &b})
      host->run(
          "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; }; add rule "
          "inet cut in iifname eth0 drop'");
  }

  PretendHost a;
  PretendHost b;
};

}  // namespace tutti::faults
