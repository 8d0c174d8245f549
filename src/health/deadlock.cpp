#include "src/health/deadlock.hpp"

#include <fmt/ranges.h>

#include "src/health/diagnosis.hpp"

namespace tutti {
namespace {

struct WaitEdge {
  int rank;
  RankStatus status;
};

bool in_same_collective(const Call& one, const Call& other) {
  return is_collective(one.kind) && common_part(one) == common_part(other);
}

// Follows the waits from that rank. The result is empty unless they lead back to it.
std::vector<WaitEdge> cycle_through(const StatusTable& table, int rank) {
  std::vector<WaitEdge> cycle;
  for (int next = rank; next >= 0 && std::ssize(cycle) < table.ranks();) {
    const WaitRecord wait = cycle.emplace_back(WaitEdge{next, table.status(next)}).status.wait;
    if (wait.id == 0 || (wait.on_gpu | wait.elsewhere) != 0) break;
    if ((next = wait.peer) == rank) return cycle;
  }
  return {};
}

Error deadlock_error(const StatusTable& table, const std::vector<WaitEdge>& cycle) {
  constexpr std::size_t kMostParts = 5;
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < cycle.size() && parts.size() < kMostParts; ++i) {
    const Call& call = cycle[i].status.wait.call;
    if (i == 0 || !in_same_collective(call, cycle[i - 1].status.wait.call))
      parts.push_back(fmt::format("{} is in {}", table.who(cycle[i].rank), title_of(call)));
  }
  return {tuttiInvalidUsage,
          fmt::format("deadlock: {}, and each waits for the next. Every rank must make its calls in the same "
                      "order; put calls that depend on each other in one group.",
                      fmt::join(parts, ", "))};
}

}  // namespace

std::optional<Error> DeadlockSearch::step(OwnStatus& own, const WaitRecord& wait, const HoldsUp& holds_up) {
  const std::uint64_t before = std::exchange(acknowledged_by_all_, 0);
  if (wait.peer == own.rank()) {
    if (wait.call.kind != Kind::receive || !holds_up(own.rank(), wait)) return std::nullopt;
    return Error(
        tuttiInvalidUsage,
        fmt::format("deadlock: rank {} is in {}, whose send only the same thread could make. Put both in "
                    "one group.",
                    own.rank(), title_of(wait.call)));
  }
  const std::vector<WaitEdge> cycle = cycle_through(own.table(), own.rank());
  const auto is_in_own_call = [&](const WaitEdge& edge) {
    return in_same_collective(edge.status.wait.call, wait.call);
  };
  // Ranks that are all in one collective merely pass its data round.
  if (cycle.empty() || cycle.front().status.wait.id != wait.id || std::ranges::all_of(cycle, is_in_own_call))
    return std::nullopt;
  if (!is_in_own_call(cycle.back()) && !holds_up(cycle.back().rank, cycle.back().status.wait))
    return std::nullopt;

  std::uint64_t name = 0;  // the same from whichever rank the cycle is seen
  for (const WaitEdge& edge : cycle) name += edge.status.wait.id;
  const auto all_have = [&](std::uint64_t RankStatus::*field) {
    return std::ranges::all_of(cycle, [&](const WaitEdge& edge) { return edge.status.*field == name; });
  };
  if (all_have(&RankStatus::confirmed)) return deadlock_error(own.table(), cycle);
  if (all_have(&RankStatus::acknowledged)) acknowledged_by_all_ = name;
  own.update([&](RankStatus& status) {
    status.acknowledged = name;
    if (before == name) status.confirmed = name;
  });
  return std::nullopt;
}

}  // namespace tutti
