// A rank's recent calls, which it writes while other ranks read them.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "tutti/detail/core/call.hpp"

namespace tutti {

struct PastCall {
  Call call;
  std::uint64_t digest = 0;  // of all its history up to and with this call; 0 if that is not known
  bool operator==(const PastCall&) const = default;
};

// What ranks must agree on of a call. Writing costs six plain stores to one cache line.
class alignas(32) SeqlockCall {
 public:
  void post(const Call& call, std::uint64_t digest = 0) {
    number_.store(0, std::memory_order_relaxed);
    count_.store(common_part(call).count, std::memory_order_release);
    counts_digest_.store(call.counts_digest, std::memory_order_release);
    rest_.store({call.root, call.kind, call.type, call.op, call.tagged}, std::memory_order_release);
    digest_.store(digest, std::memory_order_release);
    number_.store(call.number, std::memory_order_release);
  }
  void clear() { number_.store(0, std::memory_order_relaxed); }

  // Empty unless it holds the call of that number.
  [[nodiscard]] std::optional<PastCall> read(std::uint32_t number) const {
    if (number == 0 || number_.load(std::memory_order_acquire) != number) return std::nullopt;
    const std::uint64_t count = count_.load(std::memory_order_acquire);
    const std::uint32_t counts_digest = counts_digest_.load(std::memory_order_acquire);
    const Rest rest = rest_.load(std::memory_order_acquire);
    const std::uint64_t digest = digest_.load(std::memory_order_acquire);
    if (number_.load(std::memory_order_relaxed) != number) return std::nullopt;
    return PastCall{{count, number, rest.root, rest.kind, rest.type, rest.op, rest.tagged, counts_digest},
                    digest};
  }
  [[nodiscard]] std::optional<PastCall> read() const { return read(number_.load(std::memory_order_relaxed)); }

 private:
  struct alignas(8) Rest {
    std::int32_t root;
    Kind kind;
    DataType type;
    Operator op;
    std::uint8_t tagged;
  };
  // A sequence lock: the number, read before and after the others, vouches for them.
  std::atomic<std::uint32_t> number_;
  std::atomic<std::uint32_t> counts_digest_;
  std::atomic<std::uint64_t> count_;
  std::atomic<Rest> rest_;
  std::atomic<std::uint64_t> digest_;
};

// The last collectives on one kind of memory. Zeroed memory is an empty history.
struct alignas(128) History {
  static constexpr std::uint32_t kLength = 32;
  using Copy = std::array<PastCall, kLength>;  // in no order; a gap has the number 0

  std::array<SeqlockCall, kLength> calls;  // by number
  std::atomic<std::uint32_t> latest;       // release/acquire: the latest number there

  void add(const Call& call, std::uint64_t digest) {
    calls[call.number % kLength].post(call, digest);
    latest.store(call.number, std::memory_order_release);
  }
  // Brings back a call that later ones have pushed out.
  void restore(const Call& call) {
    if (!at(call.number)) calls[call.number % kLength].post(call);
  }

  [[nodiscard]] std::optional<PastCall> at(std::uint32_t number) const {
    return calls[number % kLength].read(number);
  }
  [[nodiscard]] Copy copy() const {
    Copy all;
    std::ranges::transform(calls, all.begin(),
                           [](const SeqlockCall& call) { return call.read().value_or(PastCall{}); });
    return all;
  }
};

// A rank's histories, as they travel between hosts.
struct Histories {
  History::Copy on_host;
  History::Copy on_gpu;
  bool operator==(const Histories&) const = default;
};

}  // namespace tutti
