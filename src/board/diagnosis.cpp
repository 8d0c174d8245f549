#include "src/board/diagnosis.hpp"

#include "src/bootstrap/last_words.hpp"
#include "tutti/names.hpp"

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

std::optional<Error> first_difference(const Board& board, int rank, const History& own, int peer,
                                      std::span<const PastCall> history) {
  std::optional<std::pair<Call, Call>> first;
  for (const auto& [theirs, digest] : history) {
    const std::optional<PastCall> mine = own.at(theirs.number);
    if (!mine || !is_valid(theirs) || (first && precedes(first->first.number, theirs.number))) continue;
    if (mine->call != theirs || (mine->digest != digest && mine->digest != 0 && digest != 0))
      first = {mine->call, theirs};
  }
  if (!first) return std::nullopt;
  if (first->first != first->second) return disagreement(board, rank, first->first, peer, first->second);
  return Error(tuttiInvalidUsage, fmt::format("{}: {} and rank {} differed in an earlier collective. Every "
                                              "rank must make the same calls, with the same arguments.",
                                              title_of(first->first), board.who(peer), rank));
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

Error disagreement(const Board& board, int rank, const Call& mine, int peer, const Call& theirs) {
  const auto [describe, advice] = difference(mine, theirs);
  if (!describe)
    return {tuttiInvalidUsage, fmt::format("{}: {} passed other counts than rank {}. {}", title_of(mine),
                                           board.who(peer), rank, advice)};
  return {tuttiInvalidUsage, fmt::format("{}: {} {}, rank {} {}. {}", title_of(mine), board.who(peer),
                                         describe(theirs), rank, describe(mine), advice)};
}

std::optional<Error> past_disagreement(const Board& board, int rank, int peer, const Histories& theirs) {
  const Seat& seat = board.seat(rank);
  if (auto error = first_difference(board, rank, seat.host_history, peer, theirs.on_host)) return error;
  return first_difference(board, rank, seat.gpu_history, peer, theirs.on_gpu);
}

std::optional<Error> past_disagreement(const Board& board, int rank, int peer) {
  if (board.is_local(peer)) return past_disagreement(board, rank, peer, board.seat(peer).histories());
  return first_difference(board, rank, board.seat(rank).host_history, peer,
                          std::array{PastCall{board.standing(peer).collective}});
}

Error never_received(const Board& board, int rank, const Unreceived& message) {
  Call call = message.call;
  if (!is_collective(call.kind)) call.root = rank;
  return {
      tuttiInvalidUsage,
      fmt::format("{}: rank {} is destroying its communicator, but never received this from {}. {}",
                  title_of(call), rank, board.who(message.sender),
                  is_collective(call.kind) ? "Every rank must make the same calls, with the same arguments."
                                           : "Every send needs its receive.")};
}

Error death(const Board& board, int rank, std::string_view doubt) {
  return {tuttiRemoteError,
          fmt::format("{} died{}. Look for the cause in its output or the system's log, and "
                      "shrink the communicator or make a new one.",
                      board.who(rank), doubt)};
}

void report_death(const Board& board, int rank, std::string_view doubt) {
  // Whoever sees the failure may ask at once which ranks have failed.
  board.mark(rank, Presence::failed);
  board.post(death(board, rank, doubt));
}

Error deserted(const Board& board, int rank, const Call& call, int peer, std::string_view loss) {
  const Presence presence = board.presence(peer);
  if (presence == Presence::failed) return death(board, peer);
  std::string fate = fmt::format("has left, died or cannot be reached: {}", loss);
  if (presence == Presence::revoked) fate = "has revoked its communicator. Shrink or destroy this one";
  if (presence == Presence::left)
    fate =
        "has left. Every rank must finish its calls before it destroys or aborts its communicator, or exits";
  return {tuttiRemoteError, fmt::format("{}: rank {} is waiting for {}, which {}.", title_of(call), rank,
                                        board.who(peer), fate)};
}

Error own_trouble(const Board& board, int rank, const std::exception& error) noexcept {
  return last_words([&] {
    return Error(tuttiRemoteError, fmt::format("{} failed: {}", board.who(rank), as_error(error).what()));
  });
}

Error bystander(const Error& failure) {
  return {tuttiRemoteError, fmt::format("another call in the same group failed: {}", failure.what())};
}

std::string list_ranks(std::span<const int> ranks, const Board* board) {
  const std::size_t named = std::min<std::size_t>(ranks.size(), board ? 5 : 16);
  std::string names;
  for (const int rank : ranks.first(named))
    names += (names.empty() ? "" : ", ") + (board ? board->who(rank) : fmt::format("rank {}", rank));
  return ranks.size() > named ? fmt::format("{} and {} more", names, ranks.size() - named) : names;
}

std::string absentees(const Board& board) {
  std::vector<int> absent;
  for (int rank = 0; rank < board.ranks(); ++rank) {
    if (board.presence(rank) < Presence::present) absent.push_back(rank);
  }
  if (absent.empty()) return board.who(board.founder()) + ", or another host, to hear of all ranks";
  return list_ranks(absent);
}

}  // namespace tutti
