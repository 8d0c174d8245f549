// Times collectives under every combination of the kernel's parameters, with all ranks in this process.
#include <map>

#include "bench/micro/gpu_limits/parts.hpp"
#include "bench/micro/gpu_limits/support.hpp"
#include "bench/output_file.hpp"
#include "bench/parse.hpp"
#include "bench/report.hpp"
#include "tutti/detail/text/names.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::bench {
namespace {

constexpr double kSecondsOfPoint = 0.005;

struct SweepLists {
  std::map<std::string, std::string> calls = {
      {"ranks", "8"}, {"collective", "all_reduce"}, {"type", "float32"}, {"algo", "auto"}, {"bytes", "25M"}};
  std::vector<std::string> tunings = {""};  // every combination, as TUTTI_GPU_TUNING takes it
};

// The library judges the parameters' names and values, so a new one needs no change here.
SweepLists sweep_lists_in(const std::vector<std::string>& words) {
  SweepLists lists;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const std::string values = equals == std::string::npos ? "" : word.substr(equals + 1);
    if (list_items(values).empty()) fail(tuttiInvalidArgument, "\"{}\" is not NAME=LIST. See --help.", word);
    if (lists.calls.contains(name)) {
      lists.calls[name] = values;
      continue;
    }
    for (const std::string& earlier : std::exchange(lists.tunings, {})) {
      for (const std::string_view value : list_items(values))
        lists.tunings.push_back(fmt::format("{}{}{}={}", earlier, earlier.empty() ? "" : ",", name, value));
    }
  }
  return lists;
}

// One plan holds all sizes, so that they share communicators and buffers.
Plan sweep_plan(const SweepLists& lists, std::string_view ranks, const Machine& machine) {
  Request request;
  request.ranks = parse_whole("ranks", ranks, 1, TUTTI_MAX_RANKS);
  request.collectives = lists.calls.at("collective");
  request.types = lists.calls.at("type");
  request.algorithms = lists.calls.at("algo");
  request.one_process = true;
  request.graph = true;
  request.sampling = {
      .seconds = kSecondsOfPoint, .warmup_calls = 0, .batches = 3, .calls_per_batch = {}, .samples = 1};
  Plan all;
  for (const std::string_view size : list_items(lists.calls.at("bytes"))) {
    request.min_bytes = request.max_bytes = size_text(parse_size("bytes", size));
    Plan plan = make_plan(request, machine, false);
    plan.cells.insert(plan.cells.begin(), all.cells.begin(), all.cells.end());
    plan.largest_buffer = std::max(plan.largest_buffer, all.largest_buffer);
    all = std::move(plan);
  }
  return all;
}

// Returns how many points were right. A refusal or a failure costs only the rest of this setting's points.
std::size_t measure_setting(const Report& report, const OutputFile& file) {
  const std::string setting =
      fmt::format("{} ranks, {}", report.plan.ranks, report.label.empty() ? "defaults" : report.label);
  std::size_t right = 0;
  try {
    Meter meter(report.plan, lone_process());
    for (const Cell& cell : report.plan.cells) {
      const Result result = meter.measure(cell);
      file.append(to_json_line(report, result));
      fmt::print("{}: {} {} {} bytes by {} over {}: {:.2f} us, {:.1f} GB/s on the bus, {} wrong\n", setting,
                 name_of(cell.call.kind), name_of(cell.call.type), cell.bytes(), result.algorithm_used,
                 result.transport, 1e6 * result.seconds(), result.busbw(), result.wrong);
      right += result.wrong == 0 ? 1 : 0;
    }
  } catch (const Error& error) {
    fmt::print("{}: failed: {}\n", setting, error.what());
  }
  return right;
}

}  // namespace

void sweep(const std::string& path, const std::vector<std::string>& lists) {
  const SweepLists swept = sweep_lists_in(lists);
  const OutputFile file("FILE", path);
  const Machine machine = survey_with_gpu();
  const GpuTuning tuning;
  std::size_t points = 0;
  std::size_t right = 0;
  for (const std::string_view ranks : list_items(swept.calls.at("ranks"))) {
    const Plan plan = sweep_plan(swept, ranks, machine);
    for (const std::string& parameters : swept.tunings) {
      points += plan.cells.size();
      right += measure_setting({machine, plan, {}, tuning.set(parameters), now_in_utc(), {}, {}, 0}, file);
    }
  }
  if (right < points)
    fail(tuttiInternalError, "{} of {} points failed or were wrong", points - right, points);
  fmt::print("{} points, all right\n", points);
}

}  // namespace tutti::bench
