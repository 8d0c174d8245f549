#include "tests/rdma/model/nics.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

// The header wraps these in macros.
#undef ibv_query_port
#undef ibv_reg_mr_iova2

namespace tutti::model {
namespace {

struct Device : ibv_device {
  Nic nic;
  std::uint16_t lid;
};

struct Region : ibv_mr {
  unsigned access;
};

struct Request {
  ibv_send_wr send;
  ibv_sge part;
  std::uint64_t number;
};

struct Pair : ibv_qp {
  ibv_qp_cap limits;
  ibv_qp_attr path;
  std::uint32_t receives;
  std::uint64_t posted;
  std::uint64_t freed;  // a place in the send queue is free once a completion at or after it is polled
  std::deque<Request> unacknowledged;
  double waited;  // seconds since they were last sent
  int retries;
};

struct Queue : ibv_cq {
  struct Entry {
    ibv_wc completion;
    std::uint64_t frees;
  };
  std::deque<Entry> entries;
  bool armed;
};

struct World {
  std::mutex mutex;
  std::deque<Device> devices;
  std::map<std::uint32_t, Region> regions;
  std::map<std::uint32_t, Pair> pairs;
  std::uint32_t last_number = 0;
  bool fork_safe = false;
  bool outage = false;
  bool outage_at_next_send = false;
  int queue_pairs_made = 0;
  Log log;
} world;

Device& device_of(const ibv_context* context) { return *static_cast<Device*>(context->device); }

ibv_gid gid_of(const Device& device) {
  const auto last = static_cast<std::uint8_t>(device.lid);
  if (device.nic.link_layer == IBV_LINK_LAYER_ETHERNET)
    return {.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, last}};
  return {.raw = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, last}};
}

bool needs_global_route(const Nic& nic) {
  return nic.link_layer == IBV_LINK_LAYER_ETHERNET || (nic.port_flags & IBV_QPF_GRH_REQUIRED) != 0;
}

// Null if the path does not lead to it.
Pair* peer_of(const Pair& pair) {
  const auto found = world.pairs.find(pair.path.dest_qp_num);
  if (found == world.pairs.end() || found->second.state < IBV_QPS_RTR) return nullptr;
  const Device& device = device_of(found->second.context);
  const ibv_ah_attr& route = pair.path.ah_attr;
  const ibv_gid gid = gid_of(device);
  const bool by_lid = device.nic.link_layer == IBV_LINK_LAYER_ETHERNET || route.dlid == device.lid;
  const bool by_gid = route.is_global != 0 ? std::memcmp(&route.grh.dgid, &gid, sizeof gid) == 0
                                           : !needs_global_route(device.nic);
  return by_lid && by_gid && pair.path.path_mtu == found->second.path.path_mtu ? &found->second : nullptr;
}

// Null unless the key allows that.
void* memory_at(const Pair& owner, std::uint32_t key, std::uint64_t address, std::uint32_t bytes,
                unsigned access) {
  const auto found = world.regions.find(key);
  if (found == world.regions.end()) return nullptr;
  const Region& region = found->second;
  const std::uint64_t offset = address - reinterpret_cast<std::uintptr_t>(region.addr);
  const bool allowed = region.pd == owner.pd && (region.access & access) == access &&
                       offset <= region.length && bytes <= region.length - offset;
  return allowed ? static_cast<char*>(region.addr) + offset : nullptr;
}

void complete(const Pair& pair, ibv_wc completion, std::uint64_t frees) {
  Queue& queue = *static_cast<Queue*>(pair.send_cq);
  completion.qp_num = pair.qp_num;
  if (std::ssize(queue.entries) >= queue.cqe) completion.status = IBV_WC_FATAL_ERR;
  queue.entries.push_back({completion, frees});
  if (queue.armed) eventfd_write(queue.channel->fd, 1);
  queue.armed = false;
}

ibv_wc_status carry_out(const Pair& pair, const ibv_send_wr& request) {
  Pair* peer = peer_of(pair);
  if (!peer) return IBV_WC_RETRY_EXC_ERR;
  if (request.num_sge > 0) {
    const bool reads = request.opcode == IBV_WR_RDMA_READ;
    const ibv_sge& part = *request.sg_list;
    void* local = memory_at(pair, part.lkey, part.addr, part.length, reads ? IBV_ACCESS_LOCAL_WRITE : 0);
    void* remote = memory_at(*peer, request.wr.rdma.rkey, request.wr.rdma.remote_addr, part.length,
                             reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
    if (!local || !remote) return local ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR;
    std::memcpy(reads ? local : remote, reads ? remote : local, part.length);
  }
  if (request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return IBV_WC_SUCCESS;
  if (peer->receives == 0) return IBV_WC_RNR_RETRY_EXC_ERR;
  --peer->receives;
  ibv_wc arrival{};
  arrival.imm_data = request.imm_data;
  complete(*peer, arrival, 0);
  return IBV_WC_SUCCESS;
}

// Sends all unacknowledged requests, unless there is an outage.
void transmit(Pair& pair) {
  for (; !world.outage && !pair.unacknowledged.empty(); pair.unacknowledged.pop_front()) {
    auto& [send, part, number] = pair.unacknowledged.front();
    send.sg_list = &part;
    ibv_wc completion{};
    completion.wr_id = send.wr_id;
    completion.status = carry_out(pair, send);
    if ((send.send_flags & IBV_SEND_SIGNALED) != 0 || completion.status != IBV_WC_SUCCESS)
      complete(pair, completion, number);
    pair.waited = pair.retries = 0;
  }
}

// As in Soft-RoCE, a timeout of 0 and a retry count of 7 mean for ever.
void run_ack_timer(Pair& pair, double seconds) {
  if (pair.unacknowledged.empty() || pair.path.timeout == 0) return;
  const double period = std::ldexp(4.096e-6, pair.path.timeout) * device_of(pair.context).nic.timer_factor;
  for (pair.waited += seconds; pair.waited >= period; transmit(pair)) {
    pair.waited -= period;
    if (pair.path.retry_cnt == 7 || pair.retries++ < pair.path.retry_cnt) continue;
    ibv_wc completion{};
    completion.status = IBV_WC_RETRY_EXC_ERR;
    complete(pair, completion, pair.posted);
    return pair.unacknowledged.clear();
  }
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  const std::lock_guard lock(world.mutex);
  Pair& pair = *static_cast<Pair*>(handle);
  const Send send{request->num_sge > 0 ? request->sg_list->length : 0,
                  (request->send_flags & IBV_SEND_INLINE) != 0,
                  (request->send_flags & IBV_SEND_SIGNALED) != 0};
  if (pair.posted - pair.freed == pair.limits.max_send_wr) return ENOMEM;
  if (send.is_inline && (send.bytes > pair.limits.max_inline_data || request->opcode == IBV_WR_RDMA_READ))
    return EINVAL;
  world.log.sends.push_back(send);
  pair.unacknowledged.push_back({*request, *request->sg_list, ++pair.posted});
  world.outage |= std::exchange(world.outage_at_next_send, false);
  if (pair.unacknowledged.size() == 1) transmit(pair);
  return 0;
}

int post_receive(ibv_qp* handle, ibv_recv_wr* /*request*/, ibv_recv_wr** /*refused*/) {
  const std::lock_guard lock(world.mutex);
  Pair& pair = *static_cast<Pair*>(handle);
  if (pair.state == IBV_QPS_RESET || pair.receives == pair.limits.max_recv_wr) return EINVAL;
  ++pair.receives;
  return 0;
}

int poll_queue(ibv_cq* handle, int most, ibv_wc* completions) {
  const std::lock_guard lock(world.mutex);
  auto& entries = static_cast<Queue*>(handle)->entries;
  int count = 0;
  for (; count < most && !entries.empty(); entries.pop_front()) {
    const auto& [completion, frees] = entries.front();
    if (frees > 0) world.pairs.at(completion.qp_num).freed = frees;
    completions[count++] = completion;
  }
  return count;
}

int arm_queue(ibv_cq* handle, int /*solicited_only*/) {
  const std::lock_guard lock(world.mutex);
  static_cast<Queue*>(handle)->armed = true;
  return 0;
}

template <typename Object>
int discard(Object* object) {
  delete object;
  return 0;
}

}  // namespace

void install(const std::vector<Nic>& nics) {
  world.log = {};
  world.queue_pairs_made = 0;
  world.outage = world.outage_at_next_send = false;
  world.devices.clear();
  for (const Nic& nic : nics) {
    Device& device = world.devices.emplace_back();
    device.nic = nic;
    device.lid = world.devices.size();
    device.transport_type = nic.transport;
    nic.name.copy(device.name, sizeof device.name - 1);
  }
}

Log& log() { return world.log; }

void set_outage(bool outage) {
  const std::lock_guard lock(world.mutex);
  world.outage = outage;
}

bool has_outage() {
  const std::lock_guard lock(world.mutex);
  return world.outage;
}

void start_outage_at_next_send() {
  const std::lock_guard lock(world.mutex);
  world.outage_at_next_send = true;
}

int queue_pairs_made() {
  const std::lock_guard lock(world.mutex);
  return world.queue_pairs_made;
}

void elapse(double seconds) {
  const std::lock_guard lock(world.mutex);
  for (auto& [number, pair] : world.pairs) run_ack_timer(pair, seconds);
}

int regions_at(const void* address) {
  const std::lock_guard lock(world.mutex);
  return static_cast<int>(std::ranges::count_if(world.regions, [&](const auto& each) {
    return address >= each.second.addr && address < static_cast<char*>(each.second.addr) + each.second.length;
  }));
}

}  // namespace tutti::model

using namespace tutti::model;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
int ibv_fork_init() {
  world.fork_safe = true;
  return 0;
}

ibv_device** ibv_get_device_list(int* count) {
  auto** list = new ibv_device*[world.devices.size() + 1]();
  *count = 0;
  for (Device& device : world.devices) list[(*count)++] = &device;
  return list;
}
void ibv_free_device_list(ibv_device** list) { delete[] list; }

ibv_context* ibv_open_device(ibv_device* device) {
  auto* context = new ibv_context();
  context->device = device;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_receive;
  context->ops.poll_cq = poll_queue;
  context->ops.req_notify_cq = arm_queue;
  return context;
}
int ibv_close_device(ibv_context* context) { return discard(context); }

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* attributes) {
  attributes->phys_port_cnt = 1;
  return 0;
}

int ibv_query_port(ibv_context* context, std::uint8_t /*port*/, _compat_ibv_port_attr* attributes) {
  const Device& device = device_of(context);
  ibv_port_attr& port = *reinterpret_cast<ibv_port_attr*>(attributes);
  port.state = IBV_PORT_ACTIVE;
  port.active_mtu = device.nic.mtu;
  port.gid_tbl_len = 8;
  port.lid = device.nic.link_layer == IBV_LINK_LAYER_ETHERNET ? 0 : device.lid;
  port.active_width = 2;
  port.active_speed = device.nic.speed;
  port.link_layer = device.nic.link_layer;
  port.flags = device.nic.port_flags;
  return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t /*most*/,
                             std::uint32_t /*flags*/, size_t /*entry_size*/) {
  const Device& device = device_of(context);
  const bool ethernet = device.nic.link_layer == IBV_LINK_LAYER_ETHERNET;
  *entries = {gid_of(device), ethernet ? 3U : 0U, 1, ethernet ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB, 0};
  return 1;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context, 0}; }
int ibv_dealloc_pd(ibv_pd* domain) { return discard(domain); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, size_t bytes, std::uint64_t address, unsigned access) {
  const std::lock_guard lock(world.mutex);
  errno = EINVAL;
  if (address != reinterpret_cast<std::uintptr_t>(start)) return nullptr;
  world.log.pinned_before_fork_init |= !world.fork_safe;
  const std::uint32_t key = ++world.last_number;
  return &(world.regions[key] = {{domain->context, domain, start, bytes, 0, key, key}, access});
}
int ibv_dereg_mr(ibv_mr* region) {
  const std::lock_guard lock(world.mutex);
  world.regions.erase(std::uint32_t{region->lkey});
  return 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return new ibv_comp_channel{context, eventfd(0, EFD_CLOEXEC), 0};
}
int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return close(channel->fd) | discard(channel); }

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* /*own*/, ibv_comp_channel* channel,
                      int /*vector*/) {
  auto* queue = new Queue();
  queue->context = context;
  queue->channel = channel;
  queue->cqe = entries;
  return queue;
}
int ibv_destroy_cq(ibv_cq* queue) { return discard(static_cast<Queue*>(queue)); }

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** /*queue*/, void** /*own*/) {
  eventfd_t events = 0;
  return eventfd_read(channel->fd, &events);
}
void ibv_ack_cq_events(ibv_cq* /*queue*/, unsigned /*events*/) {}
const char* ibv_wc_status_str(ibv_wc_status status) {
  return status == IBV_WC_RETRY_EXC_ERR ? "transport retry counter exceeded"
                                        : "a request broke a rule of the model";
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  const std::lock_guard lock(world.mutex);
  const Nic& nic = device_of(domain->context).nic;
  errno = nic.makes_queue_pairs ? EINVAL : EOPNOTSUPP;
  if (!nic.makes_queue_pairs || wanted->cap.max_inline_data > nic.most_inline) return nullptr;
  ++world.queue_pairs_made;
  Pair& pair = world.pairs[++world.last_number];
  pair.context = domain->context;
  pair.pd = domain;
  pair.send_cq = wanted->send_cq;
  pair.qp_num = world.last_number;
  pair.limits = wanted->cap;
  return &pair;
}
int ibv_destroy_qp(ibv_qp* pair) {
  const std::lock_guard lock(world.mutex);
  world.pairs.erase(std::uint32_t{pair->qp_num});
  return 0;
}

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* to, int /*mask*/) {
  const std::lock_guard lock(world.mutex);
  Pair& pair = *static_cast<Pair*>(handle);
  Nic& nic = device_of(pair.context).nic;
  if (to->qp_state == IBV_QPS_INIT) pair.path.pkey_index = to->pkey_index;
  if (to->qp_state == IBV_QPS_RTR) {
    if ((needs_global_route(nic) && to->ah_attr.is_global == 0) || to->path_mtu > nic.mtu) return EINVAL;
    if (world.outage || nic.lookups_that_time_out-- > 0) return ETIMEDOUT;
    world.log.connections.push_back({nic.name, pair.path.pkey_index, to->path_mtu, to->ah_attr});
    pair.path = *to;
  }
  if (to->qp_state == IBV_QPS_RTS) {
    pair.path.timeout = to->timeout;
    pair.path.retry_cnt = to->retry_cnt;
  }
  pair.state = to->qp_state;
  return 0;
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
