// The end of a FIFO that reads messages.
#pragma once

#include <cstring>
#include <vector>

#include "transport/link.hpp"
#include "transport/shm/fifo.hpp"
#include "transport/shm/swap_buffers.hpp"

namespace tutti::shm {

class ReceivingEnd final : End {
 public:
  ReceivingEnd(End end, std::shared_ptr<std::byte> peers_pool, SwapBuffers* swap_buffers,
               std::size_t slot_bytes)
      : End(std::move(end)),
        pool_(std::move(peers_pool)),
        swap_buffers_(swap_buffers),
        slot_bytes_(slot_bytes) {}

  // These two are as in Link.
  [[gnu::always_inline]] Message peek(const RecvTarget& target) {
    const Header& line = header();
    if (line.sequence.load(std::memory_order_acquire) != done_.messages + 1) {
      keeps_up();
      return {};
    }
    return line.bytes == kElsewhere ? locate(line, target) : Message{&line.call, place(line.bytes)};
  }
  void release() {
    done_ = next_;
    // Only a receiver that lags may fetch ahead: any other would take lines that the sender has yet to write.
    if (done_.messages - kept_up_at_ > kLagging) __builtin_prefetch(&header(1));
    // The sender needs its own memory back at once.
    if (!std::exchange(located_, nullptr) &&
        done_.messages - credited_.messages < headers_ / kCreditsPerFifo &&
        done_.bytes - credited_.bytes < ring_bytes_ / kCreditsPerFifo)
      return;
    if (swapped_) swap_buffers_->hold(*std::exchange(swapped_, std::nullopt));
    credited_ = done_;
    control_->released.store(done_, std::memory_order_release);
    other_end_->ring();
  }

  // Records that the receiver is not lagging: it has had to wait, or has answered with a small message.
  void keeps_up() { kept_up_at_ = done_.messages; }

 private:
  // A receiver lags after this many messages with no keeps_up().
  static constexpr std::uint32_t kLagging = 16;

  Message locate(const Header& line, const RecvTarget& target);
  const std::byte* find(const Location& location, std::byte* target);
  const std::byte* read_from_process(const Location& location, std::byte* target, const std::byte* room);

  std::shared_ptr<std::byte> pool_;
  SwapBuffers* swap_buffers_;
  std::size_t slot_bytes_;
  Progress credited_;
  std::uint32_t kept_up_at_ = 0;
  const std::byte* located_ = nullptr;    // the oldest message's payload, if that lies elsewhere
  std::optional<std::uint32_t> swapped_;  // the swap buffer that it came in
  std::uint32_t timed_ = 0;
  PeerHeap peer_heap_;
  bool knows_sender_ = false;
  std::vector<std::byte> buffer_;  // for what is read by single copy and has no target
};

}  // namespace tutti::shm
