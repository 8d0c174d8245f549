// Numbers a rank's calls, and adds them up so that ranks can compare all that they have called when they end.
// That finds what no message shows: calls in which ranks only sent, or had nothing to move.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "src/health/status_table.hpp"
#include "src/host/tag_matcher.hpp"
#include "tutti/detail/core/digest.hpp"
#include "tutti/detail/core/operation.hpp"

namespace tutti {

class CallCounts {
 public:
  // Returns the size of the part of a host's segment, just after the status table, where its ranks compare
  // their transfers.
  static std::size_t table_bytes(int local_ranks);

  CallCounts(const shm::Segment& segment, const StatusTable& table, const Layout& layout, int rank)
      : segment_(segment),
        table_(table),
        layout_(layout),
        slot_(table.slot(rank)),
        rank_(rank),
        pairs_(table.ranks()) {}

  // Gives a call on host memory its number, and enters it in the status table.
  [[gnu::always_inline]] void number(Operation& operation) {
    Call& call = operation.call;
    count_bytes(operation, slot_.host_bytes);
    if (is_collective(call.kind)) {
      call.number = add_to(totals_.on_host, call);
      // Once empty calls are replayed, ranks may rightly differ in those that they make here.
      const bool posts = call.count != 0 || totals_.has_graphs_on_both_paths == 0;
      posts ? slot_.host_history.add(call, totals_.on_host.digest)
            : slot_.host_history.latest.store(call.number, std::memory_order_relaxed);
      slot_.transfer.clear();
      if (has_pairwise_counts(call) && counts_blocks_) [[unlikely]]
        count_blocks(operation);
      return;
    }
    if (call.tagged == 0) {
      Transfers& numbered = pairs_[call.root].numbered;
      call.number = ++(call.kind == Kind::send ? numbered.sends : numbered.receives);
    }
    slot_.transfer.post(call);
  }
  void set_oldest_queued(std::uint32_t number) {
    slot_.oldest_queued.store(number, std::memory_order_release);
  }
  // This is for a communicator whose uneven all-to-alls leave out empty blocks, and so do not compare them.
  void count_blocks_as_transfers() { counts_blocks_ = true; }
  void count_gpu_call(const Operation& operation, bool captured);

  // Whether this rank has begun its side of another rank's host call.
  [[nodiscard]] bool has_begun(int peer, const Call& theirs) const;

  // Call this after the rank's last call.
  void publish_totals(const host::TagMatcher& tag_matcher);
  // Compares this rank's calls with what the table has of the others'. Of two ranks that end at once, at
  // least one sees the other's totals.
  [[nodiscard]] std::optional<Error> find_mismatch() const;

 private:
  struct Transfers {
    std::uint32_t sends = 0;
    std::uint32_t receives = 0;
  };
  struct Pair {
    Transfers numbered;  // on host memory, with no tag
    Transfers blocks;    // of uneven all-to-alls on host memory
    Transfers on_gpu;
  };
  struct Cell {
    Transfers on_host;
    Transfers on_gpu;
  };
  // It has a row for each rank of the host, with a column for each. A rank's totals publish its row.
  class TransferTable;

  // Returns the call's number.
  static std::uint32_t add_to(CollectiveTotals& totals, const Call& call) {
    const Call common = common_part(call);
    const std::uint64_t what =
        static_cast<std::uint64_t>(call.kind) | static_cast<std::uint64_t>(call.type) << 4 |
        static_cast<std::uint64_t>(call.op) << 8 | static_cast<std::uint64_t>(call.root) << 12 |
        std::uint64_t{call.counts_digest} << 32;
    totals = {totals.calls + 1, digest_with(digest_with(totals.digest, common.count), what)};
    return static_cast<std::uint32_t>(totals.calls);
  }
  void count_bytes(const Operation& operation, std::atomic<std::uint64_t>& sum) const {
    const int ranks = static_cast<int>(pairs_.size());
    sum.store(sum.load(std::memory_order_relaxed) +
                  std::max(operation.input_bytes(ranks), operation.output_bytes(ranks)),
              std::memory_order_relaxed);
  }
  void count_blocks(const Operation& operation);
  [[nodiscard]] std::optional<Error> unmatched_transfer(const TransferTable& transfers, int peer,
                                                        Transfers Cell::*path) const;

  const shm::Segment& segment_;
  const StatusTable& table_;
  const Layout& layout_;
  RankSlot& slot_;
  const int rank_;
  std::vector<Pair> pairs_;
  CallTotals totals_;
  bool counts_blocks_ = false;
};

}  // namespace tutti
