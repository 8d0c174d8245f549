// Each end's memory is a ring that the peer writes, then a ring in which it prepares what it will write to
// the same offset of the peer's. A frame is read only after its immediate, since the bytes of a write may
// land in any order.
#include "transport/rdma/link.hpp"

#include <sys/socket.h>

#include <cstring>

namespace tutti::rdma {
namespace {

// Just before the payload, which starts a cache line.
struct Header {
  Call call;
  std::uint64_t address;  // of an offer's payload, which the receiver reads from the sender's own buffer
  std::uint32_t key;
  std::uint32_t bytes;
};
constexpr std::size_t kLine = 64;
static_assert(sizeof(Header) <= kLine);
constexpr std::size_t frame_bytes(std::size_t payload) {
  return kLine + (payload + kLine - 1) / kLine * kLine;
}

// An immediate is one of these in its low bits, and a number.
enum Signal : std::uint32_t {
  kFrame,    // at this line of the ring
  kOffer,    // the same, with the room for its payload left empty
  kCredit,   // this many more frames have been released
  kFetched,  // one more offer has been read
  kSignals
};
constexpr std::uint32_t immediate(Signal signal, std::size_t number) { return number * kSignals + signal; }

// Frames under way. Each causes at most three immediates.
constexpr std::uint32_t kWindow = QueuePair::kReceives / 3;
// Credit is held back for less than half a slot, and less than a slot is skipped at the ring's end, which
// leaves the two slots that a link promises.
constexpr std::size_t ring_bytes(std::size_t slot_bytes) { return 4 * frame_bytes(slot_bytes); }
// An offer costs round trips, which take longer than copying less than this.
constexpr std::size_t kLeastToOffer = 16 << 10;

// Tells when the peer has gone.
class Lifeline {
 public:
  explicit Lifeline(Descriptor socket) : socket_(std::move(socket)) {}

  // Makes a system call only after a sleep, now and then, or if the queue pair is `broken`.
  bool cut(bool broken) {
    if (!cut_at_ && (std::exchange(slept_, false) || ++polls_ % kPollsPerLook == 0 || broken)) look();
    return cut_at_ && Clock::now() - *cut_at_ > kGrace;
  }

  // The last acknowledgement may be lost, and nobody would then be there to repeat it.
  void say_goodbye(std::uint64_t frames_arrived) const {
    send(socket_.get(), &frames_arrived, sizeof frames_arrived, MSG_NOSIGNAL);
  }
  [[nodiscard]] bool confirms(std::uint64_t frames_sent) const { return goodbye_ == frames_sent; }

  void add_waits(Waits& waits, bool wake_at_once) {
    slept_ = true;
    if (wake_at_once) waits.add(socket_, POLLOUT);
    cut_at_ ? waits.within(kGrace / 4) : waits.add(socket_, POLLIN);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr unsigned kPollsPerLook = 1024;
  static constexpr std::chrono::milliseconds kGrace{200};  // for completions that the socket has overtaken

  void look() {
    std::uint64_t frames = 0;
    const ssize_t got = recv(socket_.get(), &frames, sizeof frames, 0);
    if (got == sizeof frames) goodbye_ = frames;
    if (got >= 0 || (errno != EAGAIN && errno != EINTR)) cut_at_ = Clock::now();
  }

  Descriptor socket_;
  unsigned polls_ = 0;
  bool slept_ = false;
  std::optional<Clock::time_point> cut_at_;
  std::optional<std::uint64_t> goodbye_;
};

struct Garbled : Error {
  Garbled() : Error(tuttiRemoteError, "it sent a garbled message over RDMA") {}
};

// What the two directions share.
struct Rings {
  QueuePair& pair;
  const Device& device;
  Buffers& buffers;
  std::size_t slot_bytes;
  std::size_t bytes = ring_bytes(slot_bytes);
};

class Outbox {
 public:
  explicit Outbox(const Rings& rings) : rings_(rings) {}

  std::byte* reserve(std::size_t bytes) {
    const std::size_t left = rings_.bytes - head_ % rings_.bytes;
    start_ = head_ + (frame_bytes(bytes) > left ? left : 0);
    bytes_ = bytes;
    const bool full = sent_ - released_ == kWindow || start_ + frame_bytes(bytes) - tail_ > rings_.bytes;
    return full ? nullptr : room();
  }

  void commit(const Call& call, const std::byte* source, bool steady) {
    const ibv_mr* region =
        steady && bytes_ >= kLeastToOffer ? rings_.buffers.find(source, bytes_, rings_.device) : nullptr;
    Header header{call, 0, 0, static_cast<std::uint32_t>(bytes_)};
    if (region) {
      header.address = reinterpret_cast<std::uintptr_t>(source);
      header.key = region->rkey;
      ++unfetched_;
    } else if (source && source != room()) {
      std::memcpy(room(), source, bytes_);
    }
    std::memcpy(room() - sizeof header, &header, sizeof header);
    const std::size_t frame = start_ % rings_.bytes;
    const std::size_t at = frame + kLine - sizeof header;
    last_ = rings_.pair.write(rings_.bytes + at, at, sizeof header + (region ? 0 : bytes_),
                              immediate(region ? kOffer : kFrame, frame / kLine));
    ends_[sent_++ % kWindow] = head_ = start_ + frame_bytes(bytes_);
  }

  bool arrived(const Lifeline& lifeline) { return lifeline.confirms(sent_) || rings_.pair.done(last_); }
  bool delivered(const Lifeline& lifeline) { return unfetched_ == 0 && arrived(lifeline); }

  void credit(std::uint32_t frames) {
    if (frames == 0 || frames > sent_ - released_) throw Garbled();
    released_ += frames;
    tail_ = ends_[(released_ - 1) % kWindow];
  }
  void fetched() {
    if (unfetched_-- == 0) throw Garbled();
  }

 private:
  [[nodiscard]] std::byte* room() const {
    return rings_.pair.memory() + rings_.bytes + start_ % rings_.bytes + kLine;
  }

  const Rings& rings_;
  // Places in the ring, which do not wrap.
  std::uint64_t tail_ = 0;
  std::uint64_t head_ = 0;
  std::uint64_t start_ = 0;  // of the reserved frame
  std::array<std::uint64_t, kWindow> ends_{};
  std::size_t bytes_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t released_ = 0;
  std::uint32_t unfetched_ = 0;
  QueuePair::Ticket last_ = 0;
};

class Inbox {
 public:
  explicit Inbox(const Rings& rings) : rings_(rings) {}

  void arrive(std::uint32_t line, bool offer) {
    if (arrived_ - released_ == kWindow || line >= rings_.bytes / kLine) throw Garbled();
    frames_[arrived_++ % kWindow] = {(line + 1) * kLine, offer};
  }
  [[nodiscard]] std::uint64_t arrived() const { return arrived_; }
  [[nodiscard]] std::size_t length() const { return header_.bytes; }

  Message peek(const RecvTarget& recv_target, bool peer_gone) {
    if (arrived_ == released_) return {};
    if (stage_ == Stage::unseen) begin(recv_target);
    if (stage_ == Stage::reading && rings_.pair.done(ticket_)) {
      // The sender waits for this news, so it must get there before this rank is free to end.
      const bool last = arrived_ == released_ + 1 || !frames_[(released_ + 1) % kWindow].offer;
      ticket_ = rings_.pair.tell(immediate(kFetched, 0), last);
      stage_ = last ? Stage::telling : Stage::shown;
    }
    if (stage_ == Stage::telling && (peer_gone || rings_.pair.done(ticket_))) stage_ = Stage::shown;
    return stage_ == Stage::shown ? Message{&header_.call, place_} : Message{};
  }

  void release() {
    stage_ = Stage::unseen;
    ++released_;
    owed_bytes_ += frame_bytes(header_.bytes);
    if (++owed_frames_ < kWindow / 4 && owed_bytes_ < rings_.slot_bytes / 2) return;
    rings_.pair.tell(immediate(kCredit, owed_frames_), false);
    owed_frames_ = owed_bytes_ = 0;
  }

 private:
  enum class Stage : std::uint8_t { unseen, reading, telling, shown };
  struct Frame {
    std::size_t payload;  // its offset
    bool offer;
  };

  void begin(const RecvTarget& recv_target) {
    const auto [payload, offer] = frames_[released_ % kWindow];
    place_ = rings_.pair.memory() + payload;
    std::memcpy(&header_, place_ - sizeof header_, sizeof header_);
    if (header_.bytes > std::min(rings_.slot_bytes, rings_.bytes - payload) || !is_valid(header_.call))
      throw Garbled();
    stage_ = offer ? Stage::reading : Stage::shown;
    if (!offer) return;
    Pinned target = rings_.pair.own_memory(payload);
    if (recv_target.suits(header_.call, header_.bytes)) {
      if (const ibv_mr* region = rings_.buffers.find(recv_target.place, recv_target.bytes, rings_.device)) {
        place_ = recv_target.place;
        target = {reinterpret_cast<std::uintptr_t>(place_), region->lkey};
      }
    }
    ticket_ = rings_.pair.read({header_.address, header_.key}, target, header_.bytes);
  }

  const Rings& rings_;
  std::array<Frame, kWindow> frames_{};
  std::uint64_t arrived_ = 0;
  std::uint64_t released_ = 0;
  std::size_t owed_frames_ = 0;
  std::size_t owed_bytes_ = 0;

  // The oldest frame.
  Stage stage_ = Stage::unseen;
  Header header_{};
  const std::byte* place_ = nullptr;
  QueuePair::Ticket ticket_ = 0;
};

class RdmaLink final : public Link {
 public:
  RdmaLink(std::unique_ptr<QueuePair> pair, SetupSocket& wire, const Device& device, Buffers& buffers)
      : peer_(wire.peer),
        lifeline_(std::move(wire.socket)),
        pair_(std::move(pair)),
        rings_{*pair_, device, buffers, wire.slot_bytes} {}
  ~RdmaLink() override { lifeline_.say_goodbye(inbox_.arrived()); }

  [[nodiscard]] const char* name() const override { return "rdma"; }
  std::byte* reserve(std::size_t bytes) override {
    return attempt([&](bool) { return outbox_.reserve(bytes); });
  }
  bool commit(const Call& call) override { return commit_from(call, nullptr, false); }
  bool commit_from(const Call& call, const std::byte* source, bool steady) override {
    outbox_.commit(call, source, steady);
    return false;
  }
  // The device needs no help, but stops if the process ends. So only the peer's acknowledgement will do.
  bool flush() override {
    return attempt([&](bool) { return outbox_.delivered(lifeline_); });
  }
  [[nodiscard]] bool in_transit() override { return !outbox_.arrived(lifeline_); }
  Message peek(const RecvTarget& recv_target) override {
    Message message;
    attempt([&](bool peer_gone) { return (message = inbox_.peek(recv_target, peer_gone)).call; });
    return message;
  }
  void release() override { inbox_.release(); }
  [[nodiscard]] bool length_is(std::size_t bytes) const override { return inbox_.length() == bytes; }
  void stop_receiving() override { pair_->sever(); }
  void revoke_user_buffers() override {
    if (rings_.buffers.ever_any()) pair_->sever();
  }
  void add_waits(Waits& waits, bool) override { lifeline_.add_waits(waits, !pair_->arm(waits)); }

 private:
  // Tries, and if need be takes in the news and tries again. Throws if no more news can come.
  template <typename Try>
  std::invoke_result_t<Try, bool> attempt(const Try& once) try {
    if (const auto result = once(false)) return result;
    const bool broken = pair_->failure().has_value();
    const bool lost = lifeline_.cut(broken) || broken;
    pair_->poll();
    for (const std::uint32_t each : pair_->immediates()) take(each % kSignals, each / kSignals);
    pair_->immediates().clear();
    const auto result = once(lost);
    if (!result && lost)
      throw LinkLost{peer_, broken ? "RDMA: " + *pair_->failure() : "it closed the RDMA link"};
    return result;
  } catch (const Garbled& garbled) {
    throw LinkLost{peer_, garbled.what()};
  }

  void take(std::uint32_t signal, std::uint32_t number) {
    if (signal == kCredit) return outbox_.credit(number);
    if (signal == kFetched) return outbox_.fetched();
    inbox_.arrive(number, signal == kOffer);
  }

  const int peer_;
  Lifeline lifeline_;
  const std::unique_ptr<QueuePair> pair_;
  const Rings rings_;
  Outbox outbox_{rings_};
  Inbox inbox_{rings_};
};

}  // namespace

std::size_t link_bytes(std::size_t slot_bytes) { return 2 * ring_bytes(slot_bytes); }

std::unique_ptr<Link> make_link(std::unique_ptr<QueuePair> pair, SetupSocket& wire, const Device& device,
                                Buffers& buffers) {
  return std::make_unique<RdmaLink>(std::move(pair), wire, device, buffers);
}

}  // namespace tutti::rdma
