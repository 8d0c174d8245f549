#include "cuda/proxy/connection.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

namespace tutti::cuda {
namespace {

constexpr std::size_t kLargestBatch = 8000;  // beyond this, a copy costs more than a message of its own
constexpr int kBurst = 16;                   // link messages each way, before other peers get their turn

// Every word has one writer, the kernel or this thread. A header publishes its slot's data and length; a
// credit orders the reading of a slot before its next use.
std::atomic_ref<std::uint64_t> word(std::byte* line, int index = 0) {
  return std::atomic_ref(reinterpret_cast<std::uint64_t*>(line)[index]);
}

// Empty unless the slot holds that message.
std::optional<Header> header_of_message(std::byte* slot, std::uint64_t message) {
  const Header header{word(slot).load(std::memory_order_acquire),
                      word(slot, 1).load(std::memory_order_relaxed)};
  return has_tag(header, message) ? std::optional(header) : std::nullopt;
}

// The header for the link, which only says how long the link's message is.
Call link_header_for(std::size_t bytes) { return {.count = bytes, .kind = Kind::send}; }

}  // namespace

ProxyConnection::ProxyConnection(int rank, PeerAreas areas, Geometry geometry, std::size_t link_bytes)
    : rank_(rank),
      areas_(areas),
      geometry_(geometry),
      link_bytes_(link_bytes),
      batch_bytes_(std::min(link_bytes, kLargestBatch)),
      fifos_(geometry.fifos()) {
  batch_.reserve(batch_bytes_);
}

std::byte* ProxyConnection::slot_of(std::byte* area, int fifo, std::uint64_t message) const {
  return area + geometry_.offset_of(fifo) + geometry_.shape_of(fifo).slot_offset(message);
}

// Receives first, so that a peer that has gone loses nothing by a failure to send.
bool ProxyConnection::step(Link& link) {
  const bool received = receive(link);
  return send(link) || received;
}

void ProxyConnection::add_waits(Link& link, Waits& waits) const {
  link.add_waits(waits, true);
  if (blocked_) link.add_waits(waits, false);
}

// ---- Sending ----

std::optional<ProxyConnection::Entry> ProxyConnection::posted(int fifo) const {
  const std::uint64_t message = fifos_[fifo].sent;
  std::byte* slot = slot_of(areas_.outbox, fifo, message);
  const std::optional<Header> header = header_of_message(slot, message);
  if (!header) return std::nullopt;
  return Entry{.fifo = static_cast<std::uint16_t>(fifo),
               .bytes = static_cast<std::uint32_t>(word(slot, kLengthWord).load(std::memory_order_relaxed)),
               .header = *header};
}

std::optional<Call> ProxyConnection::unsent() const {
  if (!leaving_.empty()) return call_in(last_sent_);
  for (int fifo = 0; fifo < geometry_.fifos(); ++fifo) {
    if (const std::optional<Entry> entry = posted(fifo)) return call_in(entry->header);
  }
  return std::nullopt;
}

std::optional<Call> ProxyConnection::unconfirmed() const {
  return acked_ == sent_ ? std::nullopt : std::optional(call_in(last_sent_));
}

void ProxyConnection::write(const Entry& entry) {
  const auto bytes = std::as_bytes(std::span(&entry, 1));
  batch_.insert(batch_.end(), bytes.begin(), bytes.end());
}

void ProxyConnection::compose() {
  const auto fits = [&](std::size_t bytes) { return batch_.size() + sizeof(Entry) + bytes <= batch_bytes_; };
  if (std::exchange(wants_ack_, false) && std::exchange(queried_, sent_) != sent_) write({Type::query});
  if (std::exchange(owes_ack_, false)) write({.type = Type::ack, .number = received_});
  for (int fifo = 0; fifo < geometry_.fifos() && fits(0); ++fifo) {
    const auto credit = word(areas_.outbox + geometry_.offset_of(fifo)).load(std::memory_order_acquire);
    if (std::exchange(fifos_[fifo].credit_sent, credit) != credit)
      write({.type = Type::credit, .fifo = static_cast<std::uint16_t>(fifo), .number = credit});
  }
  for (int turn = 0; turn < geometry_.fifos() && leaving_.empty() && fits(0); ++turn) {
    const int fifo = std::exchange(next_fifo_, (next_fifo_ + 1) % geometry_.fifos());
    std::optional<Entry> entry = posted(fifo);
    if (!entry) continue;
    const std::span data(
        slot_of(areas_.outbox, fifo, fifos_[fifo].sent++) + geometry_.shape_of(fifo).data_offset(false),
        entry->bytes);
    ++sent_;
    last_sent_ = entry->header;
    if (fits(data.size())) {
      write(*entry);
      batch_.insert(batch_.end(), data.begin(), data.end());
    } else {
      entry->type = Type::payload;
      write(*entry);
      leaving_ = data;
    }
  }
}

// A large payload can be sent zero-copy, since the kernel leaves its slot alone until the peer's kernel has
// read it.
bool ProxyConnection::send(Link& link) {
  int pieces = 0;
  for (; pieces < kBurst; ++pieces) {
    if (batch_.empty() && leaving_.empty()) compose();
    const bool is_payload = batch_.empty();
    const std::span<const std::byte> piece =
        is_payload ? leaving_.first(std::min(leaving_.size(), link_bytes_)) : batch_;
    if (piece.empty() || !link.reserve(piece.size())) break;
    link.commit_from(link_header_for(piece.size()), piece.data(), is_payload);
    if (is_payload) leaving_ = leaving_.subspan(piece.size());
    batch_.clear();
  }
  blocked_ = !link.flush() || !batch_.empty() || !leaving_.empty();
  return pieces > 0;
}

// ---- Receiving ----

// The credit that the kernel has returned counts what it has taken.
std::optional<Call> ProxyConnection::unreceived() const {
  for (int fifo = 0; fifo < geometry_.fifos(); ++fifo) {
    const std::uint64_t taken =
        word(areas_.outbox + geometry_.offset_of(fifo)).load(std::memory_order_acquire);
    if (const std::optional<Header> header = header_of_message(slot_of(areas_.inbox, fifo, taken), taken))
      return call_in(*header);
  }
  return std::nullopt;
}

void ProxyConnection::refuse() const { throw LinkLost{rank_, "it sent a garbled message for the GPU"}; }

std::span<std::byte> ProxyConnection::slot_data_for(const Entry& entry) {
  return {slot_of(areas_.inbox, entry.fifo, fifos_[entry.fifo].received) +
              geometry_.shape_of(entry.fifo).data_offset(false),
          entry.bytes};
}

void ProxyConnection::deliver(const Entry& entry) {
  std::byte* slot = slot_of(areas_.inbox, entry.fifo, fifos_[entry.fifo].received++);
  word(slot, 1).store(entry.header.second, std::memory_order_relaxed);
  word(slot).store(entry.header.first, std::memory_order_release);
  ++received_;
}

void ProxyConnection::read(std::span<const std::byte> batch) {
  const auto take = [&](std::span<std::byte> into) {
    if (into.size() > batch.size()) refuse();
    std::memcpy(into.data(), batch.data(), into.size());
    batch = batch.subspan(into.size());
  };
  for (Entry entry; !batch.empty();) {
    take(std::as_writable_bytes(std::span(&entry, 1)));
    if (entry.fifo >= fifos_.size() || entry.bytes > geometry_.shape_of(entry.fifo).slot_bytes ||
        !is_valid(call_in(entry.header)))
      refuse();
    switch (entry.type) {
      case Type::message:
        take(slot_data_for(entry));
        deliver(entry);
        break;
      case Type::payload:
        payload_ = entry;
        arriving_ = slot_data_for(entry);
        break;
      case Type::credit:
        word(areas_.inbox + geometry_.offset_of(entry.fifo)).store(entry.number, std::memory_order_release);
        break;
      case Type::query:
        owes_ack_ = true;
        break;
      case Type::ack:
        acked_ = entry.number;
        break;
      default:
        refuse();
    }
  }
}

bool ProxyConnection::receive(Link& link) {
  int pieces = 0;
  for (; pieces < kBurst; ++pieces) {
    const std::span place = arriving_.first(std::min(arriving_.size(), link_bytes_));
    const Call expected = link_header_for(place.size());
    const Message message =
        link.peek(place.empty() ? RecvTarget{} : RecvTarget{&expected, place.data(), place.size()});
    if (!message.call) break;
    if (place.empty()) {
      if (message.call->count > batch_bytes_) refuse();
      read({message.data, message.call->count});
    } else {
      if (*message.call != expected) refuse();
      if (message.data != place.data()) std::memcpy(place.data(), message.data, place.size());
      arriving_ = arriving_.subspan(place.size());
      if (arriving_.empty()) deliver(payload_);
    }
    link.release();
  }
  return pieces > 0;
}

}  // namespace tutti::cuda
