#include "transport/shm/sending_end.hpp"

#include "transport/socket/secret.hpp"

namespace tutti::shm {
namespace {

// The cache lines of a smaller message all cross at once, so swapping saves it nothing.
constexpr std::size_t kLeastToSwap = 4096;

// True if each rank of the call both sends and receives.
bool is_exchange(const Call& call) { return is_collective(call.kind) && !has_root(call.kind); }

}  // namespace

SendingEnd::SendingEnd(End end, std::shared_ptr<Pool> pool, SwapBuffers* swap_buffers,
                       std::optional<CopyMethod> forced_copy, int local_ranks)
    : End(std::move(end)),
      pool_(std::move(pool)),
      swap_buffers_(swap_buffers),
      reader_(pool_->add_reader(control_->released)),
      // A small payload is quicker through the ring. But in time it touches all of each peer's ring, which
      // only a few ranks can afford.
      least_pooled_(local_ranks <= 4 ? kLeastToChooseCopy : sizeof(Header::payload) + 1),
      choosers_(forced_copy, bit_of(CopyMethod::single)) {}

// Credits are read only when the known ones run out, so their cache line mostly stays with the receiver.
bool SendingEnd::fits_now() {
  released_ = control_->released.load(std::memory_order_acquire);
  if (!unread_.empty()) copy_what_was_refused();
  return fits();
}

bool SendingEnd::has_been_read() {
  if (!has_released(control_->released, last_zero_copy_)) {
    if (!unread_.empty()) copy_what_was_refused();
    return false;
  }
  unread_.clear();
  return true;
}

void SendingEnd::copy_what_was_refused() {
  SingleCopyOffer& offer = control_->single_copy;
  // Read in this order, the credit covers all that the receiver had read before it refused.
  const bool refused = offer.state.load(std::memory_order_acquire) == SingleCopyOffer::State::refused;
  const std::uint32_t released = control_->released.load(std::memory_order_acquire).messages;
  std::erase_if(unread_, [&](const Unread& each) { return !precedes(released, each.message); });
  if (!refused) return;
  for (const Unread& each : std::exchange(unread_, {}))
    copy_bytes(CopyMethod::vector, each.room.data(), each.source, each.room.size());
  offers_single_copy_ = false;
  offer.state.store(SingleCopyOffer::State::withdrawn, std::memory_order_release);
  other_end_->ring();
}

void SendingEnd::commit_large(const Call& call, const std::byte* source, bool stable, Multicast& multicast) {
  const std::size_t bytes = reserved_.size();
  stable = stable && bytes > kZeroCopyThreshold;
  const std::optional<std::uint64_t> in_heap =
      stable ? zero_copy_offset(source, bytes, control_->heap) : std::nullopt;
  const Location location = in_heap ? await_reading(Location::In::heap, *in_heap)
                            : multicast.copy || bytes < kLeastToChooseCopy
                                ? copy_in(CopyMethod::vector, source, multicast)
                                : send_by_choice(call, source, stable, multicast);
  std::memcpy(header().payload.data(), &location, sizeof location);
  commit(call, kElsewhere);
}

Location SendingEnd::send_by_choice(const Call& call, const std::byte* source, bool stable,
                                    Multicast& multicast) {
  if (timed_reported_ != timed_sent_) collect_reports();
  const bool may_swap = swap_buffers_ && reserved_.size() >= kLeastToSwap && multicast.peers == 1 &&
                        !(is_collective(call.kind) && has_root(call.kind));
  // Swapping takes both ends, so an end follows a peer that has chosen it, or is trying it.
  if (may_swap && swap_buffers_->holds_one_of_the_peers())
    return send_by(CopyMethod::swap, source, multicast);
  const std::uint64_t call_bytes = call.count * size_of(call.type);
  const CopyMethods methods = kCachedCopies | bit_of(CopyMethod::stream) |
                              (may_swap ? bit_of(CopyMethod::swap) : 0) |
                              (stable && allows_single_copy(call) ? bit_of(CopyMethod::single) : 0);
  CopyChooser& chooser = choosers_.chooser_for(call.kind, call_bytes, methods);
  const CopyChoice choice = timed_sent_ - timed_reported_ < kMostTimed
                                ? chooser.next(reserved_.size(), call_bytes)
                                : CopyChoice{chooser.best()};
  std::optional<CopyTimer> timer;
  if (choice.timed) timer.emplace();
  Location location = send_by(choice.method, source, multicast);
  if (!timer) return location;
  // The root of a scatter also has its own block to copy.
  const bool one_way = !is_exchange(call) && call.kind != Kind::scatter;
  timed_.at(timed_sent_++ % kMostTimed) = {next_.messages,  location.bytes, &chooser, timer->elapsed(),
                                           multicast.peers, choice.method,  one_way};
  location.timed = true;
  return location;
}

Location SendingEnd::send_by(CopyMethod method, const std::byte* source, Multicast& multicast) {
  if (method == CopyMethod::single) return offer_single_copy(source);
  if (method != CopyMethod::swap) return copy_in(method, source, multicast);
  const std::optional<std::uint32_t> index = swap_buffers_->take();
  if (!index) return copy_in(CopyMethod::string, source, multicast);
  copy_bytes(CopyMethod::string, swap_buffers_->at(*index), source, reserved_.size());
  return {SwapBuffers::at_other_end(*index), static_cast<std::uint32_t>(reserved_.size()), Location::In::swap,
          false};
}

// By single copy a call lasts until the receiver has read. So that no program's progress depends on the
// choice, it serves only calls that wait for the receiver anyway. A broadcast or reduce may give each link a
// small part of its count.
bool SendingEnd::allows_single_copy(const Call& call) const {
  return offers_single_copy_ &&
         (is_exchange(call) || (call.kind != Kind::broadcast && call.kind != Kind::reduce &&
                                call.count * size_of(call.type) > ring_bytes_));
}

Location SendingEnd::offer_single_copy(const std::byte* source) {
  if (token_ == 0) {
    token_ = random_word() | 1;
    control_->single_copy.pid = getpid();
    control_->single_copy.token_address = &token_;
    control_->single_copy.token = token_;
  }
  unread_.push_back({next_.messages, source, reserved_});
  return await_reading(Location::In::process, reinterpret_cast<std::uintptr_t>(source));
}

Location SendingEnd::copy_in(CopyMethod method, const std::byte* source, Multicast& multicast) {
  const auto bytes = static_cast<std::uint32_t>(reserved_.size());
  if (!multicast.copy) {
    multicast.copy = pool_->take(bytes);
    copy_bytes(method, multicast.copy ? multicast.copy : reserved_.data(), source, bytes);
  }
  if (!multicast.copy) return {0, bytes, Location::In::ring, false};
  return {pool_->hold(multicast.copy, reader_, next_.messages), bytes, Location::In::pool, false};
}

Location SendingEnd::await_reading(Location::In in, std::uint64_t offset) {
  last_zero_copy_ = next_.messages;
  return {offset, static_cast<std::uint32_t>(reserved_.size()), in, false};
}

// Where ranks both send and receive, each pays for both halves of a copy. Otherwise the halves overlap, and
// the slower sets the pace.
void SendingEnd::collect_reports() {
  const std::uint32_t released = control_->released.load(std::memory_order_acquire).messages;
  for (; timed_reported_ != timed_sent_; ++timed_reported_) {
    const Timed& timed = timed_.at(timed_reported_ % kMostTimed);
    if (precedes(released, timed.message)) return;
    const std::chrono::nanoseconds receiving(control_->nanoseconds.at(timed_reported_ % kMostTimed));
    timed.chooser->record(
        timed.method,
        timed.one_way ? std::max(timed.sending, receiving) : timed.sending / timed.peers + receiving,
        timed.bytes);
  }
}

}  // namespace tutti::shm
