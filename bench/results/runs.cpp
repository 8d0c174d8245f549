#include "bench/results/runs.hpp"

#include <algorithm>

#include "src/host/link_cost.hpp"
#include "tutti/detail/text/json_file.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

constexpr DocumentKind kBenchResults{kResultsFormat, "format_version", kResultsVersion, "tutti bench --json"};

template <typename Value, typename Names>
Value named_field(const nlohmann::json& row, const char* name, const Names& names) {
  const auto text = field<std::string>(row, name);
  const auto found = std::ranges::find(names, plain(text), plain);
  if (found == names.end())
    fail(tuttiInvalidArgument, R"("{}" is no {} that this version knows)", text, name);
  return static_cast<Value>(found - names.begin());
}

Measurement measurement_of(const nlohmann::json& row) {
  Measurement result;
  Call& call = result.call;
  call.kind = named_field<Kind>(row, "collective", kKindNames);
  call.type = named_field<DataType>(row, "type", kTypeNames);
  call.count = field<std::uint64_t>(row, "count");
  result.title = fmt::format("{} {}", name_of(call.kind), name_of(call.type));
  if (reduces(call.kind))
    result.title += fmt::format(" {}", name_of(named_field<Operator>(row, "op", kOperatorNames)));
  if (has_root(call.kind)) result.title += fmt::format(" root {}", field<int>(row, "root"));
  result.requested = trimmed(field<std::string>(row, "requested"));
  result.algorithm = trimmed(field<std::string>(row, "algorithm"));
  result.bytes = field<std::uint64_t>(row, "bytes");
  result.fastest_us = result.slowest_us = result.time_us = field<double>(row, "time_us");
  if (result.time_us <= 0) fail(tuttiInvalidArgument, "a time_us is {}", result.time_us);
  for (const double mean : field<std::vector<double>>(row, "batch_means_us")) {
    result.fastest_us = std::min(result.fastest_us, mean);
    result.slowest_us = std::max(result.slowest_us, mean);
  }
  result.busbw_gbs = field<double>(row, "busbw_gbs");
  result.wrong = field<std::uint64_t>(row, "wrong");
  return result;
}

}  // namespace

Run read_run(const std::string& name, std::istream& json) try {
  const nlohmann::json file = document_in(json, kBenchResults);
  const auto text = [&](const char* key) { return field<std::string>(file, key); };
  Run run{name, text("host"), "", text("date"), text("memory"), field<int>(file, "ranks")};
  if (file.contains("label") && !file["label"].is_null()) run.label = text("label");
  if (run.ranks < 1 || run.ranks > TUTTI_MAX_RANKS) fail(tuttiInvalidArgument, "it has {} ranks", run.ranks);
  const nlohmann::json environment = field(file, "environment");
  std::vector<int> hosts;
  for (const nlohmann::json& placement : field(environment, "placements"))
    hosts.push_back(placement.value("host", 0));
  hosts.resize(run.ranks);
  run.layout = Layout(hosts);
  bool shares_memory = false;
  for (const nlohmann::json& row : field(file, "results")) {
    run.rows.push_back(measurement_of(row));
    shares_memory |= row.value("transport", "").find("shm") != std::string::npos;
  }
  run.within =
      host::link_cost_within(run.layout, environment.value("cpus_of_ranks", run.ranks), shares_memory);
  return run;
} catch (const std::exception& problem) {
  fail(tuttiInvalidArgument, "cannot read {}: {}", name, problem.what());
}

Run read_run(const std::string& path) try {
  std::ifstream file = opened(path == "-" ? "/dev/stdin" : path);
  return read_run(path, file);
} catch (const std::system_error& problem) {
  fail(tuttiInvalidArgument, "cannot read {}: {}", path, problem.what());
}

}  // namespace tutti::bench
