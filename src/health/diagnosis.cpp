#include "src/health/diagnosis.hpp"

#include "include/tutti/detail/os/out_of_memory.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti {
namespace {

struct Difference {
  std::string (*describe)(const Call&);  // null for counts, of which a call has only a digest
  std::string_view advice;
};

std::string amount(const Call& call) { return fmt::format("passed {} {}", call.count, name_of(call.type)); }

Difference difference(const Call& mine, const Call& theirs) {
  if (!is_collective(mine.kind) && mine.number == theirs.number) {
    return {amount, "A send and its receive must have the same count and type."};
  }
  if (mine.number != theirs.number || mine.kind != theirs.kind ||
      (mine.counts_digest == 0) != (theirs.counts_digest == 0) ||
      (mine.op == Operator::barrier) != (theirs.op == Operator::barrier)) {
    return {[](const Call& call) { return "called " + title_of(call); },
            "Every rank must make the same calls in the same order."};
  }
  if (mine.type != theirs.type && mine.counts_digest != 0) {
    return {[](const Call& call) { return fmt::format("passed {}", name_of(call.type)); },
            "Every rank must pass the same type."};
  }
  if (mine.type != theirs.type) return {amount, "Every rank must pass the same type."};
  if (has_pairwise_counts(mine))
    return {amount, "What a rank sends to a peer must have the count that the peer receives from it."};
  if (mine.counts_digest != theirs.counts_digest) return {nullptr, "Every rank must pass the same counts."};
  if (mine.count != theirs.count) return {amount, "Every rank must pass the same count."};
  if (mine.op != theirs.op) {
    return {[](const Call& call) { return fmt::format("passed {}", name_of(call.op)); },
            "Every rank must pass the same operator."};
  }
  return {[](const Call& call) { return fmt::format("passed root {}", call.root); },
          "Every rank must pass the same root."};
}

std::optional<Error> first_difference(const StatusTable& table, int rank, const History& own, int peer,
                                      std::span<const PastCall> history) {
  std::optional<std::pair<Call, Call>> first;
  for (const auto& [theirs, digest] : history) {
    const std::optional<PastCall> mine = own.at(theirs.number);
    if (!mine || !is_valid(theirs) || (first && precedes(first->first.number, theirs.number))) continue;
    if (mine->call != theirs || (mine->digest != digest && mine->digest != 0 && digest != 0))
      first = {mine->call, theirs};
  }
  if (!first) return std::nullopt;
  if (first->first != first->second) return disagreement(table, rank, first->first, peer, first->second);
  return Error(tuttiInvalidUsage, fmt::format("{}: {} and rank {} differed in an earlier collective. Every "
                                              "rank must make the same calls, with the same arguments.",
                                              title_of(first->first), table.who(peer), rank));
}

}  // namespace

std::string title_of(const Call& call) {
  const std::string_view name = call.op == Operator::barrier ? "barrier" : name_of(call.kind);
  if (is_collective(call.kind))
    return fmt::format("{}{} #{}", name, call.counts_digest != 0 ? "_v" : "", call.number);
  const std::string peer =
      fmt::format("{} {}", call.kind == Kind::send ? "to" : "from",
                  call.root == TUTTI_ANY_RANK ? "any rank" : fmt::format("rank {}", call.root));
  if (call.tagged == 0) return fmt::format("{} #{} {}", name, call.number, peer);
  return fmt::format("{} {} with tag {}", name, peer, tag_of(call));
}

Error disagreement(const StatusTable& table, int rank, const Call& mine, int peer, const Call& theirs) {
  const auto [describe, advice] = difference(mine, theirs);
  if (!describe)
    return {tuttiInvalidUsage, fmt::format("{}: {} passed other counts than rank {}. {}", title_of(mine),
                                           table.who(peer), rank, advice)};
  return {tuttiInvalidUsage, fmt::format("{}: {} {}, rank {} {}. {}", title_of(mine), table.who(peer),
                                         describe(theirs), rank, describe(mine), advice)};
}

std::optional<Error> past_disagreement(const StatusTable& table, int rank, int peer,
                                       const Histories& theirs) {
  const RankSlot& slot = table.slot(rank);
  if (auto error = first_difference(table, rank, slot.host_history, peer, theirs.on_host)) return error;
  return first_difference(table, rank, slot.gpu_history, peer, theirs.on_gpu);
}

std::optional<Error> past_disagreement(const StatusTable& table, int rank, int peer) {
  if (table.is_local(peer)) return past_disagreement(table, rank, peer, table.slot(peer).histories());
  return first_difference(table, rank, table.slot(rank).host_history, peer,
                          std::array{PastCall{table.status(peer).collective}});
}

Error never_received(const StatusTable& table, int rank, const Unreceived& message) {
  Call call = message.call;
  if (!is_collective(call.kind)) call.root = rank;
  return {
      tuttiInvalidUsage,
      fmt::format("{}: rank {} is destroying its communicator, but never received this from {}. {}",
                  title_of(call), rank, table.who(message.sender),
                  is_collective(call.kind) ? "Every rank must make the same calls, with the same arguments."
                                           : "Every send needs its receive.")};
}

Error death(const StatusTable& table, int rank, std::string_view doubt) {
  return {tuttiRemoteError,
          fmt::format("{} died{}. Look for the cause in its output or the system's log, and "
                      "shrink the communicator or make a new one.",
                      table.who(rank), doubt)};
}

void report_death(const StatusTable& table, int rank, std::string_view doubt) {
  // Whoever sees the failure may ask at once which ranks have failed.
  table.mark(rank, RankState::failed);
  table.post(death(table, rank, doubt));
}

Error peer_left_error(const StatusTable& table, int rank, const Call& call, int peer, std::string_view loss) {
  const RankState state = table.state(peer);
  if (state == RankState::failed) return death(table, peer);
  std::string fate = fmt::format("has left, died or cannot be reached: {}", loss);
  if (state == RankState::revoked) fate = "has revoked its communicator. Shrink or destroy this one";
  if (state == RankState::left)
    fate =
        "has left. Every rank must finish its calls before it destroys or aborts its communicator, or exits";
  return {tuttiRemoteError, fmt::format("{}: rank {} is waiting for {}, which {}.", title_of(call), rank,
                                        table.who(peer), fate)};
}

Error local_failure_error(const StatusTable& table, int rank, const std::exception& error) noexcept {
  return error_or_oom([&] {
    return Error(tuttiRemoteError, fmt::format("{} failed: {}", table.who(rank), as_error(error).what()));
  });
}

Error group_aborted_error(const Error& failure) {
  return {tuttiRemoteError, fmt::format("another call in the same group failed: {}", failure.what())};
}

std::string list_ranks(std::span<const int> ranks, const StatusTable* table) {
  const std::size_t named = std::min<std::size_t>(ranks.size(), table ? 5 : 16);
  std::string names;
  for (const int rank : ranks.first(named))
    names += (names.empty() ? "" : ", ") + (table ? table->who(rank) : fmt::format("rank {}", rank));
  return ranks.size() > named ? fmt::format("{} and {} more", names, ranks.size() - named) : names;
}

std::string absentees(const StatusTable& table) {
  std::vector<int> absent;
  for (int rank = 0; rank < table.ranks(); ++rank) {
    if (table.state(rank) < RankState::present) absent.push_back(rank);
  }
  if (absent.empty()) return table.who(table.leader()) + ", or another host, to hear of all ranks";
  return list_ranks(absent);
}

}  // namespace tutti
