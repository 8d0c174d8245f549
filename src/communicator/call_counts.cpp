#include "src/communicator/call_counts.hpp"

#include "src/health/mismatch.hpp"

namespace tutti {

class CallCounts::TransferTable {
 public:
  explicit TransferTable(const CallCounts& counts)
      : layout_(counts.layout_), host_(layout_.host_with(counts.rank_)) {
    const std::size_t offset = StatusTable::bytes(layout_.ranks());
    grow_file(counts.segment_.descriptor(), offset + table_bytes(host_.size));
    memory_ = counts.segment_.view(offset, table_bytes(host_.size));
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

void CallCounts::count_gpu_call(const Operation& operation, bool captured) {
  Call call = operation.call;
  count_bytes(operation, slot_.gpu_bytes);
  if (captured) totals_.has_graphs = 1;
  if (is_collective(call.kind)) {
    if (captured && (call.count == 0 || has_pairwise_counts(call))) totals_.has_graphs_on_both_paths = 1;
    call.number = add_to(totals_.on_gpu, call);
    if (totals_.has_graphs == 0) slot_.gpu_history.add(call, totals_.on_gpu.digest);
    return;
  }
  Transfers& transfers = pairs_[call.root].on_gpu;
  ++(call.kind == Kind::send ? transfers.sends : transfers.receives);
}

bool CallCounts::has_begun(int peer, const Call& theirs) const {
  const Transfers& numbered = pairs_[peer].numbered;
  std::uint32_t begun = theirs.kind == Kind::send ? numbered.receives : numbered.sends;
  if (is_collective(theirs.kind)) begun = slot_.host_history.latest.load();
  return !precedes(begun, theirs.number);
}

void CallCounts::publish_totals(const host::TagMatcher& tag_matcher) {
  std::optional<TransferTable> transfers;
  for (int peer = 0; peer < std::ssize(pairs_); ++peer) {
    const auto [numbered, blocks, on_gpu] = pairs_[peer];
    const Transfers all{
        numbered.sends + blocks.sends + static_cast<std::uint32_t>(tag_matcher.sends_to(peer)),
        numbered.receives + blocks.receives + static_cast<std::uint32_t>(tag_matcher.arrivals_from(peer))};
    if (!table_.is_local(peer) || (all.sends | all.receives | on_gpu.sends | on_gpu.receives) == 0) continue;
    if (!transfers) transfers.emplace(*this);
    transfers->of(rank_, peer) = {all, on_gpu};
  }
  totals_.is_final = 1;
  totals_.has_row = transfers ? 1 : 0;
  table_.publish_totals(rank_, totals_);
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
                    table_.who(receiver), lost, table_.who(sender)));
  }
  return std::nullopt;
}

std::optional<Error> CallCounts::find_mismatch() const {
  std::optional<TransferTable> transfers;
  for (int peer = 0; peer < table_.ranks(); ++peer) {
    const CallTotals theirs = table_.totals(peer);
    if (!table_.is_local(peer) && theirs.is_final == 0) continue;
    if (auto error = tutti::find_mismatch(table_, rank_, peer, table_.calls(peer))) return error;
    if (!table_.is_local(peer) || theirs.is_final == 0 || (totals_.has_row | theirs.has_row) == 0) continue;
    if (!transfers) transfers.emplace(*this);
    std::optional<Error> error = unmatched_transfer(*transfers, peer, &Cell::on_host);
    if (!error && (totals_.has_graphs | theirs.has_graphs) == 0)
      error = unmatched_transfer(*transfers, peer, &Cell::on_gpu);
    if (error) return error;
  }
  return std::nullopt;
}

}  // namespace tutti
