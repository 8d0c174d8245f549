// What a transport gives an executor: a FIFO of messages each way between two ranks. Its slots are exposed,
// so that a step can reduce straight out of one into the next. One thread uses a link, and no call here
// waits.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

#include "transport/copy.hpp"
#include "transport/waits.hpp"
#include "tutti/detail/core/call.hpp"

namespace tutti {

struct Message {
  const Call* call = nullptr;       // null if no message has arrived
  const std::byte* data = nullptr;  // a whole slot can be read there, however short the message
  bool zero_copy = false;           // it comes from the sender's own buffer; see Links::confirm_zero_copy
};

// Where the receiver would copy the next message to. A link may put it there at once, but only if it belongs
// to `call` and has exactly `bytes`. The offer stands until the message is released.
struct RecvTarget {
  const Call* call = nullptr;
  std::byte* place = nullptr;
  std::size_t bytes = 0;
  CopyMethod method = CopyMethod::vector;  // how the receiver would itself copy the message there

  [[nodiscard]] bool suits(const Call& theirs, std::size_t their_bytes) const {
    return place && bytes == their_bytes && matches(*call, theirs);
  }
};

// What the links share that send one payload to several peers.
struct Multicast {
  int peers = 1;
  std::byte* copy = nullptr;  // one link may leave a copy here, which the next ones can send too
};

// Thrown when a link can carry nothing more, but only after all that had arrived has been taken. It is no
// Error, since that asks for the next transport to be tried.
struct LinkLost : std::runtime_error {
  LinkLost(int its_peer, const std::string& why) : std::runtime_error(why), peer(its_peer) {}

  int peer;
};

class Link {
 public:
  virtual ~Link() = default;
  // The transport's name, as in TUTTI_TRANSPORT.
  [[nodiscard]] virtual const char* name() const = 0;

  // Room for the next message, aligned to 8 bytes, or null while the FIFO is full. It holds at least two
  // messages of a slot each, whatever the peer is doing. Asking again gives the same room.
  virtual std::byte* reserve(std::size_t bytes) = 0;
  // Sends the message last reserved, stamped with its call. Returns as flush() does.
  virtual bool commit(const Call& call) = 0;
  // The same, with the payload at `source` and not in the room. If `stable`, it stays unchanged until the
  // link has been flushed, so it need not be copied.
  virtual bool commit_from(const Call& call, const std::byte* source, bool stable) = 0;
  // The same, for a payload that goes to several peers in a row.
  virtual bool commit_multicast(const Call& call, const std::byte* source, bool stable,
                                Multicast& /*multicast*/) {
    return commit_from(call, source, stable);
  }
  // Pushes on. True when all that was committed will arrive with no more help from this rank.
  virtual bool flush() = 0;
  // Whether a network still carries bytes that the peer has room for, so that room may come without its help.
  [[nodiscard]] virtual bool in_transit() { return false; }

  // The oldest message, which stays in place until it is released.
  virtual Message peek(const RecvTarget& target) = 0;
  virtual void release() = 0;
  // False if the message that peek() has shown came over a network, and has another length.
  [[nodiscard]] virtual bool length_is(std::size_t /*bytes*/) const { return true; }

  // Whether all that was flushed is on the peer's host. Throws LinkLost if it never will be. From any thread.
  [[nodiscard]] virtual bool delivered() { return true; }
  // Whether the same bytes are being sent again and again, with no acknowledgement. From any thread.
  [[nodiscard]] virtual bool is_retransmitting() { return false; }
  // The peer will find the link lost, once it has taken what was flushed. From any thread.
  virtual void stop_sending() {}
  // From now on a message cannot count as delivered, unless peek() shows it.
  virtual void stop_receiving() {}

  // Makes sure that no device touches the user's buffers again, at the cost of the link. From any thread.
  virtual void revoke_user_buffers() {}

  // Before a sleep: adds what signals room or progress for sending, or a message for receiving.
  virtual void add_waits(Waits& waits, bool receiving) = 0;
};

// One thread's links, to all ranks, by whichever transports.
class Links {
 public:
  virtual ~Links() = default;
  // The largest message; the same on all ranks.
  [[nodiscard]] virtual std::size_t slot_bytes() const = 0;
  // Null while the link is being connected, which needs no call by the peer. Throws LinkLost if that fails.
  virtual Link* link(int peer, int channel) = 0;
  // Call this after reading a zero-copy message, and before anything uses what was read. It throws if the
  // sender may have given up, and so have changed its buffer.
  virtual void confirm_zero_copy(int sender) = 0;
};

}  // namespace tutti
