#include <array>

#include "transport/network.hpp"
#include "transport/rdma/network.hpp"
#include "transport/tcp/network.hpp"

namespace tutti {

std::span<const NetworkRow> all_networks() {
  static constexpr std::array<NetworkRow, 2> kRows = {{
      {"rdma", TUTTI_RDMA ? rdma::open : nullptr},
      {"tcp", TUTTI_TCP ? tcp::open : nullptr},
  }};
  return kRows;
}

}  // namespace tutti
