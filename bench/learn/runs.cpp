#include "bench/learn/runs.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tutti/error.hpp"
#include "tutti/names.hpp"

namespace tutti::learn {
namespace {

constexpr int kBenchFormatVersion = 1;

template <typename Value, typename Names>
Value value_named(const Names& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail(tuttiInvalidArgument, "\"{}\" is no name that this version knows", name);
  return static_cast<Value>(found - names.begin());
}

Measurement measurement_of(const nlohmann::json& row) {
  Measurement result;
  const std::string collective = row.at("collective");
  const std::string type = row.at("type");
  result.call.kind = value_named<Kind>(kKindNames, collective);
  result.call.type = value_named<DataType>(kTypeNames, type);
  result.call.count = row.at("count");
  result.title = collective + " " + type;
  if (!row.at("op").is_null()) result.title += " " + row.at("op").get<std::string>();
  if (!row.at("root").is_null()) result.title += fmt::format(" root {}", row.at("root").get<int>());
  result.requested = row.at("requested");
  result.algorithm = row.at("algorithm");
  result.bytes = row.at("bytes");
  result.fastest_us = result.slowest_us = result.time_us = row.at("time_us");
  if (result.time_us <= 0) fail(tuttiInvalidArgument, "a time_us is {}", result.time_us);
  for (const double mean : row.at("batch_means_us")) {
    result.fastest_us = std::min(result.fastest_us, mean);
    result.slowest_us = std::max(result.slowest_us, mean);
  }
  result.busbw_gbs = row.at("busbw_gbs");
  result.wrong = row.at("wrong");
  return result;
}

}  // namespace

Run read_run(const std::string& name, const std::string& json_text) try {
  const nlohmann::json file = nlohmann::json::parse(json_text);
  if (!file.is_object() || file.value("format", "") != "tutti-bench")
    fail(tuttiInvalidArgument, R"(its "format" is not "tutti-bench")");
  if (const int version = file.at("format_version"); version != kBenchFormatVersion)
    fail(tuttiInvalidArgument, "its format_version is {}, and this reads {}", version, kBenchFormatVersion);
  Run run{name, file.at("host"), "", file.at("date"), file.at("memory"), file.at("ranks")};
  if (!file.at("label").is_null()) run.label = file.at("label");
  if (run.ranks < 1 || run.ranks > TUTTI_MAX_RANKS) fail(tuttiInvalidArgument, "it has {} ranks", run.ranks);
  for (const nlohmann::json& placement : file.at("environment").at("placements"))
    run.host_of.push_back(placement.value("host", 0));
  run.host_of.resize(run.ranks);
  for (const nlohmann::json& row : file.at("results")) run.rows.push_back(measurement_of(row));
  return run;
} catch (const std::exception& problem) {
  fail(tuttiInvalidArgument, "cannot read {} as a result of `tutti bench --json`: {}", name, problem.what());
}

}  // namespace tutti::learn
