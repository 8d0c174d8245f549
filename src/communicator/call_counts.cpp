#include "src/communicator/call_counts.hpp"

#include "src/health/diagnosis.hpp"

namespace tutti {
namespace {

std::optional<Error> compare(const StatusTable& table, int rank, const CollectiveTotals& mine, int peer,
                             const CollectiveTotals& theirs, std::string_view memory) {
  if (mine.digest == theirs.digest && mine.calls == theirs.calls) return std::nullopt;
  const std::string what =
      mine.calls == theirs.calls
          ? fmt::format("and rank {} each made {} collectives on {} memory, but with other arguments", rank,
                        mine.calls, memory)
          : fmt::format("made {} collectives on {} memory, and rank {} made {}", theirs.calls, memory, rank,
                        mine.calls);
  return Error(tuttiInvalidUsage,
               fmt::format("destroy: {} {}. Every rank must make the same calls in the same order.",
                           table.who(peer), what));
}

}  // namespace

class CallCounts::TransferTable {
 public:
  TransferTable(const Bootstrap& bootstrap, int rank)
      : layout_(bootstrap.layout()), host_(layout_.host_with(rank)) {
    const std::size_t offset = StatusTable::bytes(layout_.ranks());
    grow_file(bootstrap.segment().descriptor(), offset + table_bytes(host_.size));
    memory_ = bootstrap.segment().view(offset, table_bytes(host_.size));
  }

  [[nodiscard]] Cell& of(int rank, int peer) const {
    const auto place = [&](int each) { return layout_.position_of(each) - host_.first; };
    return reinterpret_cast<Cell*>(memory_.get())[place(rank) * host_.size + place(peer)];
  }

 private:
  const Layout& layout_;
  Host host_;
  std::shared_ptr<std::byte> memory_;
};

std::size_t CallCounts::table_bytes(int local_ranks) {
  return shm::aligned_for_view(sizeof(Cell) * local_ranks * local_ranks);
}

void CallCounts::count_blocks(const Operation& operation) {
  for (std::size_t peer = 0; peer < pairs_.size() && operation.call.count > 0; ++peer) {
    if (!operation.uneven || operation.uneven->input[peer].bytes > 0) ++pairs_[peer].blocks.sends;
    if (!operation.uneven || operation.uneven->output[peer].bytes > 0) ++pairs_[peer].blocks.receives;
  }
}

void CallCounts::count_gpu_call(Call call, bool captured) {
  if (captured) totals_.has_graphs = 1;
  if (is_collective(call.kind)) {
    if (captured && (call.count == 0 || has_pairwise_counts(call))) totals_.has_graphs_on_both_paths = 1;
    call.number = add_to(totals_.on_gpu, call);
    if (totals_.has_graphs == 0) bootstrap_.table().slot(rank_).gpu_history.add(call, totals_.on_gpu.digest);
    return;
  }
  Transfers& transfers = pairs_[call.root].on_gpu;
  ++(call.kind == Kind::send ? transfers.sends : transfers.receives);
}

bool CallCounts::has_begun(int peer, const Call& theirs) const {
  const Transfers& numbered = pairs_[peer].numbered;
  std::uint32_t begun = theirs.kind == Kind::send ? numbered.receives : numbered.sends;
  if (is_collective(theirs.kind)) begun = bootstrap_.table().slot(rank_).host_history.latest.load();
  return !precedes(begun, theirs.number);
}

void CallCounts::post_totals(const host::TagMatcher& tag_matcher) {
  std::optional<TransferTable> transfers;
  for (int peer = 0; peer < std::ssize(pairs_); ++peer) {
    const auto [numbered, blocks, on_gpu] = pairs_[peer];
    const Transfers all{
        numbered.sends + blocks.sends + static_cast<std::uint32_t>(tag_matcher.sends_to(peer)),
        numbered.receives + blocks.receives + static_cast<std::uint32_t>(tag_matcher.arrivals_from(peer))};
    if (!bootstrap_.table().is_local(peer) ||
        (all.sends | all.receives | on_gpu.sends | on_gpu.receives) == 0)
      continue;
    if (!transfers) transfers.emplace(bootstrap_, rank_);
    transfers->of(rank_, peer) = {all, on_gpu};
  }
  totals_.is_final = 1;
  totals_.has_row = transfers ? 1 : 0;
  bootstrap_.watchdog().roll().post_totals(totals_);
}

std::optional<Error> CallCounts::unmatched_transfer(const TransferTable& transfers, int peer,
                                                    Transfers Cell::*path) const {
  for (const auto& [sender, receiver] : {std::pair(rank_, peer), std::pair(peer, rank_)}) {
    const auto lost = static_cast<std::int32_t>((transfers.of(sender, receiver).*path).sends -
                                                (transfers.of(receiver, sender).*path).receives);
    if (lost == 0) continue;
    return Error(
        tuttiInvalidUsage,
        fmt::format("destroy: {} never received {} of the messages from {}. Every send needs its receive.",
                    bootstrap_.table().who(receiver), lost, bootstrap_.table().who(sender)));
  }
  return std::nullopt;
}

std::optional<Error> CallCounts::disagreement() const {
  const StatusTable& table = bootstrap_.table();
  std::optional<TransferTable> transfers;
  for (int peer = 0; peer < table.ranks(); ++peer) {
    // The histories name the call, if it is recent enough.
    if (auto error = past_disagreement(table, rank_, peer)) return error;
    const CallTotals theirs = table.status(peer).totals;
    if (theirs.is_final == 0) continue;
    const bool has_graphs = (totals_.has_graphs | theirs.has_graphs) != 0;
    std::optional<Error> error;
    if ((totals_.has_graphs_on_both_paths | theirs.has_graphs_on_both_paths) == 0)
      error = compare(table, rank_, totals_.on_host, peer, theirs.on_host, "host");
    if (!error && !has_graphs) error = compare(table, rank_, totals_.on_gpu, peer, theirs.on_gpu, "GPU");
    if (error) return error;
    if (!table.is_local(peer) || (totals_.has_row | theirs.has_row) == 0) continue;
    if (!transfers) transfers.emplace(bootstrap_, rank_);
    error = unmatched_transfer(*transfers, peer, &Cell::on_host);
    if (!error && !has_graphs) error = unmatched_transfer(*transfers, peer, &Cell::on_gpu);
    if (error) return error;
  }
  return std::nullopt;
}

}  // namespace tutti
