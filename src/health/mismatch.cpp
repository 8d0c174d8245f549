#include "src/health/mismatch.hpp"

#include "src/health/diagnosis.hpp"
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

std::optional<Error> compare(const StatusTable& table, int rank, const History::Copy& own, int peer,
                             const History::Copy& history) {
  std::optional<std::pair<Call, Call>> first;
  for (const auto& [theirs, digest] : history) {
    const PastCall& recent = own[theirs.number % History::kLength];
    const PastCall& mine = recent.call.number == theirs.number ? recent : own.back();
    if (theirs.number == 0 || mine.call.number != theirs.number || !is_valid(theirs) ||
        (first && precedes(first->first.number, theirs.number)))
      continue;
    const bool digests_differ = mine.digest != digest && mine.digest != 0 && digest != 0;
    // Of two entries for one call, the one that shows the difference itself is kept.
    if (mine.call != theirs || (digests_differ && (!first || first->first.number != theirs.number)))
      first = {mine.call, theirs};
  }
  if (!first) return std::nullopt;
  if (first->first != first->second) return mismatch_error(table, rank, first->first, peer, first->second);
  return Error(tuttiInvalidUsage, fmt::format("{}: {} and rank {} differed in an earlier collective. Every "
                                              "rank must make the same calls, with the same arguments.",
                                              title_of(first->first), table.who(peer), rank));
}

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

std::optional<Error> compare(const StatusTable& table, int rank, const CallTotals& mine, int peer,
                             const CallTotals& theirs) {
  if (mine.is_final == 0 || theirs.is_final == 0) return std::nullopt;
  if ((mine.has_graphs_on_both_paths | theirs.has_graphs_on_both_paths) == 0) {
    if (auto error = compare(table, rank, mine.on_host, peer, theirs.on_host, "host")) return error;
  }
  if ((mine.has_graphs | theirs.has_graphs) != 0) return std::nullopt;
  return compare(table, rank, mine.on_gpu, peer, theirs.on_gpu, "GPU");
}

}  // namespace

Error mismatch_error(const StatusTable& table, int rank, const Call& mine, int peer, const Call& theirs) {
  const auto [describe, advice] = difference(mine, theirs);
  if (!describe)
    return {tuttiInvalidUsage, fmt::format("{}: {} passed other counts than rank {}. {}", title_of(mine),
                                           table.who(peer), rank, advice)};
  return {tuttiInvalidUsage, fmt::format("{}: {} {}, rank {} {}. {}", title_of(mine), table.who(peer),
                                         describe(theirs), rank, describe(mine), advice)};
}

std::optional<Error> find_mismatch(const StatusTable& table, int rank, int peer, const CallRecord& theirs) {
  const CallRecord mine = table.calls(rank);
  if (auto error = compare(table, rank, mine.on_host, peer, theirs.on_host)) return error;
  if (auto error = compare(table, rank, mine.on_gpu, peer, theirs.on_gpu)) return error;
  if (mine.kernel.number != 0 && mine.kernel.number == theirs.kernel.number && mine.kernel != theirs.kernel &&
      is_valid(theirs.kernel))
    return mismatch_error(table, rank, mine.kernel, peer, theirs.kernel);
  return compare(table, rank, mine.totals, peer, theirs.totals);
}

CallRecord calls_in(const RankStatus& status) {
  CallRecord record{.kernel = status.progress.on_gpu};
  const Call& latest = status.progress.collective;
  record.on_host[latest.number % History::kLength] = {latest};
  const WaitRecord& wait = status.wait;
  if (wait.id != 0 && is_collective(wait.call.kind) && (wait.on_gpu | wait.elsewhere) == 0)
    record.on_host.back() = {common_part(wait.call)};
  return record;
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

}  // namespace tutti
