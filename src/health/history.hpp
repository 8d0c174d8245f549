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
  std::uint64_t digest = 0;  // of the rank's calls up to and with this one; 0 if that is not known
  bool operator==(const PastCall&) const = default;
};

// The part of a call on which ranks must agree. Writing it costs six plain stores to one cache line.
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

  // The result is empty unless this holds the call of that number.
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
  // A copy is indexed as `calls` is, and a gap has the number 0. Its last entry is the call that the rank is
  // waiting in, which later calls may have pushed out.
  using Copy = std::array<PastCall, kLength + 1>;

  std::array<SeqlockCall, kLength> calls;  // by number
  std::atomic<std::uint32_t> latest;       // release/acquire: the latest number there

  void add(const Call& call, std::uint64_t digest) {
    calls[call.number % kLength].post(call, digest);
    latest.store(call.number, std::memory_order_release);
  }

  [[nodiscard]] std::optional<PastCall> at(std::uint32_t number) const {
    return calls[number % kLength].read(number);
  }
  [[nodiscard]] Copy copy() const {
    Copy all{};
    std::ranges::transform(calls, all.begin(),
                           [](const SeqlockCall& call) { return call.read().value_or(PastCall{}); });
    return all;
  }
};

struct CollectiveTotals {
  std::uint64_t calls = 0;
  std::uint64_t digest = 0;  // of all those calls, in order
};

// A rank publishes the sum of all its calls when it destroys its communicator. The flags are 0 or 1.
struct CallTotals {
  CollectiveTotals on_host{};
  CollectiveTotals on_gpu{};
  std::uint16_t is_final = 0;
  // Nothing counts a graph's replays. A captured call that is empty, or an uneven all-to-all, takes both
  // paths.
  std::uint16_t has_graphs = 0;
  std::uint16_t has_graphs_on_both_paths = 0;
  std::uint16_t has_row = 0;  // in its host's table of transfers
};

// All that two ranks compare of their calls, apart from the headers of messages.
struct CallRecord {
  History::Copy on_host{};
  History::Copy on_gpu{};
  Call kernel{};  // the collective that its kernel runs, which may be a graph's replay
  CallTotals totals{};
};

}  // namespace tutti
