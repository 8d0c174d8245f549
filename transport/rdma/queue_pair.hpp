// A reliable-connected queue pair, with pinned memory that its peer may write. One thread uses it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "transport/rdma/verbs.hpp"

namespace tutti::rdma {

// Pinned memory, as a device names it.
struct Pinned {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

class QueuePair {
 public:
  // The peer may send this many immediates between two polls.
  static constexpr std::uint32_t kReceives = 192;

  // What the peer needs to connect.
  struct Card {
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t number;
    std::uint32_t first_packet;
    std::uint32_t bytes;
  };
  // Counts requests, which complete in order.
  using Ticket = std::uint64_t;

  QueuePair(const Device& device, std::size_t bytes);
  [[nodiscard]] Card card() const;
  void connect(const Gid& mine, const Gid& theirs, const Card& peer, const NetworkOptions& options);
  // Ends all its requests, and serves no more of the peer's. From any thread.
  void sever();

  [[nodiscard]] std::byte* memory() const { return memory_.get(); }
  [[nodiscard]] Pinned own_memory(std::size_t offset) const;

  // From an offset in this end's memory to one in the peer's. It gets the immediate once all bytes are there.
  Ticket write(std::size_t from, std::size_t to, std::size_t bytes, std::uint32_t immediate);
  // An immediate alone.
  Ticket tell(std::uint32_t immediate, bool signalled);
  Ticket read(const Pinned& remote, const Pinned& local, std::size_t bytes);
  // As of the last poll. Asks for a completion if none is due.
  bool done(Ticket ticket);

  // Takes in the completions.
  void poll();
  // Those polled so far, for the caller to clear.
  std::vector<std::uint32_t>& immediates() { return immediates_; }
  // Once this is set, requests are dropped.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

  // Has the next completion end the sleep. False if there have been some since the last call.
  bool arm(Waits& waits);

 private:
  Ticket post(ibv_wr_opcode opcode, const Pinned& local, const Pinned& remote, std::size_t bytes,
              std::uint32_t immediate, bool signalled);
  void post_receive();
  void modify(ibv_qp_attr attributes, int mask);
  void note_failure(std::string_view why);

  Mapping memory_;
  Owned<ibv_mr> region_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> completions_;
  std::uint32_t most_inline_ = 256;
  Owned<ibv_qp> pair_;
  const std::uint32_t first_packet_;
  Card peer_{};

  Ticket posted_ = 0;
  Ticket signalled_ = 0;
  Ticket completed_ = 0;
  std::vector<std::uint32_t> immediates_;
  std::optional<std::string> failure_;
  bool news_ = false;
};

}  // namespace tutti::rdma
