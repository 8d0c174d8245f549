#include "tests/random/runner.hpp"

#include <fstream>
#include <iterator>
#include <list>

#include "tests/random/rank.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::random_programs {
namespace {

using faults::Child;
using faults::Clock;

// A timeout that strikes too early can only hide a missing error.
constexpr int kTimeoutMs = 500;

int run_process(const Run& run, int first, int ranks_each, int output) {
  dup2(output, STDERR_FILENO);
  std::vector<std::jthread> others;
  for (int rank = first + 1; rank < first + ranks_each; ++rank)
    others.emplace_back(run_rank, std::cref(run), rank);
  run_rank(run, first);
  return 0;
}

// Gives the reason if the processes did not all end well. None outlives the call.
std::string run_processes(const Run& run, double hang_seconds, int output) {
  const int ranks_each = run.program.processes ? 1 : run.program.ranks;
  std::list<Child> processes;
  for (int rank = 0; rank < run.program.ranks; rank += ranks_each)
    processes.emplace_back([&] { return run_process(run, rank, ranks_each, output); });
  for (const Clock::time_point start = Clock::now(); !run.progress->setup_failed;) {
    processes.remove_if([](Child& process) { return process.end() == 0; });
    for (Child& process : processes) {
      if (const int end = process.end().value_or(0)) return fmt::format("a process ended with {}", end);
    }
    if (processes.empty() && !run.progress->setup_failed) return "";
    if (Clock::now() - start > faults::Seconds(hang_seconds)) return "a hang";
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return "the setup failed";
}

void add_reports(const Run& run, Verdict& verdict) {
  bool any_error = false;
  for (int rank = 0; rank < run.program.ranks; ++rank) {
    for (int thread = 0; thread < run.program.threads(); ++thread) {
      const Report& report = run.progress->reports.at(rank).at(thread);
      const std::string who = fmt::format("rank {}, thread {}", rank, thread);
      const std::string_view error = report.first_error.data();
      if (report.fault[0] != '\0' && verdict.failure.empty())
        verdict.failure = fmt::format("{}: {}", who, report.fault.data());
      if (!error.empty()) verdict.details += fmt::format("{} got an error {}\n", who, error);
      if (report.doing[0] != '\0') verdict.details += fmt::format("{} is in {}\n", who, report.doing.data());
      any_error |= !error.empty();
      verdict.timed_out |= error.find("TUTTI_TIMEOUT") != std::string_view::npos;
    }
  }
  if (verdict.failure.empty() && any_error == run.program.change.empty())
    verdict.failure = any_error ? "a correct program got an error" : "no rank got an error";
}

}  // namespace

Verdict run_program(const Program& program, double hang_seconds) {
  const Reference reference(program);
  for (int timeout_ms = program.needs_timeout ? kTimeoutMs : 0;; timeout_ms *= 4) {
    const Run run{program, reference, timeout_ms};
    const Descriptor output(checked(memfd_create("stderr", 0), "make a file"));
    Verdict verdict;
    verdict.failure = run_processes(run, hang_seconds, output.get());
    add_reports(run, verdict);
    // The timeout also applies to init, which a busy machine can make slower than that.
    if (run.progress->setup_failed && verdict.timed_out && timeout_ms > 0) continue;
    std::ifstream printed(fmt::format("/proc/self/fd/{}", output.get()));
    verdict.details.append(std::istreambuf_iterator<char>(printed), {});
    return verdict;
  }
}

}  // namespace tutti::random_programs
