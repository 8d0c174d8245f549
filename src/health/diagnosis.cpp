#include "src/health/diagnosis.hpp"

#include <fmt/ranges.h>

#include "tutti/detail/os/out_of_memory.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti {
namespace {

// A rank with its host and pid takes much room, so a message names only a few.
constexpr std::size_t kMostNamedInFull = 5;

// `last` is null if the rank's last call is not known.
std::string describe_status(const RankStatus& status, const Call* last, bool silent) {
  std::string text;
  if (last)
    text = last->number == 0 ? ", which has made no call" : ", whose last call was " + title_of(*last);
  if (silent)
    return text + fmt::format("{} does not answer, so it may be stopped", last ? " and which" : ", which");
  const WaitRecord& wait = status.wait;
  if (wait.id == 0) return text;
  return text + fmt::format(" and {} waits {}", wait.elsewhere != 0 ? "whose process" : "which",
                            describe_wait(wait));
}

// The awaited peer may only be waiting in turn, so it is named only if no rank is known to be the cause.
std::string stragglers(const StatusTable& table, int rank, const WaitRecord& wait, std::uint32_t due) {
  const bool collective = is_collective(wait.call.kind);
  std::vector<std::string> late;
  for (int peer = 0; peer < table.ranks(); ++peer) {
    if (peer == rank || (!collective && peer != wait.peer)) continue;
    const RankStatus status = table.live_status(peer);
    const bool silent = status.query < due && table.state(peer) == RankState::present;
    const bool known = table.is_local(peer) || (status.query > 0 && !silent);
    const Call& reached = wait.on_gpu != 0 ? status.progress.on_gpu : status.progress.collective;
    const Call& last = wait.on_gpu != 0 ? status.progress.on_gpu : status.progress.last;
    if (silent || (known && (!collective || precedes(reached.number, wait.call.number))))
      late.push_back(table.who(peer) + describe_status(status, known ? &last : nullptr, silent));
  }
  if (late.empty()) return wait.peer < 0 ? "any rank" : table.who(wait.peer);
  return join_few(late, kMostNamedInFull, "; ");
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

std::string describe_wait(const WaitRecord& wait) {
  // The title of a send or receive names its peer, as the call's own communicator numbers it.
  const bool names_peer = wait.peer >= 0 && (wait.elsewhere != 0 || is_collective(wait.call.kind));
  return fmt::format("{}in {}{}{}", names_peer ? fmt::format("for rank {} ", wait.peer) : "",
                     title_of(wait.call), wait.on_gpu != 0 ? " on the GPU" : "",
                     wait.elsewhere != 0 ? " of another communicator" : "");
}

std::string join_few(std::span<const std::string> parts, std::size_t most, std::string_view separator) {
  const std::size_t shown = std::min(parts.size(), most);
  const std::string text = fmt::format("{}", fmt::join(parts.first(shown), separator));
  return shown < parts.size() ? fmt::format("{}; and {} more", text, parts.size() - shown) : text;
}

std::string list_ranks(std::span<const int> ranks, const StatusTable* table) {
  const std::size_t named = std::min<std::size_t>(ranks.size(), table ? kMostNamedInFull : 16);
  std::string names;
  for (const int rank : ranks.first(named))
    names += (names.empty() ? "" : ", ") + (table ? table->who(rank) : fmt::format("rank {}", rank));
  return ranks.size() > named ? fmt::format("{} and {} more", names, ranks.size() - named) : names;
}

Error death_error(const StatusTable& table, int rank, std::string_view doubt) {
  return {tuttiRemoteError,
          fmt::format("{} died{}. Look for the cause in its output or the system's log, and "
                      "shrink the communicator or make a new one.",
                      table.who(rank), doubt)};
}

void report_death(const StatusTable& table, int rank, std::string_view doubt) {
  // Whoever sees the failure may ask at once which ranks have failed.
  table.mark(rank, RankState::failed);
  table.fail(death_error(table, rank, doubt));
}

Error peer_left_error(const StatusTable& table, int rank, const Call& call, int peer) {
  const RankState state = table.state(peer);
  if (state == RankState::failed) return death_error(table, peer);
  const char* fate = state == RankState::revoked ? "has revoked its communicator. Shrink or destroy this one"
                                                 : "has left. Every rank must finish its calls before it "
                                                   "destroys or aborts its communicator, or exits";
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

std::string describe_stall(const StatusTable& table, int rank, const WaitRecord& wait, std::uint32_t due) {
  const bool may_lack_group = wait.peer >= 0 && wait.peer != rank &&
                              table.info(wait.peer).process == table.info(rank).process &&
                              table.live_status(wait.peer).progress.bytes == 0;
  return fmt::format(
      "{}: rank {} is waiting for {}{}", title_of(wait.call), rank, stragglers(table, rank, wait, due),
      may_lack_group ? " (a thread that drives several ranks must put their calls in one group)" : "");
}

}  // namespace tutti
