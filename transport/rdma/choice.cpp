#include "transport/rdma/choice.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>

#include "tutti/detail/text/names.hpp"

namespace tutti::rdma {
namespace {

enum class Family : std::uint8_t { ipv4, ipv6, link_local };

Family family_of(const Gid& gid) {
  if (gid.address.is_ipv4()) return Family::ipv4;
  return gid.address.bytes[0] == 0xfe && gid.address.bytes[1] >> 6 == 2 ? Family::link_local : Family::ipv6;
}

// An Ethernet port has a self-assigned address even if nobody has set it up.
bool is_self_assigned(const Gid& gid) {
  if (gid.address.is_ipv4()) return gid.address.bytes[12] == 169 && gid.address.bytes[13] == 254;
  return gid.fabric != Fabric::infiniband && family_of(gid) == Family::link_local;
}

bool share_subnet(const Gid& one, const Gid& other) {
  return Interface{"", one.address, one.mask}.on_same_subnet(other.address) &&
         Interface{"", other.address, other.mask}.on_same_subnet(one.address);
}

bool may_connect(const Gid& one, const Gid& other) {
  return one.fabric == other.fabric && family_of(one) == family_of(other) &&
         (one.fabric != Fabric::infiniband || share_subnet(one, other));
}

// A pairing with a smaller key is tried earlier. Speed comes before fabric and subnet, since GPU servers also
// have slower ports for management and storage, and their fast ones may each be on a subnet of its own.
auto sort_key(const Pairing& pairing) {
  const auto& [one, other] = pairing;
  return std::tuple(one.fabric == Fabric::roce_v1, is_self_assigned(one) || is_self_assigned(other),
                    -std::int64_t{std::min(one.gigabits, other.gigabits)}, one.fabric,
                    !share_subnet(one, other), std::int64_t{one.distance} + other.distance, family_of(one));
}

bool needs_no_router(const Pairing& pairing) {
  return share_subnet(pairing[0], pairing[1]) && !is_self_assigned(pairing[0]);
}

}  // namespace

std::string Gid::device_name() const { return {device.data(), strnlen(device.data(), device.size())}; }

std::string Gid::text() const {
  return fmt::format("{}:{} GID {} ({})", device_name(), port, index, address.text());
}

std::string list_text(std::span<const Gid> gids) {
  std::string text;
  for (const Gid& gid : gids) text += (text.empty() ? "" : ", ") + gid.text();
  return text;
}

std::vector<Gid> shortlist(std::span<const Gid> table, const NetworkOptions& options) {
  const auto& nearest = options.nearest_devices;
  std::vector<Gid> kept;
  for (Gid gid : table) {
    const bool allowed = options.allows_rdma_port(gid.device_name(), gid.port);
    const bool other_gid =
        gid.fabric != Fabric::infiniband && options.rdma_gid.value_or(gid.index) != gid.index;
    if (!allowed || other_gid) continue;
    gid.distance = std::ranges::find(nearest, gid.device_name()) - nearest.begin();
    kept.push_back(gid);
  }
  if (kept.empty()) {
    fail(tuttiInvalidArgument,
         "TUTTI_RDMA_DEVICE and TUTTI_RDMA_GID allow none of this host's active ports, which are {}.",
         list_text(table));
  }
  std::ranges::stable_sort(kept, {}, [](const Gid& gid) { return sort_key({gid, gid}); });
  kept.resize(std::min(kept.size(), kMostGids));
  return kept;
}

std::vector<Pairing> pairings(std::span<const Gid> first, std::span<const Gid> second) {
  std::vector<Pairing> all;
  for (const Gid& one : first) {
    for (const Gid& other : second) {
      if (may_connect(one, other)) all.push_back({one, other});
    }
  }
  std::ranges::stable_sort(all, {}, sort_key);
  // After a failure, ports that have not been tried are likelier to work than other addresses of the same.
  std::map<std::tuple<std::string, int, std::string, int>, int> tries;
  std::multimap<int, Pairing> by_try;
  for (const Pairing& pairing : all) {
    const auto& [one, other] = pairing;
    by_try.emplace(tries[{one.device_name(), one.port, other.device_name(), other.port}]++, pairing);
  }
  all.clear();
  for (const auto& [earlier_tries, pairing] : by_try) all.push_back(pairing);
  if (all.size() <= kMostPairings) return all;
  // The fast ports may be cabled to other hosts, so one try is kept for a shared subnet.
  const auto direct = std::ranges::find_if(all, needs_no_router);
  if (direct != all.end() && direct >= all.begin() + kMostPairings) all[kMostPairings - 1] = *direct;
  all.resize(kMostPairings);
  return all;
}

}  // namespace tutti::rdma
