// A reliable-connected queue pair, with pinned memory that its peer may write. One thread uses it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "transport/rdma/verbs.hpp"

namespace tutti::rdma {

// An address in pinned memory, with the key of its memory region.
struct Pinned {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

// The peer's NIC has not answered. That may be an outage, so another try may succeed.
struct NoAnswer : Error {
  explicit NoAnswer(const std::string& why) : Error(tuttiSystemError, why) {}
};

class QueuePair {
 public:
  // The peer may send this many immediates between two polls.
  static constexpr std::uint32_t kReceives = 192;

  // What the peer needs to connect.
  struct QpInfo {
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t number;
    std::uint32_t first_packet;
    std::uint32_t bytes;
  };
  // Work requests are numbered from 1, and complete in that order.
  using WrId = std::uint64_t;

  QueuePair(const Device& device, std::size_t bytes);
  [[nodiscard]] QpInfo info() const;
  // Throws NoAnswer if the peer's address cannot be resolved.
  void connect(const Gid& mine, const Gid& theirs, const QpInfo& peer, const NetworkOptions& options);
  // Ends all requests of this queue pair, and serves no more of the peer's. Any thread may call it.
  void to_error_state();

  [[nodiscard]] std::byte* memory() const { return memory_.get(); }
  [[nodiscard]] Pinned own_memory(std::size_t offset) const;

  // Writes from an offset in this end's memory to one in the peer's. The immediate arrives after the bytes.
  WrId write(std::size_t from, std::size_t to, std::size_t bytes, std::uint32_t immediate);
  WrId send_immediate(std::uint32_t immediate, bool signalled);
  WrId read(const Pinned& remote, const Pinned& local, std::size_t bytes);
  // True if the request had completed at the last poll. Asks for a completion if none is due.
  bool done(WrId wr_id);

  // Empties the completion queue.
  void poll();
  // The immediates that have arrived so far. The caller clears them.
  std::vector<std::uint32_t>& immediates() { return immediates_; }
  // Why the queue pair has failed, if it has. Later requests are dropped.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

  // Makes the next completion end the sleep. False if there have been completions since the last call.
  bool arm(Waits& waits);

 private:
  WrId post(ibv_wr_opcode opcode, const Pinned& local, const Pinned& remote, std::size_t bytes,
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
  QpInfo peer_{};

  WrId posted_ = 0;
  WrId signalled_ = 0;
  WrId completed_ = 0;
  std::vector<std::uint32_t> immediates_;
  std::optional<std::string> failure_;
  bool has_completions_ = false;
};

}  // namespace tutti::rdma
