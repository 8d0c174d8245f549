#include "transport/rdma/queue_pair.hpp"

#include <arpa/inet.h>
#include <fcntl.h>

#include <bit>
#include <cmath>
#include <random>

namespace tutti::rdma {
namespace {

constexpr std::uint32_t kSends = 256;
constexpr std::uint32_t kMostUnsignalled = 16;
constexpr std::size_t kQueueBytes = 256 << 10;  // about what a driver pins for a queue
constexpr std::uint8_t kMostRetries = 6;        // to Soft-RoCE, 7 means for ever

// Sets the shortest ACK timeout whose last retry is still sent after an outage of that length. A NIC may wait
// up to four times the nominal 4.096 us * 2^timeout, but never less.
void set_retries(ibv_qp_attr& attributes, std::chrono::duration<double> outage) {
  const auto retries = [&] { return std::ceil(outage.count() / std::ldexp(4.096e-6, attributes.timeout)); };
  attributes.timeout = 1;
  while (retries() > kMostRetries) ++attributes.timeout;
  attributes.retry_cnt = static_cast<std::uint8_t>(retries());
}

Mapping map_private(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  checked(start == MAP_FAILED ? -1 : 0, "map memory");
  madvise(start, bytes, MADV_DONTFORK);  // or each fork would copy the pinned pages
  return Mapping(static_cast<std::byte*>(start), Unmap{bytes});
}

// No query gives a device's limit on inline data.
ibv_qp* create_pair(const Device& device, ibv_cq* completions, std::uint32_t& most_inline) {
  for (;; most_inline /= 2) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions;
    wanted.cap = {kSends, QueuePair::kReceives, 1, 1, most_inline};
    wanted.qp_type = IBV_QPT_RC;
    ibv_qp* pair = TUTTI_VERB(ibv_create_qp)(device.domain(), &wanted);
    if (pair || most_inline == 0) return pair;
  }
}

}  // namespace

QueuePair::QueuePair(const Device& device, std::size_t bytes)
    : memory_(map_private(bytes)),
      region_(device.pin({memory(), bytes}, IBV_ACCESS_REMOTE_WRITE)),
      channel_(own([&] { return TUTTI_VERB(ibv_create_comp_channel)(device.context()); },
                   TUTTI_VERB(ibv_destroy_comp_channel), "make a completion channel")),
      completions_(own(
          [&] {
            return TUTTI_VERB(ibv_create_cq)(device.context(), kSends + kReceives, nullptr, channel_.get(),
                                             0);
          },
          TUTTI_VERB(ibv_destroy_cq), "make a completion queue", kQueueBytes)),
      pair_(own([&] { return create_pair(device, completions_.get(), most_inline_); },
                TUTTI_VERB(ibv_destroy_qp), "make a queue pair", kQueueBytes)),
      first_packet_(std::random_device()() & 0xffffff) {
  checked(fcntl(channel_->fd, F_SETFL, O_NONBLOCK), "set up a completion channel");
  immediates_.reserve(kReceives);
}

QueuePair::QpInfo QueuePair::info() const {
  return {own_memory(0).address, region_->rkey, pair_->qp_num, first_packet_,
          static_cast<std::uint32_t>(region_->length)};
}

Pinned QueuePair::own_memory(std::size_t offset) const {
  return {reinterpret_cast<std::uintptr_t>(memory() + offset), region_->lkey};
}

void QueuePair::connect(const Gid& mine, const Gid& theirs, const QpInfo& peer,
                        const NetworkOptions& options) {
  if (peer.bytes != region_->length) fail(tuttiSystemError, "the peer's ring has another size.");
  peer_ = peer;
  ibv_qp_attr to{};
  to.qp_state = IBV_QPS_INIT;
  to.port_num = to.ah_attr.port_num = mine.port;
  to.pkey_index = options.rdma_partition;
  to.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  modify(to, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  for (std::uint32_t i = 0; i < kReceives; ++i) post_receive();

  to.qp_state = IBV_QPS_RTR;
  to.path_mtu = static_cast<ibv_mtu>(std::clamp<int>(theirs.mtu, IBV_MTU_256, mine.mtu));
  to.dest_qp_num = peer.number;
  to.rq_psn = peer.first_packet;
  to.max_dest_rd_atomic = to.max_rd_atomic = 1;
  to.min_rnr_timer = 12;
  to.ah_attr.dlid = theirs.lid;
  to.ah_attr.sl = options.rdma_service_level;
  to.ah_attr.is_global = (mine.needs_global_route | theirs.needs_global_route) != 0 ? 1 : 0;
  to.ah_attr.grh.traffic_class = options.rdma_traffic_class;
  to.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(theirs.address);
  to.ah_attr.grh.sgid_index = mine.index;
  to.ah_attr.grh.hop_limit = 255;
  modify(to, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                 IBV_QP_MIN_RNR_TIMER);

  to.qp_state = IBV_QPS_RTS;
  to.sq_psn = first_packet_;
  set_retries(to, options.timeout);
  to.rnr_retry = kMostRetries;
  modify(to, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void QueuePair::to_error_state() try {
  ibv_qp_attr broken{};
  broken.qp_state = IBV_QPS_ERR;
  modify(broken, IBV_QP_STATE);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): only a device that is gone refuses
}

void QueuePair::modify(ibv_qp_attr attributes, int mask) {
  errno = TUTTI_VERB(ibv_modify_qp)(pair_.get(), &attributes, IBV_QP_STATE | mask);
  // On RoCE the kernel looks up the peer's Ethernet address, and gives up after a second.
  if (errno == ETIMEDOUT || errno == ENETUNREACH || errno == EHOSTUNREACH)
    throw NoAnswer(fmt::format("cannot connect a queue pair: {}.", std::generic_category().message(errno)));
  if (errno != 0) refuse("connect a queue pair");
}

QueuePair::WrId QueuePair::write(std::size_t from, std::size_t to, std::size_t bytes,
                                 std::uint32_t immediate) {
  // A small write that follows closely on another is probably not the last, and only the last is waited for.
  return post(IBV_WR_RDMA_WRITE_WITH_IMM, own_memory(from), {peer_.address + to, peer_.key}, bytes, immediate,
              bytes > most_inline_ || signalled_ == completed_);
}

QueuePair::WrId QueuePair::send_immediate(std::uint32_t immediate, bool signalled) {
  return post(IBV_WR_RDMA_WRITE_WITH_IMM, {}, {peer_.address, peer_.key}, 0, immediate, signalled);
}

QueuePair::WrId QueuePair::read(const Pinned& remote, const Pinned& local, std::size_t bytes) {
  return post(IBV_WR_RDMA_READ, local, remote, bytes, 0, true);
}

bool QueuePair::done(WrId wr_id) {
  if (signalled_ < wr_id) post(IBV_WR_RDMA_WRITE, {}, {peer_.address, peer_.key}, 0, 0, true);
  return completed_ >= wr_id;
}

QueuePair::WrId QueuePair::post(ibv_wr_opcode opcode, const Pinned& local, const Pinned& remote,
                                std::size_t bytes, std::uint32_t immediate, bool signalled) {
  // Credits keep fewer than kSends requests in flight, so the completions awaited here are about to come.
  while (posted_ - completed_ >= kSends && !failure_) poll();
  ibv_sge part{local.address, static_cast<std::uint32_t>(bytes), local.key};
  ibv_send_wr request{};
  request.wr_id = ++posted_;
  request.opcode = opcode;
  request.sg_list = &part;
  request.num_sge = bytes > 0 ? 1 : 0;
  request.imm_data = htonl(immediate);
  request.wr.rdma = {remote.address, remote.key};
  if (opcode != IBV_WR_RDMA_READ && bytes > 0 && bytes <= most_inline_) request.send_flags |= IBV_SEND_INLINE;
  if (signalled || posted_ - signalled_ >= kMostUnsignalled) {
    request.send_flags |= IBV_SEND_SIGNALED;
    signalled_ = posted_;
  }
  ibv_send_wr* refused = nullptr;
  if (!failure_ && ibv_post_send(pair_.get(), &request, &refused) != 0) note_failure("ibv_post_send failed");
  return posted_;
}

void QueuePair::post_receive() {
  ibv_recv_wr request{};
  ibv_recv_wr* refused = nullptr;
  if (ibv_post_recv(pair_.get(), &request, &refused) != 0) note_failure("ibv_post_recv failed");
}

void QueuePair::poll() {
  std::array<ibv_wc, 16> batch;
  for (int count = batch.size(); count == batch.size();) {
    count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
    if (count < 0) return note_failure("ibv_poll_cq failed");
    for (const ibv_wc& completion : std::span(batch).first(count)) {
      has_completions_ = true;
      if (completion.status != IBV_WC_SUCCESS) {
        note_failure(TUTTI_VERB(ibv_wc_status_str)(completion.status));
      } else if (completion.wr_id != 0) {
        completed_ = completion.wr_id;
      } else {
        immediates_.push_back(ntohl(completion.imm_data));
        post_receive();
      }
    }
  }
}

void QueuePair::note_failure(std::string_view why) {
  if (!failure_) failure_ = why;
  has_completions_ = true;
}

bool QueuePair::arm(Waits& waits) {
  static const auto get_event = TUTTI_VERB(ibv_get_cq_event);
  static const auto acknowledge = TUTTI_VERB(ibv_ack_cq_events);
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  while (get_event(channel_.get(), &queue, &context) == 0) acknowledge(queue, 1);
  ibv_req_notify_cq(completions_.get(), 0);
  waits.add(channel_->fd, POLLIN);
  poll();  // completions that came before the request raise no event
  return !std::exchange(has_completions_, false);
}

}  // namespace tutti::rdma
