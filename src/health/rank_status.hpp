// What a rank tells all the others when asked, or when it matters. Plain data.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "tutti/detail/core/call.hpp"
#include "tutti/detail/core/digest.hpp"

namespace tutti {

// A wait that has lasted, on any communicator. Its ranks are that communicator's.
struct WaitEdge {
  std::uint64_t name = 0;       // random, and new whenever the call has moved
  std::uint64_t comm_hash = 0;  // the communicator's; 0 if there is no wait
  int rank = -1;
  int peer = -1;  // the rank that it waits for
  Call call{};
  std::uint64_t serial = 0;  // the mailroom's, for a tagged call
  bool operator==(const WaitEdge&) const = default;
};

// A rank's part in a shrink. An attempt is named by its leader's random salt.
struct ShrinkVote {
  std::uint64_t members = 0;  // a digest; 0 unless the rank is shrinking
  std::uint64_t attempt = 0;
  std::uint64_t agreed = 0;     // the last attempt that succeeded
  std::uint64_t abandoned = 0;  // the last that this rank gave up
  std::uint64_t losses = 0;     // a digest of the ranks that it has counted as gone
  std::uint32_t quarrels = 0;   // how many shrinks it has ended over differing lists
  std::uint16_t port = 0;       // of the leader's hub
  std::uint16_t ready = 0;      // 1 once it has its side of the new communicator
};

struct CollectiveTotals {
  std::uint64_t calls = 0;
  std::uint64_t digest = 0;  // of them all, in order
};

// All that a rank has called. The flags are 0 or 1.
struct CallTotals {
  CollectiveTotals on_host{};
  CollectiveTotals on_gpu{};
  std::uint16_t is_final = 0;  // they are posted only at destroy
  // Nothing counts a graph's replays. A captured call that is empty, or an uneven all-to-all, takes both
  // paths.
  std::uint16_t has_graphs = 0;
  std::uint16_t has_graphs_on_both_paths = 0;
  std::uint16_t has_row = 0;  // in its host's table of transfers
};

struct RankStatus {
  std::uint32_t version = 0;    // grows with each posting
  std::uint32_t roll = 0;       // the latest roll call that it has answered
  Call last{};                  // on host memory
  Call collective{};            // the latest on host memory
  Call on_gpu{};                // the latest collective that its kernels have begun
  WaitEdge stall{};             // of its process
  int awaited = -1;             // a rank here of the process that it waits for, if there is one
  std::uint32_t elsewhere = 0;  // 1 if it is on another communicator
  std::uint64_t vouched = 0;    // these two name a circle of stalls; see deadlock.hpp
  std::uint64_t confirmed = 0;
  ShrinkVote ballot{};
  CallTotals totals{};
};

// A record in shared memory with no lock, which a process that stops or dies could keep. Zeroed memory
// reads as a new Record.
template <typename Record>
class SharedRecord {
 public:
  void post(const Record& record) {
    Words words{};
    std::memcpy(words.data(), &record, sizeof record);
    words.back() = checksum(words);
    for (std::size_t i = 0; i < words.size(); ++i) words_[i].store(words[i]);
  }

  // It also reads so while it is being posted.
  [[nodiscard]] Record read() const {
    Words words;
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = words_[i].load();
    if (words.back() != checksum(words)) return {};
    Record record;
    std::memcpy(static_cast<void*>(&record), words.data(), sizeof record);
    return record;
  }

 private:
  static constexpr std::size_t kWords = (sizeof(Record) + 7) / 8 + 1;
  using Words = std::array<std::uint64_t, kWords>;
  static std::uint64_t checksum(const Words& words) {
    return std::accumulate(words.begin(), words.end() - 1, std::uint64_t{1}, digest_with) | 1;
  }

  std::array<std::atomic<std::uint64_t>, kWords> words_;  // the last vouches for the rest
};

}  // namespace tutti
