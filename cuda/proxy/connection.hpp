// The proxy's connection to one remote peer. Two pinned areas stand for the peer: what the kernel writes to
// the outbox, messages and credits alike, appears in the peer's inbox. Credits thus run from kernel to
// kernel, so whatever arrives has a free slot, the link is always drained, and no FIFO can hold up another.
// The link carries batches, each a list of entries. A small message follows its entry within the batch. A
// large one ends the batch and follows as a large payload, in as many pieces as the link needs, from slot to
// slot.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cuda/memory/geometry.hpp"
#include "transport/link.hpp"

namespace tutti::cuda {

// Only the proxy's thread uses a connection, except where a function says otherwise.
class ProxyConnection {
 public:
  // The areas are zeroed. `link_bytes` is the link's largest message.
  ProxyConnection(int rank, PeerAreas areas, Geometry geometry, std::size_t link_bytes);

  // Moves what can be moved without waiting, and says whether anything did. Throws LinkLost.
  bool step(Link& link);
  void add_waits(Link& link, Waits& waits) const;

  // The call of a message that is still in the outbox, if there is one.
  [[nodiscard]] std::optional<Call> unsent() const;
  // Asks the peer to confirm what it has received, since closing a link may drop what it has not delivered.
  void ask_for_ack() { wants_ack_ = acked_ != sent_; }
  [[nodiscard]] std::optional<Call> unconfirmed() const;

  // The call of a message in the inbox that no kernel has taken. Any thread may call this while no kernel
  // runs.
  [[nodiscard]] std::optional<Call> unreceived() const;

 private:
  enum class Type : std::uint16_t { message, payload, credit, query, ack };
  struct Entry {
    Type type = Type::message;
    std::uint16_t fifo = 0;
    std::uint32_t bytes = 0;   // of a message or large payload
    std::uint64_t number = 0;  // of a credit or ack
    Header header{};
  };
  struct Fifo {
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    std::uint64_t credit_sent = 0;
  };

  [[nodiscard]] std::byte* slot_of(std::byte* area, int fifo, std::uint64_t message) const;
  [[nodiscard]] std::optional<Entry> posted(int fifo) const;
  void write(const Entry& entry);
  void compose();
  bool send(Link& link);
  void read(std::span<const std::byte> batch);
  std::span<std::byte> slot_data_for(const Entry& entry);
  void deliver(const Entry& entry);
  bool receive(Link& link);
  [[noreturn]] void refuse() const;

  int rank_;  // the peer's
  PeerAreas areas_;
  Geometry geometry_;
  std::size_t link_bytes_;
  std::size_t batch_bytes_;
  std::vector<Fifo> fifos_;

  std::vector<std::byte> batch_;        // composed, but not yet taken by the link
  std::span<const std::byte> leaving_;  // the rest of the large payload that follows the batch
  bool blocked_ = false;
  int next_fifo_ = 0;
  Entry payload_;
  std::span<std::byte> arriving_;  // where the rest of that payload goes

  // These count the messages of all FIFOs.
  std::uint64_t sent_ = 0;
  std::uint64_t queried_ = 0;
  std::uint64_t acked_ = 0;
  std::uint64_t received_ = 0;
  bool wants_ack_ = false;
  bool owes_ack_ = false;
  Header last_sent_{};
};

}  // namespace tutti::cuda
