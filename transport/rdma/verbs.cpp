#include "transport/rdma/verbs.hpp"

#include <dlfcn.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>
#include <mutex>

namespace tutti::rdma {
namespace {

std::size_t pinned_kib() {
  std::ifstream status("/proc/self/status");
  std::size_t kib = 0;
  for (std::string word; status >> word && word != "VmPin:";) {
  }
  status >> kib;
  return kib;
}

struct DeviceList {
  int count = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{TUTTI_VERB(ibv_get_device_list)(&count),
                                                            TUTTI_VERB(ibv_free_device_list)};
  [[nodiscard]] std::span<ibv_device*> all() const { return {list.get(), list ? count : 0UL}; }
};

Owned<ibv_context> open_device(const std::string& name) {
  const DeviceList devices;
  const auto found = std::ranges::find(devices.all(), name, [](ibv_device* each) { return each->name; });
  if (found == devices.all().end()) fail(tuttiSystemError, "the RDMA device {} no longer exists.", name);
  return own([&] { return TUTTI_VERB(ibv_open_device)(*found); }, TUTTI_VERB(ibv_close_device),
             "open " + name);
}

// A port's width and its speed each have one bit set, or none if it is unknown.
int gigabits(const ibv_port_attr& port) {
  constexpr std::array kLanes = {1, 4, 8, 12, 2, 1, 1, 1, 0};
  constexpr std::array kPerLane = {2, 5, 10, 10, 14, 25, 50, 100, 0};
  return kLanes.at(std::countr_zero(port.active_width)) * kPerLane.at(std::countr_zero(port.active_speed));
}

Address mask_of(const Gid& gid, std::span<const Interface> known) {
  const auto found = std::ranges::find(known, gid.address, &Interface::address);
  if (found != known.end()) return found->mask;
  Address mask;
  std::fill_n(mask.bytes.begin(), gid.address.is_ipv4() ? 16 : 8, 0xff);
  return mask;
}

void add_gids(ibv_context* context, std::span<const Interface> known, std::vector<Gid>& gids) {
  ibv_device_attr device{};
  if (TUTTI_VERB(ibv_query_device)(context, &device) != 0) return;
  std::vector<ibv_port_attr> ports(device.phys_port_cnt + 1);
  std::vector<ibv_gid_entry> table;
  for (std::size_t port = 1; port < ports.size(); ++port) {
    TUTTI_VERB(ibv_query_port)(context, port, reinterpret_cast<_compat_ibv_port_attr*>(&ports[port]));
    table.resize(table.size() + ports[port].gid_tbl_len);
  }
  const ssize_t filled =
      TUTTI_VERB(_ibv_query_gid_table)(context, table.data(), table.size(), 0, sizeof(ibv_gid_entry));
  table.resize(std::max<ssize_t>(filled, 0));
  for (const ibv_gid_entry& entry : table) {
    const ibv_port_attr& port = ports.at(entry.port_num);
    if (port.state != IBV_PORT_ACTIVE) continue;
    const bool ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    const Fabric roce = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? Fabric::roce_v2 : Fabric::roce_v1;
    Gid gid{.port = static_cast<int>(entry.port_num),
            .index = static_cast<int>(entry.gid_index),
            .fabric = ethernet ? roce : Fabric::infiniband,
            .lid = port.lid,
            .needs_global_route = ethernet || (port.flags & IBV_QPF_GRH_REQUIRED) != 0 ? 1 : 0,
            .mtu = port.active_mtu,
            .gigabits = gigabits(port),
            .address = std::bit_cast<Address>(entry.gid)};
    gid.mask = mask_of(gid, known);
    std::string_view(context->device->name).copy(gid.device.data(), gid.device.size());
    gids.push_back(gid);
  }
}

}  // namespace

void* find_verb(const char* name) {
  static void* const library = dlopen("libibverbs.so.1", RTLD_NOW);
  if (!library) fail(tuttiInvalidUsage, "libibverbs.so.1 is not installed. It comes with rdma-core.");
  void* verb = dlsym(library, name);
  if (!verb) fail(tuttiSystemError, "libibverbs lacks {}. Install rdma-core 32 or newer.", name);
  return verb;
}

void refuse(std::string_view action, std::size_t bytes_to_pin) {
  const int cause = errno;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::size_t need = pinned_kib() + (bytes_to_pin + 1023) / 1024;
  if ((cause == ENOMEM || cause == EPERM) && bytes_to_pin > 0 && need >= limit.rlim_cur / 1024) {
    fail(tuttiSystemError,
         "cannot {}: the process needs at least {} KiB of locked memory, and its memlock limit is {} KiB. "
         "Raise it with `ulimit -l unlimited`, Docker's `--ulimit memlock=-1`, or LimitMEMLOCK=infinity in "
         "the systemd service that starts the ranks.",
         action, need, limit.rlim_cur / 1024);
  }
  fail(tuttiSystemError, "cannot {}: {}.", action, std::generic_category().message(cause));
}

Device::Device(const std::string& name)
    : context_(open_device(name)),
      domain_(own([&] { return TUTTI_VERB(ibv_alloc_pd)(context()); }, TUTTI_VERB(ibv_dealloc_pd),
                  "make a protection domain")) {}

Owned<ibv_mr> Device::pin(std::span<std::byte> memory, int remote_access) const {
  // Nothing is read before its completion, so the NIC may write in any order.
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING | remote_access;
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  // The kernel pins whole pages, so up to two more count against the limit.
  return own(
      [&] { return TUTTI_VERB(ibv_reg_mr_iova2)(domain(), memory.data(), memory.size(), address, access); },
      TUTTI_VERB(ibv_dereg_mr), "pin memory", memory.size() + 2 * getpagesize());
}

std::vector<Gid> list_gids() {
  // Before Linux 5.12, a write after a fork would move this process off the pages that the device uses.
  static std::once_flag fork_safety;
  std::call_once(fork_safety, TUTTI_VERB(ibv_fork_init));
  const DeviceList devices;
  const std::vector<Interface> known = interfaces();
  std::vector<Gid> gids;
  std::optional<Error> trouble;
  for (const ibv_device* device : devices.all()) {
    if (device->transport_type != IBV_TRANSPORT_IB) continue;  // iWARP and EFA
    try {
      add_gids(open_device(device->name).get(), known, gids);
    } catch (const Error& error) {
      trouble = error;  // a container may be given only some of the devices
    }
  }
  if (gids.empty())
    throw trouble.value_or(Error(tuttiInvalidUsage, "this host has no active InfiniBand or RoCE port."));
  return gids;
}

}  // namespace tutti::rdma
