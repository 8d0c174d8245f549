#include "transport/tcp/link.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>

namespace tutti::tcp {
namespace {

struct Header {
  std::uint64_t bytes;
  Call call;
};

// A small payload is read ahead, with its header and whatever follows, and is used where it lies. It is
// padded so that the next one is aligned too.
constexpr std::size_t kReadAhead = 8 << 10;
constexpr bool is_small(std::size_t bytes) { return sizeof(Header) + bytes <= kReadAhead; }
constexpr std::size_t on_wire(std::size_t bytes) {
  return is_small(bytes) ? (bytes + 7) & ~std::size_t{7} : bytes;
}

// Left uninitialised, so that only the pages that are used cost memory.
using Buffer = std::unique_ptr<std::byte[]>;  // NOLINT(modernize-avoid-c-arrays)
Buffer make_buffer(std::size_t bytes) { return Buffer(new std::byte[bytes]); }

tcp_info info_of(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

class Sockets {
 public:
  Sockets(std::vector<Descriptor> sockets, int peer) : sockets_(std::move(sockets)), peer_(peer) {}

  [[nodiscard]] const Descriptor& first() const { return sockets_.front(); }
  [[nodiscard]] const Descriptor& for_payload(std::size_t bytes, std::size_t& turn) const {
    return is_small(bytes) ? first() : sockets_[turn++ % sockets_.size()];
  }

  [[nodiscard]] bool in_transit() const {
    return std::ranges::any_of(sockets_, [](const Descriptor& socket) {
      const tcp_info info = info_of(socket);
      // The kernel sends nothing into a window that is smaller than a segment.
      const bool has_room = info.tcpi_snd_wnd >= info.tcpi_snd_mss;
      return info.tcpi_unacked > 0 ? info.tcpi_snd_wnd > 0 : info.tcpi_notsent_bytes > 0 && has_room;
    });
  }

  [[nodiscard]] bool is_retransmitting() const {
    return std::ranges::any_of(sockets_, [](const Descriptor& socket) {
      const tcp_info info = info_of(socket);
      return info.tcpi_retransmits >= 2 && info.tcpi_unacked > 0 && info.tcpi_snd_wnd > 0;
    });
  }

  // Once both directions are shut, the kernel resets the connection at any new data, and does not acknowledge
  // it.
  void shut_down(int directions) const {
    for (const Descriptor& socket : sockets_) shutdown(socket.get(), directions);
  }

  // A FIN counts as a byte, and need not be waited for.
  [[nodiscard]] bool delivered() const {
    return std::ranges::all_of(sockets_, [&](const Descriptor& socket) {
      constexpr int kClosed = 7;  // TCP_CLOSE, which <linux/tcp.h> lacks
      const bool closed = info_of(socket).tcpi_state == kClosed;
      int unacknowledged = 0;
      ioctl(socket.get(), SIOCOUTQ, &unacknowledged);
      if (closed && unacknowledged > 1) lose("the TCP connection has ended");
      return unacknowledged <= 1;
    });
  }

  // The bytes that a call moved; 0 if it would have had to wait.
  [[nodiscard]] std::size_t moved(ssize_t result) const {
    if (result > 0) return result;
    if (result == 0) lose("it closed the TCP connection");
    if (errno != EAGAIN && errno != EINTR) lose("TCP: " + std::generic_category().message(errno));
    return 0;
  }
  [[noreturn]] void lose(const std::string& why) const { throw LinkLost{peer_, why}; }

 private:
  std::vector<Descriptor> sockets_;
  int peer_;
};

class Outbox {
 public:
  Outbox(const Sockets& sockets, std::size_t slot_bytes) : sockets_(sockets) {
    for (Slot& slot : slots_) slot.frame = make_buffer(sizeof(Header) + slot_bytes);
  }

  std::byte* reserve(std::size_t bytes) {
    if (queued_ == slots_.size()) flush();
    if (queued_ == slots_.size()) return nullptr;
    next().bytes = bytes;
    return next().room();
  }

  bool commit(const Call& call, const std::byte* source, bool stable) {
    has_sent_.store(true, std::memory_order_relaxed);
    Slot& slot = next();
    const Header header{slot.bytes, call};
    std::memcpy(slot.frame.get(), &header, sizeof header);
    slot.payload = source ? source : slot.room();
    slot.sent = 0;
    slot.socket = &sockets_.for_payload(slot.bytes, turn_);
    if (is_small(slot.bytes)) {
      slot.keep_copy();
      std::memset(slot.room() + slot.bytes, 0, on_wire(slot.bytes) - slot.bytes);
    }
    ++queued_;
    if (flush()) return true;
    if (!stable) slot.keep_copy();
    return false;
  }

  bool flush() {
    for (; queued_ > 0; --queued_, oldest_ ^= 1) {
      if (!push(slots_[oldest_])) return false;
    }
    return true;
  }

  [[nodiscard]] bool has_sent() const { return has_sent_.load(std::memory_order_relaxed); }

  void add_waits(Waits& waits) const {
    const Slot& slot = slots_[oldest_];
    if (queued_ > 0) waits.add(slot.sent < sizeof(Header) ? sockets_.first() : *slot.socket, POLLOUT);
  }

 private:
  struct Slot {
    Buffer frame;  // the header, then room for the payload
    const std::byte* payload = nullptr;
    const Descriptor* socket = nullptr;  // for the payload
    std::size_t bytes = 0;
    std::size_t sent = 0;  // of header and payload

    [[nodiscard]] std::byte* room() const { return frame.get() + sizeof(Header); }
    [[nodiscard]] std::size_t payload_sent() const { return sent - std::min(sent, sizeof(Header)); }
    void keep_copy() {
      if (payload == room()) return;
      std::memcpy(room() + payload_sent(), payload + payload_sent(), bytes - payload_sent());
      payload = room();
    }
  };

  Slot& next() { return slots_[(oldest_ + queued_) % slots_.size()]; }

  bool push(Slot& slot) {
    const std::size_t total = sizeof(Header) + on_wire(slot.bytes);
    const bool together = slot.socket == &sockets_.first();
    if (together && slot.payload == slot.room()) {
      slot.sent += sockets_.moved(
          send(slot.socket->get(), slot.frame.get() + slot.sent, total - slot.sent, MSG_NOSIGNAL));
      return slot.sent == total;
    }
    if (slot.sent < sizeof(Header)) {
      std::array<iovec, 2> parts = {{{slot.frame.get() + slot.sent, sizeof(Header) - slot.sent},
                                     {const_cast<std::byte*>(slot.payload), slot.bytes}}};
      msghdr message{};
      message.msg_iov = parts.data();
      message.msg_iovlen = together ? 2 : 1;
      slot.sent += sockets_.moved(sendmsg(sockets_.first().get(), &message, MSG_NOSIGNAL));
      if (together || slot.sent < sizeof(Header)) return slot.sent == total;
    }
    slot.sent += sockets_.moved(
        send(slot.socket->get(), slot.payload + slot.payload_sent(), total - slot.sent, MSG_NOSIGNAL));
    return slot.sent == total;
  }

  const Sockets& sockets_;
  std::array<Slot, 2> slots_;
  std::size_t oldest_ = 0;
  std::size_t queued_ = 0;
  std::atomic<bool> has_sent_{false};  // orders nothing
  std::size_t turn_ = 0;
};

class Inbox {
 public:
  Inbox(const Sockets& sockets, std::size_t slot_bytes)
      : sockets_(sockets),
        slot_bytes_(slot_bytes),
        ahead_(make_buffer(kReadAhead + slot_bytes)),  // a reader may take a slot from a garbled message
        room_(make_buffer(slot_bytes)) {}

  Message peek(const RecvTarget& target) {
    if (!socket_ && !begin_message(target)) return {};
    if (is_small(header_.bytes)) {
      return read_ahead(on_wire(header_.bytes)) ? Message{&header_.call, ahead_.get() + begin_} : Message{};
    }
    if (received_ < header_.bytes)
      received_ += sockets_.moved(recv(socket_->get(), place_ + received_, header_.bytes - received_, 0));
    return received_ == header_.bytes ? Message{&header_.call, place_} : Message{};
  }

  void release() {
    if (is_small(header_.bytes)) begin_ += on_wire(header_.bytes);
    socket_ = nullptr;
  }

  [[nodiscard]] std::size_t length() const { return header_.bytes; }
  void add_waits(Waits& waits) const { waits.add(socket_ ? *socket_ : sockets_.first(), POLLIN); }

 private:
  bool begin_message(const RecvTarget& target) {
    // Large messages come in runs, and reading ahead of one would cost a copy.
    limit_ = is_small(header_.bytes) ? kReadAhead : sizeof header_;
    const bool arrived = read_ahead(sizeof header_);
    limit_ = kReadAhead;
    if (!arrived) return false;
    std::memcpy(&header_, ahead_.get() + begin_, sizeof header_);
    begin_ += sizeof header_;
    if (header_.bytes > slot_bytes_ || !is_valid(header_.call)) {
      sockets_.lose("it sent a garbled header over TCP");
    }
    socket_ = &sockets_.for_payload(header_.bytes, turn_);
    if (is_small(header_.bytes)) return true;
    place_ = target.suits(header_.call, header_.bytes) ? target.place : room_.get();
    // What was read ahead is less than a large payload, so it is all this one's.
    received_ = socket_ == &sockets_.first() ? end_ - begin_ : 0;
    std::memcpy(place_, ahead_.get() + begin_, received_);
    begin_ += received_;
    return true;
  }

  // Whether that many bytes lie at `begin_`.
  bool read_ahead(std::size_t bytes) {
    if (end_ - begin_ >= bytes) return true;
    if (begin_ > 0) {
      std::memmove(ahead_.get(), ahead_.get() + begin_, end_ - begin_);
      end_ -= std::exchange(begin_, 0);
    }
    end_ += sockets_.moved(recv(sockets_.first().get(), ahead_.get() + end_, limit_ - end_, 0));
    return end_ >= bytes;
  }

  const Sockets& sockets_;
  std::size_t slot_bytes_;
  Buffer ahead_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t limit_ = 0;
  Buffer room_;
  std::size_t turn_ = 0;

  // The message being received, from its header to its release.
  Header header_{};
  const Descriptor* socket_ = nullptr;
  std::byte* place_ = nullptr;
  std::size_t received_ = 0;
};

class TcpLink final : public Link {
 public:
  TcpLink(std::vector<Descriptor> sockets, int peer, std::size_t slot_bytes)
      : sockets_(std::move(sockets), peer), outbox_(sockets_, slot_bytes), inbox_(sockets_, slot_bytes) {}

  [[nodiscard]] const char* name() const override { return "tcp"; }
  std::byte* reserve(std::size_t bytes) override { return outbox_.reserve(bytes); }
  bool commit(const Call& call) override { return outbox_.commit(call, nullptr, true); }
  bool commit_from(const Call& call, const std::byte* source, bool stable) override {
    return outbox_.commit(call, source, stable);
  }
  bool flush() override { return outbox_.flush(); }
  [[nodiscard]] bool in_transit() override { return sockets_.in_transit(); }
  [[nodiscard]] bool is_retransmitting() override { return sockets_.is_retransmitting(); }
  void stop_sending() override { sockets_.shut_down(SHUT_WR); }
  // A peer may leave before it has read what was sent to make the link.
  [[nodiscard]] bool delivered() override { return !outbox_.has_sent() || sockets_.delivered(); }
  void stop_receiving() override { sockets_.shut_down(SHUT_RDWR); }
  Message peek(const RecvTarget& target) override { return inbox_.peek(target); }
  void release() override { inbox_.release(); }
  [[nodiscard]] bool length_is(std::size_t bytes) const override { return inbox_.length() == bytes; }
  void add_waits(Waits& waits, bool receiving) override {
    receiving ? inbox_.add_waits(waits) : outbox_.add_waits(waits);
  }

 private:
  Sockets sockets_;
  Outbox outbox_;
  Inbox inbox_;
};

}  // namespace

std::unique_ptr<Link> make_link(std::vector<Descriptor> sockets, int peer, std::size_t slot_bytes) {
  return std::make_unique<TcpLink>(std::move(sockets), peer, slot_bytes);
}

}  // namespace tutti::tcp
