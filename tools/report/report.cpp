// `tutti report`: runs side by side.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "bench/csv.hpp"
#include "bench/output_file.hpp"
#include "bench/results/plots.hpp"
#include "bench/results/runs.hpp"
#include "tools/report/report.hpp"
#include "tools/units.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::tools {
namespace {

// The same measurement in each run, or null where a run lacks it.
using Match = std::vector<const bench::Measurement*>;

std::vector<Match> matches_of(const std::vector<bench::Run>& runs) {
  std::vector<Match> matches;
  std::map<std::tuple<std::string, std::string, std::uint64_t>, std::size_t> places;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (const bench::Measurement& row : runs[run].rows) {
      const auto [place, fresh] = places.try_emplace({row.title, row.requested, row.bytes}, matches.size());
      if (fresh) matches.emplace_back(runs.size());
      matches[place->second][run] = &row;
    }
  }
  return matches;
}

const bench::Measurement& any_of_them(const Match& match) {
  return **std::ranges::find_if(match, std::identity());
}

// Results get passed around, and their text must not steer the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  return text;
}

char letter_of(std::size_t run) { return static_cast<char>('A' + run); }

std::string line_of(const Match& match) {
  const bench::Measurement& any = any_of_them(match);
  std::string line = fmt::format("  {:<13}{:>10}", printable(any.requested), bytes_text(any.bytes));
  for (std::size_t run = 0; run < match.size(); ++run) {
    const bench::Measurement* row = match[run];
    std::string time = "-";
    if (row) time = row->wrong > 0 ? "WRONG" : seconds_text(row->time_us / 1e6);
    line += fmt::format("{:>11}", time);
    if (run == 0) continue;
    const bench::Measurement* base = match[0];
    if (row && base && row->wrong + base->wrong == 0) {
      const bool overlap = row->fastest_us <= base->slowest_us && base->fastest_us <= row->slowest_us;
      line += fmt::format("{:>7.2f}{}", row->time_us / base->time_us, overlap ? '~' : ' ');
    } else {
      line += fmt::format("{:>7} ", "-");
    }
  }
  return line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
}

std::string verdict_on(std::size_t run, const std::vector<Match>& matches) {
  double logarithms = 0;
  int rows = 0;
  for (const Match& match : matches) {
    if (!match[0] || !match[run] || match[0]->wrong + match[run]->wrong > 0) continue;
    logarithms += std::log(match[run]->time_us / match[0]->time_us);
    ++rows;
  }
  if (rows == 0) return fmt::format("{} has no row in common with A.\n", letter_of(run));
  return fmt::format("{} takes {:.2f} times as long as A: the geometric mean of {} rows.\n", letter_of(run),
                     std::exp(logarithms / rows), rows);
}

std::string comparison_table(const std::vector<bench::Run>& runs) {
  std::string text;
  std::string heads = fmt::format("  {:<13}{:>10}", "algorithm", "size");
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const bench::Run& run = runs[index];
    text += printable(fmt::format("{}  {}: {} ranks, {} memory, on {}, {}{}", letter_of(index), run.name,
                                  run.ranks, run.memory, run.host, run.date,
                                  run.label.empty() ? "" : ", " + run.label));
    text += '\n';
    heads += fmt::format("{:>11}", letter_of(index));
    if (index > 0) heads += fmt::format("{:>5}/A ", letter_of(index));
  }
  const std::vector<Match> matches = matches_of(runs);
  std::string title;
  for (const Match& match : matches) {
    if (title != any_of_them(match).title) {
      title = any_of_them(match).title;
      text += fmt::format("\n{}\n{}\n", printable(title), heads);
    }
    text += line_of(match);
  }
  if (runs.size() > 1) text += "\n~ The two runs' batches overlap, so the difference may be noise.\n";
  for (std::size_t run = 1; run < runs.size(); ++run) text += verdict_on(run, matches);
  return text;
}

std::string comparison_csv(const std::vector<bench::Run>& runs) {
  std::string text = "file,host,label,ranks,call,requested,bytes,time_us,busbw_gbs,wrong,time_over_first\n";
  for (const Match& match : matches_of(runs)) {
    for (std::size_t index = 0; index < runs.size(); ++index) {
      const bench::Measurement* row = match[index];
      if (!row) continue;
      const bench::Run& run = runs[index];
      text += fmt::format("{},{},{},{},{},{},{},{},{},{},{}\n", bench::csv_text(run.name),
                          bench::csv_text(run.host), bench::csv_text(run.label), run.ranks,
                          bench::csv_text(row->title), bench::csv_text(row->requested), row->bytes,
                          row->time_us, row->busbw_gbs, row->wrong,
                          match[0] ? fmt::format("{:.4g}", row->time_us / match[0]->time_us) : "");
    }
  }
  return text;
}

std::optional<bench::OutputFile> output_beside(const ReportRequest& request, std::string_view option,
                                               const std::string& path) {
  if (path.empty()) return {};
  for (const std::string& input : request.files) {
    if (std::error_code absent; std::filesystem::equivalent(input, path, absent))
      fail(tuttiInvalidArgument, "{}: {} is one of the runs; name another file", option, path);
  }
  return bench::OutputFile(option, path);
}

}  // namespace

void report(const ReportRequest& request) {
  if (request.files.size() > 26) fail(tuttiInvalidArgument, "report compares at most 26 runs");
  const auto html = output_beside(request, "--html", request.html);
  const auto csv = output_beside(request, "--csv", request.csv);
  if (html && csv && html->path() == csv->path())
    fail(tuttiInvalidArgument, "--html and --csv both name {}; give each its own", request.csv);
  std::vector<bench::Run> runs(request.files.size());
  std::ranges::transform(request.files, runs.begin(),
                         [](const std::string& path) { return bench::read_run(path); });
  const bool stdout_taken = (html && html->is_stdout()) || (csv && csv->is_stdout());
  fmt::print(stdout_taken ? stderr : stdout, "{}", comparison_table(runs));
  if (html) html->write(bench::plots_page(runs));
  if (csv) csv->write(comparison_csv(runs));
}

}  // namespace tutti::tools
