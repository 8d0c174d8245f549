#include <unistd.h>

#include <algorithm>

#include "bench/parse.hpp"
#include "bench/report.hpp"
#include "bench/tune/fit.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

constexpr const char* kRow = "{:>9} {:>9} {:>7} {:>7} {:>9} {:>9}  {:<15} {:<9} {:>5}\n";

std::string time_text(double seconds) {
  const double value = seconds * 1e6;
  return fmt::format("{:.{}f}", value, value < 1e5 ? 2 : 0);
}

std::string gigabytes(double rate) { return fmt::format("{:.{}f}", rate, rate < 1 ? 3 : 2); }

std::string heading_of(const Cell& cell) {
  std::string text = fmt::format("{}, {}", name_of(cell.call.kind), name_of(cell.call.type));
  if (reduces(cell.call.kind)) text += fmt::format(", {}", name_of(cell.call.op));
  if (has_root(cell.call.kind)) text += fmt::format(", root {}", cell.call.root);
  return text;
}

// What was asked for, and then what ran if that says more: "ring", "auto/tree".
std::string algorithm_of(const Result& result) {
  const std::string& asked = result.cell.algorithm;
  if (asked == kAlgorithmSetting || asked == result.algorithm_used) return result.algorithm_used;
  return asked + "/" + result.algorithm_used;
}

std::string placements_text(const Report& report) {
  const Plan& plan = report.plan;
  const int hosts = std::ranges::max(report.placements, {}, &Placement::host).host + 1;
  std::string text;
  if (!plan.launcher.empty())
    text = fmt::format("# Started by {} on {} host{}.\n", plan.launcher, hosts, hosts == 1 ? "" : "s");
  int rank = 0;
  for (const Placement& placement : report.placements) {
    text += fmt::format("#   rank {}: ", rank++);
    if (hosts > 1) text += fmt::format("host {}, ", placement.host);
    text += fmt::format("pid {}", placement.pid);
    if (placement.cpu >= 0) text += fmt::format(", CPU {}", placement.cpu);
    if (placement.gpu >= 0) text += fmt::format(", GPU {}", placement.gpu);
    if (placement.host == 0 && placement.gpu >= 0 && placement.gpu < std::ssize(report.machine.gpus))
      text += fmt::format(" ({})", report.machine.gpus[placement.gpu].name);
    text += '\n';
  }
  // A launcher may show each rank only its own CPUs and GPU.
  if (!plan.launcher.empty()) return text;
  if (plan.processes() > std::ssize(report.machine.cpus))
    text += "# There are more processes than CPUs, so times include waiting for one.\n";
  if (!plan.one_process && !plan.gpus.empty() && std::ranges::count(plan.gpus, plan.gpus.front()) > 1)
    text += "# Processes share a GPU and take turns on it, so times are mostly those turns.\n";
  return text;
}

}  // namespace

std::string version() {
  int code = 0;
  check(tuttiGetVersion(&code));
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

void erase_progress() {
  if (isatty(STDERR_FILENO) != 0) std::fputs("\r\033[K", stderr);
}

Table::Table(const Report& report, std::FILE* out) : report_(report), out_(out) {
  const Plan& plan = report.plan;
  std::string text = fmt::format(
      "# Tutti {} on {}: {} rank{} in {} process{}, {} memory, {}{}\n", version(), report.machine.host,
      plan.ranks, plan.ranks == 1 ? "" : "s", plan.processes(), plan.processes() == 1 ? "" : "es",
      plan.memory(), plan.in_place ? "in place" : "out of place", plan.graph ? ", replayed from graphs" : "");
  text += placements_text(report);
  print(text + "# time is for calls back to back; p50 and p99 are for single calls after a barrier.\n");
}

void Table::print(const std::string& text) const {
  erase_progress();
  checked(std::fputs(text.c_str(), out_), "write the table");
  checked(std::fflush(out_), "write the table");
}

void Table::announce(const Cell& next) const {
  if (isatty(STDERR_FILENO) == 0) return;
  fmt::print(stderr, "\r[{}/{}] {} {} {}\033[K", report_.results.size() + 1, report_.plan.cells.size(),
             name_of(next.call.kind), size_text(next.bytes()), next.algorithm);
}

void Table::add(const Result& result) {
  if (const std::string heading = heading_of(result.cell); heading != heading_) {
    heading_ = heading;
    print(fmt::format("\n# {}\n", heading) +
          fmt::format(kRow, "#    size", "time", "algbw", "busbw", "p50", "p99", "algorithm", "transport",
                      "wrong") +
          fmt::format("{:>9} {:>9} {:>7} {:>7} {:>9} {:>9}\n", "#     (B)", "(us)", "(GB/s)", "(GB/s)",
                      "(us)", "(us)"));
  }
  print(fmt::format(kRow, size_text(result.cell.bytes()), time_text(result.seconds()),
                    gigabytes(result.algbw()), gigabytes(result.busbw()),
                    time_text(percentile(result.samples, 50)), time_text(percentile(result.samples, 99)),
                    algorithm_of(result), result.transport, result.wrong));
}

void Table::finish(std::size_t wrong_rows) const {
  print(fmt::format("\n# Rows checked on every rank: {}. Rows with wrong elements: {}.\n",
                    report_.results.size(), wrong_rows));
  if (const std::string verdict = verdict_on_auto(report_.results); !verdict.empty())
    print("# " + verdict + ".\n");
}

}  // namespace tutti::bench
