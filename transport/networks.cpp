#include <array>

#include "transport/network.hpp"
#include "transport/rdma/network.hpp"
#include "transport/tcp/network.hpp"

namespace tutti {

std::span<const NetworkRow> all_networks() {
  static constexpr auto kRows = std::to_array<NetworkRow>({
      {"rdma", TUTTI_RDMA ? rdma::open : nullptr},
      {"tcp", TUTTI_TCP ? tcp::open : nullptr},
  });
  return kRows;
}

}  // namespace tutti
