#include "bench/benchmark.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <sstream>
#include <tuple>

#include "bench/learn/plots.hpp"
#include "bench/output_file.hpp"
#include "bench/report.hpp"
#include "bench/tune/fit.hpp"
#include "tutti/typed.hpp"

namespace tutti::bench {
namespace {

struct Export {
  const char* option;
  OutputFile file;
  std::string (*format)(const Report&);
};

learn::Run as_run(const Report& report) {
  std::istringstream json(to_json(report));
  return learn::read_run(report.label.empty() ? report.machine.host : report.label, json);
}

std::string to_html(const Report& report) { return learn::plots_page({as_run(report)}); }

std::string to_profile(const Report& report) {
  const learn::Run run = as_run(report);
  const Fit fit = fit_profile(report.results, run.layout, run.within);
  fmt::print(stderr, "# The fitted model is within {:.0f}% of half of these times.\n",
             100 * fit.median_error);
  return text_of(fit.profile);
}

std::vector<Export> exports_for(const Outputs& outputs) {
  std::vector<Export> exports;
  for (const auto& [option, path, format] :
       {std::tuple{"--json", outputs.json, &to_json}, std::tuple{"--csv", outputs.csv, &to_csv},
        std::tuple{"--html", outputs.html, &to_html}, std::tuple{"--output", outputs.profile, &to_profile}}) {
    if (!path) continue;
    const OutputFile file(option, *path);
    for (const Export& earlier : exports) {
      if (earlier.file.path() == file.path())
        fail(tuttiInvalidArgument, "{} and {} name the same file", earlier.option, option);
    }
    exports.push_back({option, file, format});
  }
  return exports;
}

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return trimmed(value ? value : "");
}

std::string now_in_utc() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", std::gmtime(&now));
  return text.data();
}

// What each process does, whoever started it. The first one also reports.
void take_part(const Process& process, Report report, const Outputs& outputs) {
  const bool reports = process.index == 0;
  std::optional<Table> table;
  std::vector<Export> exports;
  {
    Meter meter(report.plan, process);
    report.placements = meter.placements();
    if (reports) exports = exports_for(outputs);  // after joining, so that a refusal ends the other ranks too
    const bool stdout_taken =
        std::ranges::any_of(exports, [](const Export& one) { return one.file.is_stdout(); });
    if (reports) table.emplace(report, stdout_taken ? stderr : stdout);
    for (const Cell& cell : report.plan.cells) {
      if (table) table->announce(cell);
      Result result = meter.measure(cell);
      if (table) table->add(report.results.emplace_back(std::move(result)));
    }
  }
  if (!table) return;
  const std::size_t wrong_rows =
      std::ranges::count_if(report.results, [](const Result& row) { return row.wrong != 0; });
  table->finish(wrong_rows);
  for (const Export& one : exports) one.file.write(one.format(report));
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
  const Report report{machine, plan, outputs.command, outputs.label, now_in_utc(), {}, {}};
  const auto body = [&](const Process& process) { take_part(process, report, outputs); };
  if (request.job) return take_part_in(*request.job, body);
  // One process for all ranks stays unpinned: the threads of the library and the driver need CPUs too.
  launch(plan.processes(), plan.one_process ? std::span<const int>() : machine.cpus, body);
}

}  // namespace tutti::bench
