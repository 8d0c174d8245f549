#include "tools/status/output.hpp"

#include <fmt/ranges.h>

#include <map>
#include <nlohmann/json.hpp>

#include "src/health/diagnosis.hpp"
#include "tools/status/verdict.hpp"
#include "tools/units.hpp"

namespace tutti::tools {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::array<std::string, 7>;

constexpr std::size_t kMostRanksInFull = 16;
constexpr std::size_t kShownOfAlike = 3;

const char* state_name(Activity activity) {
  constexpr std::array kNames = {"absent",    "init",    "running", "outside", "waiting", "elsewhere",
                                 "shrinking", "stopped", "silent",  "revoked", "left",    "failed"};
  static_assert(kNames.size() == static_cast<std::size_t>(Activity::failed) + 1);
  return kNames.at(static_cast<std::size_t>(activity));
}

// Escapes control characters and invalid UTF-8, so that a name cannot steer the terminal.
std::string escaped(const std::string& text) {
  const std::string quoted = fmt::format("{:?}", text);
  return quoted.substr(1, quoted.size() - 2);
}

std::string duration_text(double seconds) {
  if (seconds < 120) return fmt::format("{:.1f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string last_calls(const CallProgress& progress) {
  std::vector<std::string> calls;
  if (progress.last.number != 0) calls.push_back(title_of(progress.last));
  if (progress.on_gpu.number != 0) calls.push_back("GPU " + title_of(progress.on_gpu));
  return calls.empty() ? "none" : fmt::format("{}", fmt::join(calls, ", "));
}

Row row_of(int number, const RankSnapshot& rank) {
  const bool waits = rank.wait.id != 0;
  return {std::to_string(number),
          rank.pid != 0 ? escaped(rank.host) : "-",
          rank.pid != 0 ? std::to_string(rank.pid) : "-",
          state_name(rank.activity),
          rank.progress ? last_calls(*rank.progress) : "-",
          rank.progress ? bytes_text(static_cast<double>(rank.progress->bytes)) : "-",
          waits ? duration_text(rank.waited_seconds) + " " + describe_wait(rank.wait) : "-"};
}

// Gives "1-3, 7".
std::string ranges_of(std::span<const int> ranks) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (ranges.size() == kMostRanksInFull) return fmt::format("{}, ...", fmt::join(ranges, ", "));
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(ranks[first])
                                   : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("{}", fmt::join(ranges, ", "));
}

// Ranks are alike if they have the same state, collectives behind them and kind of wait. Running ranks are
// all alike, since each was seen at another moment.
std::set<std::vector<int>> alike_ranks(const std::vector<RankSnapshot>& ranks) {
  std::map<std::tuple<Activity, std::uint32_t, std::uint32_t, Kind>, std::vector<int>> by_likeness;
  for (int number = 0; number < std::ssize(ranks); ++number) {
    const RankSnapshot& rank = ranks[number];
    const CallProgress progress =
        rank.activity == Activity::running ? CallProgress{} : rank.progress.value_or(CallProgress{});
    by_likeness[{rank.activity, progress.collective.number, progress.on_gpu.number, rank.wait.call.kind}]
        .push_back(number);
  }
  std::set<std::vector<int>> groups;
  for (const auto& [likeness, group] : by_likeness) groups.insert(group);
  return groups;
}

std::string table_of(const std::vector<RankSnapshot>& ranks, bool all_ranks) {
  const Row heads = {"rank", "host", "pid", "state", "last call", "moved", "waits"};
  std::vector<Row> rows;
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  std::ranges::transform(heads, widths.begin(), [](const std::string& head) { return head.size(); });
  for (int number = 0; number < std::ssize(ranks); ++number) {
    const Row& row = rows.emplace_back(row_of(number, ranks[number]));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  const auto line = [&](const Row& row) {
    std::string text;
    for (std::size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("  {:<{}}", row[i], widths[i]);
    return text + "  " + row.back() + "\n";
  };
  std::string text = line(heads);
  if (all_ranks || ranks.size() <= kMostRanksInFull) {
    for (const Row& row : rows) text += line(row);
    return text;
  }
  for (const std::span<const int> alike : alike_ranks(ranks)) {
    const std::size_t shown = alike.size() > kShownOfAlike + 1 ? kShownOfAlike : alike.size();
    for (const int number : alike.first(shown)) text += line(rows[number]);
    if (shown == alike.size()) continue;
    text += fmt::format("  and {} ranks alike, which --all shows: {}\n", alike.size() - shown,
                        ranges_of(alike.subspan(shown)));
  }
  return text;
}

Json call_json(const Call& call) { return call.number != 0 ? Json(title_of(call)) : Json(); }

Json wait_json(const RankSnapshot& rank) {
  const WaitRecord& wait = rank.wait;
  if (wait.id == 0) return {};
  return {{"call", title_of(wait.call)},    {"for_rank", wait.peer >= 0 ? Json(wait.peer) : Json()},
          {"since_unix_ms", wait.since_ms}, {"seconds", std::round(rank.waited_seconds * 1000) / 1000},
          {"on_gpu", wait.on_gpu != 0},     {"other_communicator", wait.elsewhere != 0}};
}

Json rank_json(std::size_t number, const RankSnapshot& rank) {
  const CallProgress progress = rank.progress.value_or(CallProgress{});
  return {{"rank", number},
          {"host", rank.pid != 0 ? Json(rank.host) : Json()},
          {"pid", rank.pid != 0 ? Json(rank.pid) : Json()},
          {"state", state_name(rank.activity)},
          {"last_call", call_json(progress.last)},
          {"last_gpu_call", call_json(progress.on_gpu)},
          {"bytes", rank.progress ? Json(progress.bytes) : Json()},
          {"wait", wait_json(rank)}};
}

}  // namespace

std::string status_text(const std::vector<CommunicatorSnapshot>& communicators, bool all_ranks) {
  if (communicators.empty()) return "Found no communicator of this user on this machine.\n";
  std::string text;
  for (const CommunicatorSnapshot& each : communicators) {
    text += fmt::format("{}Communicator {:016x}{}, {} rank{}\n", text.empty() ? "" : "\n", each.hash,
                        each.name.empty() ? "" : fmt::format(" \"{}\"", escaped(each.name)),
                        each.ranks.size(), each.ranks.size() == 1 ? "" : "s");
    text += table_of(each.ranks, all_ranks);
    if (each.failure) text += fmt::format("Failure: {}\n", escaped(*each.failure));
    text += fmt::format("Verdict: {}\n", verdict_on(each));
  }
  return text;
}

std::string status_json(const std::vector<CommunicatorSnapshot>& communicators,
                        const std::vector<std::string>& skipped) {
  Json list = Json::array();
  for (const CommunicatorSnapshot& each : communicators) {
    Json ranks = Json::array();
    for (const RankSnapshot& rank : each.ranks) ranks.push_back(rank_json(ranks.size(), rank));
    list.push_back({{"name", each.name},
                    {"hash", fmt::format("{:016x}", each.hash)},
                    {"size", each.ranks.size()},
                    {"failure", each.failure ? Json(*each.failure) : Json()},
                    {"verdict", verdict_on(each)},
                    {"ranks", ranks}});
  }
  const Json document = {
      {"format", "tutti-status"}, {"version", 1}, {"communicators", list}, {"skipped", skipped}};
  return document.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace tutti::tools
