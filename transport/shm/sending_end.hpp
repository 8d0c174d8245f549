// The end of a FIFO that writes messages. It chooses how each payload travels.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "transport/copy_chooser.hpp"
#include "transport/link.hpp"
#include "transport/shm/fifo.hpp"
#include "transport/shm/pool.hpp"
#include "transport/shm/swap_buffers.hpp"

namespace tutti::shm {

class SendingEnd final : End {
 public:
  // A link may have no swap buffers.
  SendingEnd(End end, std::shared_ptr<Pool> pool, SwapBuffers* swap_buffers,
             std::optional<CopyMethod> forced_copy, int local_ranks);
  SendingEnd(const SendingEnd&) = delete;  // the receiver knows the token's address

  // These four are as in Link.
  std::byte* reserve(std::size_t bytes) {
    reserved_ = {place(static_cast<std::uint32_t>(bytes)), bytes};
    return fits() || fits_now() ? reserved_.data() : nullptr;
  }
  void commit(const Call& call) { commit(call, static_cast<std::uint32_t>(reserved_.size())); }
  [[gnu::always_inline]] void commit_from(const Call& call, const std::byte* source, bool stable,
                                          Multicast& multicast) {
    if (reserved_.size() >= least_pooled_) return commit_large(call, source, stable, multicast);
    copy_bytes(CopyMethod::vector, reserved_.data(), source, reserved_.size());
    commit(call);
  }
  bool flush() { return !last_zero_copy_ || has_been_read(); }

 private:
  // A message that the receiver is to read by single copy.
  struct Unread {
    std::uint32_t message;
    const std::byte* source;
    std::span<std::byte> room;
  };
  // A timed message whose report has not come.
  struct Timed {
    std::uint32_t message = 0;
    std::uint32_t bytes = 0;
    CopyChooser* chooser = nullptr;
    std::chrono::nanoseconds sending{};
    int peers = 1;
    CopyMethod method = CopyMethod::vector;
    bool one_way = false;
  };

  [[nodiscard]] bool fits() const {
    return next_.messages - released_.messages <= headers_ && next_.bytes - released_.bytes <= ring_bytes_;
  }
  bool fits_now();
  bool has_been_read();

  void commit(const Call& call, std::uint32_t bytes) {
    Header& line = header();
    line.bytes = bytes;
    line.call = call;
    line.sequence.store(next_.messages, std::memory_order_release);
    done_ = next_;
    // Without this prefetch, each of a run of small messages waits for its cache line from the receiver's
    // core.
    if (reserved_.size() < kLeastToChooseCopy) prefetch_to_write(&header(8));
    other_end_->ring();
  }
  void commit_large(const Call& call, const std::byte* source, bool stable, Multicast& multicast);
  Location send_by_choice(const Call& call, const std::byte* source, bool stable, Multicast& multicast);
  Location send_by(CopyMethod method, const std::byte* source, Multicast& multicast);
  Location offer_single_copy(const std::byte* source);
  Location copy_in(CopyMethod method, const std::byte* source, Multicast& multicast);
  Location await_reading(Location::In in, std::uint64_t offset);
  [[nodiscard]] bool allows_single_copy(const Call& call) const;
  void copy_what_was_refused();
  void collect_reports();

  std::shared_ptr<Pool> pool_;
  SwapBuffers* swap_buffers_;
  std::size_t reader_;
  std::size_t least_pooled_;
  Progress released_;
  std::span<std::byte> reserved_;

  std::optional<std::uint32_t> last_zero_copy_;
  std::vector<Unread> unread_;
  std::uint64_t token_ = 0;
  bool offers_single_copy_ = true;

  CopyChoosers choosers_;
  std::array<Timed, kMostTimed> timed_;
  std::uint32_t timed_sent_ = 0;
  std::uint32_t timed_reported_ = 0;
};

}  // namespace tutti::shm
