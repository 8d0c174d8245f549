// Each end's memory is a ring that the peer writes, then a ring in which it prepares what it will write to
// the same offset of the peer's. A frame is read only after its immediate, since the bytes of a write may
// land in any order.
#include "transport/rdma/link.hpp"

#include <sys/socket.h>

#include <cstring>

namespace tutti::rdma {
namespace {

// The header lies just before the payload, which starts a cache line.
struct Header {
  Call call;
  std::uint64_t address;  // of a rendezvous payload, which the receiver reads from the sender's buffer
  std::uint32_t key;
  std::uint32_t bytes;
};
constexpr std::size_t kLine = 64;
static_assert(sizeof(Header) <= kLine);
constexpr std::size_t frame_bytes(std::size_t payload) {
  return kLine + (payload + kLine - 1) / kLine * kLine;
}

// An immediate holds a Signal in its low bits, and a number in the rest.
enum Signal : std::uint32_t {
  kFrame,       // a frame starts at this cache line of the ring
  kRendezvous,  // as kFrame, but the receiver must read the payload itself
  kCredit,      // this many more frames have been released
  kFetched,     // one more rendezvous payload has been read
  kSignals
};
constexpr std::uint32_t immediate(Signal signal, std::size_t number) { return number * kSignals + signal; }

// At most this many frames are in flight, since each causes up to three immediates.
constexpr std::uint32_t kWindow = QueuePair::kReceives / 3;
// Credit is held back for less than half a slot, and less than a slot is skipped at the ring's end, which
// leaves the two slots that a link promises.
constexpr std::size_t ring_bytes(std::size_t slot_bytes) { return 4 * frame_bytes(slot_bytes); }
// A rendezvous costs round trips, so a smaller payload than this is copied.
constexpr std::size_t kRendezvousThreshold = 16 << 10;

// The link's set-up socket, kept open because an idle queue pair does not notice that its peer has closed.
class LivenessSocket {
 public:
  explicit LivenessSocket(Descriptor socket) : socket_(std::move(socket)) {}

  // True once the socket has ended. To spare system calls, it is read only after a sleep, every
  // kPollsPerLook calls, or if the queue pair is `broken`.
  bool has_ended(bool broken) {
    if (!ended_at_ && (std::exchange(slept_, false) || ++polls_ % kPollsPerLook == 0 || broken)) look();
    return ended_at_ && Clock::now() - *ended_at_ > kGrace;
  }

  // A reset or a timeout may be the network's doing, so only an orderly close is put down to the peer.
  [[nodiscard]] std::string why_ended() const {
    if (error_ == 0) return "it closed the RDMA link";
    return "the RDMA link lost its TCP connection: " + std::generic_category().message(error_);
  }

  // Acknowledges the frames over TCP too, since a closed queue pair cannot repeat an ACK that was lost.
  void send_final_ack(std::uint64_t frames_arrived) const {
    send(socket_.get(), &frames_arrived, sizeof frames_arrived, MSG_NOSIGNAL);
  }
  [[nodiscard]] bool confirms(std::uint64_t frames_sent) const { return final_ack_ == frames_sent; }

  void add_waits(Waits& waits, bool wake_at_once) {
    slept_ = true;
    if (wake_at_once) waits.add(socket_, POLLOUT);
    ended_at_ ? waits.within(kGrace / 4) : waits.add(socket_, POLLIN);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr unsigned kPollsPerLook = 1024;
  static constexpr std::chrono::milliseconds kGrace{200};  // for completions that the socket has overtaken

  void look() {
    std::uint64_t frames = 0;
    const ssize_t got = recv(socket_.get(), &frames, sizeof frames, 0);
    if (got == sizeof frames) final_ack_ = frames;
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
    error_ = got < 0 ? errno : 0;
    ended_at_ = Clock::now();
  }

  Descriptor socket_;
  unsigned polls_ = 0;
  bool slept_ = false;
  int error_ = 0;
  std::optional<Clock::time_point> ended_at_;
  std::optional<std::uint64_t> final_ack_;
};

struct Garbled : Error {
  Garbled() : Error(tuttiRemoteError, "it sent a garbled message over RDMA") {}
};

// The state that the sending and the receiving side of a link share.
struct Rings {
  QueuePair& pair;
  const Device& device;
  Registrations& registrations;
  std::size_t slot_bytes;
  std::size_t bytes = ring_bytes(slot_bytes);

  // Null unless the range lies in a registered buffer.
  [[nodiscard]] const ibv_mr* region_of(const std::byte* start, std::size_t length) const {
    return static_cast<const ibv_mr*>(registrations.find({start, length}, device));
  }
};

class Outbox {
 public:
  explicit Outbox(const Rings& rings) : rings_(rings) {}

  std::byte* reserve(std::size_t bytes) {
    const std::size_t left = rings_.bytes - head_ % rings_.bytes;
    start_ = head_ + (frame_bytes(bytes) > left ? left : 0);
    bytes_ = bytes;
    const bool full = sent_ - released_ == kWindow || start_ + frame_bytes(bytes) - tail_ > rings_.bytes;
    return full ? nullptr : slot();
  }

  void commit(const Call& call, const std::byte* source, bool stable) {
    const ibv_mr* region =
        stable && bytes_ >= kRendezvousThreshold ? rings_.region_of(source, bytes_) : nullptr;
    Header header{call, 0, 0, static_cast<std::uint32_t>(bytes_)};
    if (region) {
      header.address = reinterpret_cast<std::uintptr_t>(source);
      header.key = region->rkey;
      ++unfetched_;
    } else if (source && source != slot()) {
      std::memcpy(slot(), source, bytes_);
    }
    std::memcpy(slot() - sizeof header, &header, sizeof header);
    const std::size_t frame = start_ % rings_.bytes;
    const std::size_t at = frame + kLine - sizeof header;
    last_ = rings_.pair.write(rings_.bytes + at, at, sizeof header + (region ? 0 : bytes_),
                              immediate(region ? kRendezvous : kFrame, frame / kLine));
    ends_[sent_++ % kWindow] = head_ = start_ + frame_bytes(bytes_);
  }

  bool arrived(const LivenessSocket& liveness) { return liveness.confirms(sent_) || rings_.pair.done(last_); }
  bool delivered(const LivenessSocket& liveness) { return unfetched_ == 0 && arrived(liveness); }

  void credit(std::uint32_t frames) {
    if (frames == 0 || frames > sent_ - released_) throw Garbled();
    released_ += frames;
    tail_ = ends_[(released_ - 1) % kWindow];
  }
  void fetched() {
    if (unfetched_-- == 0) throw Garbled();
  }

 private:
  [[nodiscard]] std::byte* slot() const {
    return rings_.pair.memory() + rings_.bytes + start_ % rings_.bytes + kLine;
  }

  const Rings& rings_;
  // These positions in the ring only grow, and are taken modulo its size.
  std::uint64_t tail_ = 0;
  std::uint64_t head_ = 0;
  std::uint64_t start_ = 0;  // of the reserved frame
  std::array<std::uint64_t, kWindow> ends_{};
  std::size_t bytes_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t released_ = 0;
  std::uint32_t unfetched_ = 0;
  QueuePair::WrId last_ = 0;
};

class Inbox {
 public:
  explicit Inbox(const Rings& rings) : rings_(rings) {}

  void arrive(std::uint32_t line, bool rendezvous) {
    if (arrived_ - released_ == kWindow || line >= rings_.bytes / kLine) throw Garbled();
    frames_[arrived_++ % kWindow] = {(line + 1) * kLine, rendezvous};
  }
  [[nodiscard]] std::uint64_t arrived() const { return arrived_; }
  [[nodiscard]] std::size_t length() const { return header_.bytes; }

  Message peek(const RecvTarget& recv_target, bool link_lost) {
    if (arrived_ == released_) return {};
    if (stage_ == Stage::unseen) begin(recv_target);
    if (stage_ == Stage::reading && rings_.pair.done(wr_id_)) {
      // The sender waits for kFetched, so that must reach it before this rank is free to exit.
      const bool last = arrived_ == released_ + 1 || !frames_[(released_ + 1) % kWindow].rendezvous;
      wr_id_ = rings_.pair.send_immediate(immediate(kFetched, 0), last);
      stage_ = last ? Stage::acknowledging : Stage::shown;
    }
    if (stage_ == Stage::acknowledging && (link_lost || rings_.pair.done(wr_id_))) stage_ = Stage::shown;
    return stage_ == Stage::shown ? Message{&header_.call, place_} : Message{};
  }

  void release() {
    stage_ = Stage::unseen;
    ++released_;
    owed_bytes_ += frame_bytes(header_.bytes);
    if (++owed_frames_ < kWindow / 4 && owed_bytes_ < rings_.slot_bytes / 2) return;
    rings_.pair.send_immediate(immediate(kCredit, owed_frames_), false);
    owed_frames_ = owed_bytes_ = 0;
  }

 private:
  enum class Stage : std::uint8_t { unseen, reading, acknowledging, shown };
  struct Frame {
    std::size_t payload;  // its offset
    bool rendezvous;
  };

  void begin(const RecvTarget& recv_target) {
    const auto [payload, rendezvous] = frames_[released_ % kWindow];
    place_ = rings_.pair.memory() + payload;
    std::memcpy(&header_, place_ - sizeof header_, sizeof header_);
    if (header_.bytes > std::min(rings_.slot_bytes, rings_.bytes - payload) || !is_valid(header_.call))
      throw Garbled();
    stage_ = rendezvous ? Stage::reading : Stage::shown;
    if (!rendezvous) return;
    Pinned target = rings_.pair.own_memory(payload);
    if (recv_target.suits(header_.call, header_.bytes)) {
      if (const ibv_mr* region = rings_.region_of(recv_target.place, recv_target.bytes)) {
        place_ = recv_target.place;
        target = {reinterpret_cast<std::uintptr_t>(place_), region->lkey};
      }
    }
    wr_id_ = rings_.pair.read({header_.address, header_.key}, target, header_.bytes);
  }

  const Rings& rings_;
  std::array<Frame, kWindow> frames_{};
  std::uint64_t arrived_ = 0;
  std::uint64_t released_ = 0;
  std::size_t owed_frames_ = 0;
  std::size_t owed_bytes_ = 0;

  // These describe the oldest frame.
  Stage stage_ = Stage::unseen;
  Header header_{};
  const std::byte* place_ = nullptr;
  QueuePair::WrId wr_id_ = 0;
};

class RdmaLink final : public Link {
 public:
  RdmaLink(std::unique_ptr<QueuePair> pair, SetupSocket& setup, const Device& device,
           Registrations& registrations)
      : peer_(setup.peer),
        liveness_(std::move(setup.socket)),
        pair_(std::move(pair)),
        rings_{*pair_, device, registrations, setup.slot_bytes} {}
  ~RdmaLink() override { liveness_.send_final_ack(inbox_.arrived()); }

  [[nodiscard]] const char* name() const override { return "rdma"; }
  std::byte* reserve(std::size_t bytes) override {
    return attempt([&](bool) { return outbox_.reserve(bytes); });
  }
  bool commit(const Call& call) override { return commit_from(call, nullptr, false); }
  bool commit_from(const Call& call, const std::byte* source, bool stable) override {
    outbox_.commit(call, source, stable);
    return false;
  }
  // The NIC stops sending if the process ends, so a message is flushed only once the peer has acknowledged
  // it.
  bool flush() override {
    return attempt([&](bool) { return outbox_.delivered(liveness_); });
  }
  [[nodiscard]] bool in_transit() override { return !outbox_.arrived(liveness_); }
  Message peek(const RecvTarget& recv_target) override {
    Message message;
    attempt([&](bool link_lost) { return (message = inbox_.peek(recv_target, link_lost)).call; });
    return message;
  }
  void release() override { inbox_.release(); }
  [[nodiscard]] bool length_is(std::size_t bytes) const override { return inbox_.length() == bytes; }
  void stop_receiving() override { pair_->to_error_state(); }
  void revoke_user_buffers() override {
    if (rings_.registrations.ever_any()) pair_->to_error_state();
  }
  void add_waits(Waits& waits, bool) override { liveness_.add_waits(waits, !pair_->arm(waits)); }

 private:
  // Calls `once`. If that fails, polls for completions and calls it again. Throws if no more can come.
  template <typename Try>
  std::invoke_result_t<Try, bool> attempt(const Try& once) try {
    if (const auto result = once(false)) return result;
    const bool broken = pair_->failure().has_value();
    const bool lost = liveness_.has_ended(broken) || broken;
    pair_->poll();
    for (const std::uint32_t each : pair_->immediates()) take(each % kSignals, each / kSignals);
    pair_->immediates().clear();
    const auto result = once(lost);
    if (!result && lost) throw LinkLost{peer_, broken ? "RDMA: " + *pair_->failure() : liveness_.why_ended()};
    return result;
  } catch (const Garbled& garbled) {
    throw LinkLost{peer_, garbled.what()};
  }

  void take(std::uint32_t signal, std::uint32_t number) {
    if (signal == kCredit) return outbox_.credit(number);
    if (signal == kFetched) return outbox_.fetched();
    inbox_.arrive(number, signal == kRendezvous);
  }

  const int peer_;
  LivenessSocket liveness_;
  const std::unique_ptr<QueuePair> pair_;
  const Rings rings_;
  Outbox outbox_{rings_};
  Inbox inbox_{rings_};
};

}  // namespace

std::size_t link_bytes(std::size_t slot_bytes) { return 2 * ring_bytes(slot_bytes); }

std::unique_ptr<Link> make_link(std::unique_ptr<QueuePair> pair, SetupSocket& setup, const Device& device,
                                Registrations& registrations) {
  return std::make_unique<RdmaLink>(std::move(pair), setup, device, registrations);
}

}  // namespace tutti::rdma
