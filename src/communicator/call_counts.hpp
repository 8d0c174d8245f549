// Numbers a rank's calls, and adds them up so that ranks can compare all that they have called when they end.
// That finds what no message shows: calls in which ranks only sent, or had nothing to move.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "src/bootstrap/bootstrap.hpp"
#include "src/host/tag_matcher.hpp"
#include "tutti/detail/core/digest.hpp"

namespace tutti {

class CallCounts {
 public:
  // The part of a host's segment, just after the board, where its ranks compare their transfers.
  static std::size_t table_bytes(int local_ranks);

  CallCounts(Bootstrap& bootstrap, int rank)
      : bootstrap_(bootstrap), rank_(rank), pairs_(bootstrap.table().ranks()) {}

  // Gives a call on host memory its number, and posts it on the board.
  [[gnu::always_inline]] void number(Operation& operation) {
    Call& call = operation.call;
    RankSlot& slot = bootstrap_.table().slot(rank_);
    if (is_collective(call.kind)) {
      call.number = add_to(totals_.on_host, call);
      // Once empty calls are replayed, ranks may rightly differ in those that they make here.
      const bool posts = call.count != 0 || totals_.has_graphs_on_both_paths == 0;
      posts ? slot.host_history.add(call, totals_.on_host.digest)
            : slot.host_history.latest.store(call.number, std::memory_order_relaxed);
      slot.transfer.clear();
      if (has_pairwise_counts(call) && counts_blocks_) [[unlikely]]
        count_blocks(operation);
      return;
    }
    if (call.tagged == 0) {
      Transfers& numbered = pairs_[call.root].numbered;
      call.number = ++(call.kind == Kind::send ? numbered.sends : numbered.receives);
    }
    slot.transfer.post(call);
  }
  // For a communicator whose uneven all-to-alls leave out empty blocks, and so do not compare them.
  void count_blocks_as_transfers() { counts_blocks_ = true; }
  void count_gpu_call(Call call, bool captured);

  // Whether this rank has begun its side of another rank's host call.
  [[nodiscard]] bool has_begun(int peer, const Call& theirs) const;

  // After the rank's last call.
  void post_totals(const host::TagMatcher& tag_matcher);
  // Compares them with those that other ranks have posted. Of two ranks that end at once, at least one sees
  // the other's.
  [[nodiscard]] std::optional<Error> disagreement() const;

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
  // A row for each rank of the host, with a column for each. A rank's totals publish its row.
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
  void count_blocks(const Operation& operation);
  [[nodiscard]] std::optional<Error> unmatched_transfer(const TransferTable& transfers, int peer,
                                                        Transfers Cell::*path) const;

  Bootstrap& bootstrap_;
  const int rank_;
  std::vector<Pair> pairs_;
  CallTotals totals_;
  bool counts_blocks_ = false;
};

}  // namespace tutti
