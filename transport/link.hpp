// What a transport gives the host executor: one-way FIFOs of messages that expose their slots, so that a
// step can reduce straight out of one slot into the next. No call here ever waits.
#pragma once

#include <cstddef>
#include <memory>

#include "tutti/call.hpp"

namespace tutti {

class Sender {
 public:
  virtual ~Sender() = default;
  // Room for the next message, or null while the FIFO is full. Asking again gives the same room.
  virtual std::byte* reserve(std::size_t bytes) = 0;
  // Sends the message last reserved, stamped with its call.
  virtual void commit(const Call& call) = 0;
};

struct Message {
  const Call* call = nullptr;  // null if no message has arrived
  const std::byte* data = nullptr;
};

class Receiver {
 public:
  virtual ~Receiver() = default;
  // The oldest message, which stays in place until it is released.
  virtual Message peek() = 0;
  virtual void release() = 0;
};

// One rank's way to its peers. Each end of a FIFO is opened once, and needs nothing of the other end.
class Transport {
 public:
  virtual ~Transport() = default;
  [[nodiscard]] virtual const char* name() const = 0;
  // The largest message. A FIFO holds at least two of them.
  [[nodiscard]] virtual std::size_t slot_bytes() const = 0;
  virtual std::unique_ptr<Sender> sender_to(int peer, int channel) = 0;
  virtual std::unique_ptr<Receiver> receiver_from(int peer, int channel) = 0;
};

}  // namespace tutti
