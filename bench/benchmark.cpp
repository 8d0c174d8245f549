#include "bench/benchmark.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <sstream>
#include <tuple>

#include "bench/output_file.hpp"
#include "bench/report.hpp"
#include "bench/results/plots.hpp"
#include "bench/tune/fit.hpp"
#include "bench/tune/gpu_slot.hpp"
#include "bench/tune/profile_file.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::bench {
namespace {

struct Export {
  const char* option;
  OutputFile file;
  void (*write)(const OutputFile&, const Report&);
  bool after_each_row;  // if false, the file is written after the last row
};

Run as_run(const Report& report) {
  std::istringstream json(to_json(report));
  return read_run(report.label.empty() ? report.machine.host : report.label, json);
}

void write_json(const OutputFile& file, const Report& report) { file.write(to_json(report)); }
void write_csv(const OutputFile& file, const Report& report) { file.write(to_csv(report)); }

void append_row(const OutputFile& file, const Report& report) {
  file.append(to_json_line(report, report.results.back()));
}

void write_html(const OutputFile& file, const Report& report) { file.write(plots_page({as_run(report)})); }

void write_profile(const OutputFile& file, const Report& report) {
  const Run run = as_run(report);
  const Fit fit = report.plan.gpus.empty()
                      ? fit_profile(report.results, run.layout, run.within)
                      : fit_gpu_profile(report.results, run.layout, report.gpu_slot_bytes);
  refuse_poor_fit(fit, report.max_error_percent);
  fmt::print(stderr, "{}", summary_of(fit));
  file.write(text_of(with_earlier_sections(fit.profile, file)));
}

std::vector<Export> exports_for(const Outputs& outputs) {
  std::vector<Export> exports;
  for (const auto& [option, path, write] :
       {std::tuple{"--json", outputs.json, &write_json},
        std::tuple{"--json-lines", outputs.json_lines, &append_row},
        std::tuple{"--csv", outputs.csv, &write_csv}, std::tuple{"--html", outputs.html, &write_html},
        std::tuple{"--output", outputs.profile, &write_profile}}) {
    if (!path) continue;
    const OutputFile file(option, *path);
    for (const Export& earlier : exports) {
      if (earlier.file.path() == file.path())
        fail(tuttiInvalidArgument, "{} and {} name the same file", earlier.option, option);
    }
    exports.push_back({option, file, write, write == &append_row});
  }
  return exports;
}

void write_exports(std::span<const Export> exports, const Report& report, bool after_each_row) {
  for (const Export& one : exports) {
    if (one.after_each_row == after_each_row) one.write(one.file, report);
  }
}

void prepare_gpu_fit(Report& report, Meter& meter, bool reports) {
  std::set<int> hosts;
  std::set<std::pair<int, int>> gpus;
  for (const Placement& placement : report.placements) {
    hosts.insert(placement.host);
    gpus.emplace(placement.host, placement.gpu);
  }
  if (hosts.size() > 1)
    fail(tuttiInvalidArgument, "--memory cuda fits the links within one host, and the ranks are on {} hosts",
         hosts.size());
  if (reports && gpus.size() == 1)
    fmt::print(stderr, "# All ranks use one GPU, so the profile will not describe links between GPUs.\n");
  report.gpu_slot_bytes = gpu_slot_bytes(meter);
  if (reports)
    fmt::print(stderr, "# The planner counts tiles of {} bytes, over all stripes.\n", report.gpu_slot_bytes);
}

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return trimmed(value ? value : "");
}

// What each process does, whoever started it. The first one also reports.
void take_part(const Process& process, Report report, const Outputs& outputs) {
  const bool reports = process.index == 0;
  std::optional<Table> table;
  std::vector<Export> exports;
  {
    Meter meter(report.plan, process);
    report.placements = meter.placements();
    // Checked after init, so that a bad path ends the other ranks too.
    if (reports) exports = exports_for(outputs);
    if (outputs.profile && !report.plan.gpus.empty()) prepare_gpu_fit(report, meter, reports);
    const bool stdout_taken =
        std::ranges::any_of(exports, [](const Export& one) { return one.file.is_stdout(); });
    if (reports) table.emplace(report, stdout_taken ? stderr : stdout);
    for (const Cell& cell : report.plan.cells) {
      if (table) table->announce(cell);
      Result result = meter.measure(cell);
      if (table) table->add(report.results.emplace_back(std::move(result)));
      write_exports(exports, report, true);
    }
  }
  if (!table) return;
  const std::size_t wrong_rows =
      std::ranges::count_if(report.results, [](const Result& row) { return row.wrong != 0; });
  table->finish(wrong_rows);
  write_exports(exports, report, false);
  if (wrong_rows != 0)
    throw std::runtime_error(
        fmt::format("wrong results in {} of {} rows", wrong_rows, report.results.size()));
}

}  // namespace

void run_benchmark(Request request, const Outputs& outputs) {
  request.job = launched_job(request.ranks);
  if (!request.job) exports_for(outputs);  // refuses a bad path before anything starts
  const Machine machine = survey(request.memory != "host");
  request.reproducible = switch_in(setting("TUTTI_REPRODUCIBLE")).value_or(false);
  const Plan plan = make_plan(request, machine, !setting(kAlgorithmSetting).empty());
  const Report report{machine, plan, outputs.command,          outputs.label, now_in_utc(), {},
                      {},      0,    outputs.max_error_percent};
  const auto body = [&](const Process& process) { take_part(process, report, outputs); };
  if (request.job) return take_part_in(*request.job, body);
  // One process for all ranks stays unpinned: the threads of the library and the driver need CPUs too.
  launch(plan.processes(), plan.one_process ? std::span<const int>() : machine.cpus, body);
}

}  // namespace tutti::bench
