#include "transport/shm/receiving_end.hpp"

#include <algorithm>

#include "transport/copy_chooser.hpp"

namespace tutti::shm {

Message ReceivingEnd::locate(const Header& line, const RecvTarget& target) {
  Location location{};
  std::memcpy(&location, line.payload.data(), sizeof location);
  const bool zero_copy = location.in >= Location::In::heap;
  if (located_) return {&line.call, located_, zero_copy};
  std::byte* const place = target.suits(line.call, location.bytes) ? target.place : nullptr;
  std::optional<CopyTimer> timer;
  if (location.timed) timer.emplace();
  located_ = find(location, place);
  if (!located_) return {};
  if (timer) {
    // A single copy delivers the payload as it finds it, so the other methods must do as much.
    if (!zero_copy && place) copy_bytes(target.method, place, std::exchange(located_, place), location.bytes);
    if (!zero_copy && !place) load_into_cache(located_, location.bytes);
    control_->nanoseconds.at(timed_++ % kMostTimed) =
        std::min<std::int64_t>(timer->elapsed().count(), UINT32_MAX);
  }
  return {&line.call, located_, zero_copy};
}

const std::byte* ReceivingEnd::find(const Location& location, std::byte* target) {
  const std::byte* const room = place(location.bytes);
  if (location.bytes > kZeroCopyThreshold) peer_heap_.consider(control_->heap);
  if (location.in == Location::In::pool) return pool_.get() + location.offset;
  if (location.in == Location::In::swap) return swap_buffers_->at(swapped_.emplace(location.offset));
  if (location.in == Location::In::heap) return peer_heap_.at(location.offset);
  return location.in == Location::In::ring ? room : read_from_process(location, target, room);
}

// Returns null while the sender has yet to copy what this rank could not read. If the sender has died, that
// is a wait like any other.
const std::byte* ReceivingEnd::read_from_process(const Location& location, std::byte* target,
                                                 const std::byte* room) {
  SingleCopyOffer& offer = control_->single_copy;
  const SingleCopyOffer::State state = offer.state.load(std::memory_order_acquire);
  if (state != SingleCopyOffer::State::open)
    return state == SingleCopyOffer::State::withdrawn ? room : nullptr;
  if (!target) {
    buffer_.resize(slot_bytes_);
    target = buffer_.data();
  }
  // The first read takes the token alone, so that no data comes from a process that is not the sender.
  knows_sender_ = knows_sender_ || offer.read({}, 0);
  if (knows_sender_ && offer.read({target, location.bytes}, location.offset)) return target;
  offer.state.store(SingleCopyOffer::State::refused, std::memory_order_release);
  other_end_->ring();
  return nullptr;
}

}  // namespace tutti::shm
