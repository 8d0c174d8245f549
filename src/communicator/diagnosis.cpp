#include "src/communicator/diagnosis.hpp"

#include "tutti/names.hpp"

namespace tutti {
namespace {

struct Difference {
  std::string (*describe)(const Call&);
  std::string_view advice;
};

std::string amount(const Call& call) { return fmt::format("passed {} {}", call.count, name_of(call.type)); }

Difference difference(const Call& mine, const Call& theirs) {
  if (!is_collective(mine.kind) && mine.number == theirs.number) {
    return {amount, "A send and its receive must have the same count and type."};
  }
  if (mine.number != theirs.number || mine.kind != theirs.kind) {
    return {[](const Call& call) { return "called " + title_of(call); },
            "Every rank must make the same calls in the same order."};
  }
  if (mine.type != theirs.type) return {amount, "Every rank must pass the same type."};
  if (mine.count != theirs.count) return {amount, "Every rank must pass the same count."};
  if (mine.op != theirs.op) {
    return {[](const Call& call) { return fmt::format("passed {}", name_of(call.op)); },
            "Every rank must pass the same operator."};
  }
  return {[](const Call& call) { return fmt::format("passed root {}", call.root); },
          "Every rank must pass the same root."};
}

}  // namespace

std::string title_of(const Call& call) {
  std::string title = fmt::format("{} #{}", name_of(call.kind), call.number);
  if (!is_collective(call.kind))
    title += fmt::format(" {} rank {}", call.kind == Kind::send ? "to" : "from", call.root);
  return title;
}

Error disagreement(const Board& board, int rank, const Call& mine, int peer, const Call& theirs) {
  const auto [describe, advice] = difference(mine, theirs);
  return {tuttiInvalidUsage, fmt::format("{}: {} {}, rank {} {}. {}", title_of(mine), board.who(peer),
                                         describe(theirs), rank, describe(mine), advice)};
}

std::optional<Error> past_disagreement(const Board& board, int rank, int peer, std::uint32_t number) {
  for (std::uint32_t earlier = number - Seat::kHistory + 1; earlier != number + 1; ++earlier) {
    const std::optional<Call> mine = board.seat(rank).past(earlier);
    const std::optional<Call> theirs = mine ? board.seat(peer).past(earlier) : std::nullopt;
    if (theirs && *mine != *theirs) return disagreement(board, rank, *mine, peer, *theirs);
  }
  return std::nullopt;
}

Error death(const Board& board, int rank, std::string_view doubt) {
  return {tuttiRemoteError,
          fmt::format(
              "{} died{}. Look for the cause in its output or the system's log, and make a new communicator.",
              board.who(rank), doubt)};
}

std::string absentees(const Board& board) {
  constexpr int kMostNamed = 16;
  std::string names;
  int absent = 0;
  for (int rank = 0; rank < board.ranks(); ++rank) {
    if (board.seat(rank).presence.load() >= Presence::present) continue;
    if (++absent <= kMostNamed) names += fmt::format("{}rank {}", names.empty() ? "" : ", ", rank);
  }
  if (absent == 0) return "another host to hear of all ranks";
  return absent > kMostNamed ? fmt::format("{} and {} more", names, absent - kMostNamed) : names;
}

}  // namespace tutti
