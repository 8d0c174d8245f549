// The JSON and CSV formats, which docs/benchmark.md describes.
#include <array>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <nlohmann/json.hpp>

#include "bench/csv.hpp"
#include "bench/report.hpp"
#include "bench/results/runs.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

using Json = nlohmann::ordered_json;

double microseconds(double seconds) { return std::round(seconds * 1e12) / 1e6; }

Json microseconds(std::span<const double> times) {
  Json list = Json::array();
  for (const double seconds : times) list.push_back(microseconds(seconds));
  return list;
}

Json value_if(bool applies, const Json& value) { return applies ? value : Json(); }

// The fields that JSON and CSV both have for a result.
Json row_of(const Result& result) {
  const Call& call = result.cell.call;
  return {{"collective", name_of(call.kind)},
          {"type", name_of(call.type)},
          {"op", value_if(reduces(call.kind), name_of(call.op))},
          {"root", value_if(has_root(call.kind), call.root)},
          {"bytes", result.cell.bytes()},
          {"count", call.count},
          {"requested", result.cell.algorithm},
          {"algorithm", result.algorithm_used},
          {"transport", result.transport},
          {"time_us", microseconds(result.seconds())},
          {"algbw_gbs", result.algbw()},
          {"busbw_gbs", result.busbw()},
          {"min_us", microseconds(percentile(result.samples, 0))},
          {"p50_us", microseconds(percentile(result.samples, 50))},
          {"p90_us", microseconds(percentile(result.samples, 90))},
          {"p99_us", microseconds(percentile(result.samples, 99))},
          {"max_us", microseconds(percentile(result.samples, 100))},
          {"calls_per_batch", result.calls_per_batch},
          {"sample_count", result.samples.size()},
          {"wrong", result.wrong}};
}

// The fields that JSON and CSV both have for the run.
Json run_of(const Report& report) {
  const Plan& plan = report.plan;
  return {{"format_version", kResultsVersion},
          {"tutti_version", version()},
          {"date", report.date},
          {"host", report.machine.host},
          {"label", report.label},
          {"ranks", plan.ranks},
          {"processes", plan.processes()},
          {"memory", plan.memory()},
          {"in_place", plan.in_place},
          {"graph", plan.graph}};
}

Json environment_of(const Report& report) {
  const Machine& machine = report.machine;
  Json settings = Json::object();
  // Only variables that bear on speed are recorded: results get passed around, and others may be private.
  for (const char* name :
       {kAlgorithmSetting, "TUTTI_TRANSPORT", "TUTTI_REPRODUCIBLE", "TUTTI_PROFILE", "TUTTI_SOCKETS",
        "TUTTI_GPU_TUNING", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_MAX_CONNECTIONS"}) {
    if (const char* value = std::getenv(name)) settings[name] = value;
  }
  Json gpus = Json::array();
  for (const Gpu& gpu : machine.gpus) gpus.push_back({{"name", gpu.name}, {"bytes", gpu.bytes}});
  Json placements = Json::array();
  cpu_set_t used{};  // a launcher may have bound each rank to CPUs of its own
  for (const Placement& placement : report.placements) {
    if (placement.host == 0) CPU_OR(&used, &used, &placement.allowed);
    placements.push_back({{"host", placement.host},
                          {"pid", placement.pid},
                          {"cpu", value_if(placement.cpu >= 0, placement.cpu)},
                          {"gpu", value_if(placement.gpu >= 0, placement.gpu)}});
  }
  return {{"command", report.command}, {"system", machine.system},    {"processor", machine.processor},
          {"cores", machine.cores},    {"cpus", machine.cpus.size()}, {"gpus", gpus},
          {"settings", settings},      {"placements", placements},    {"cpus_of_ranks", CPU_COUNT(&used)}};
}

std::string csv_field(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  return csv_text(value.get_ref<const std::string&>());
}

}  // namespace

std::string now_in_utc() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", std::gmtime(&now));
  return text.data();
}

std::string to_json(const Report& report) {
  Json document = {{"format", kResultsFormat}};
  document.update(run_of(report));
  document["environment"] = environment_of(report);
  Json& rows = document["results"] = Json::array();
  for (const Result& result : report.results) {
    Json row = row_of(result);
    row["batch_means_us"] = microseconds(result.batch_means);
    row["samples_us"] = microseconds(result.samples);
    rows.push_back(std::move(row));
  }
  return document.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string to_json_line(const Report& report, const Result& result) {
  Json row = run_of(report);
  row.update(row_of(result));
  return row.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string to_csv(const Report& report) {
  std::string header;
  std::string lines;
  for (const Result& result : report.results) {
    Json row = run_of(report);
    row.update(row_of(result));
    header.clear();
    for (const auto& field : row.items()) {
      header += field.key() + ',';
      lines += csv_field(field.value()) + ',';
    }
    header.back() = lines.back() = '\n';
  }
  return header + lines;
}

}  // namespace tutti::bench
