// The command: runs each seed of a range in a process of its own.
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <map>
#include <set>

#include "tests/faults/child.hpp"
#include "tests/random/generator.hpp"
#include "tests/random/gpu.hpp"
#include "tests/random/runner.hpp"

namespace tutti::random_programs {
namespace {

struct Options {
  std::string mode;
  int first = 0;
  int last = 0;
  int jobs = 4;
  double hang_seconds = 60;
  bool brief = false;
};

// The exit codes of a seed's process.
constexpr int kPassed = 0;
constexpr int kFailed = 1;
constexpr int kPassedByTimeout = 2;

int run_seed(const Options& options, int seed) {
  Program program = generate(seed, gpu::available());
  if (options.mode == "changed") change_one_call(program);
  const Verdict verdict = run_program(program, options.hang_seconds);
  if (!verdict.failure.empty() || options.first == options.last) {
    fmt::print("seed {}: {}\n{}", seed, verdict.failure.empty() ? "passed" : verdict.failure,
               options.brief ? "" : verdict.details + describe(program) + '\n');
  }
  if (!verdict.failure.empty()) return kFailed;
  return verdict.timed_out ? kPassedByTimeout : kPassed;
}

int run_seeds(const Options& options) {
  const faults::Clock::time_point start = faults::Clock::now();
  std::map<int, faults::Child> running;
  std::set<int> failed;
  int by_timeout = 0;
  for (int next = options.first; next <= options.last || !running.empty();) {
    for (; next <= options.last && std::ssize(running) < options.jobs; ++next)
      running.try_emplace(next, [&] { return run_seed(options, next); });
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    for (auto each = running.begin(); each != running.end();) {
      const std::optional<int> end = each->second.end();
      if (end == kPassedByTimeout) ++by_timeout;
      if (end && end != kPassed && end != kPassedByTimeout) failed.insert(each->first);
      each = end ? running.erase(each) : std::next(each);
    }
  }
  fmt::print("{} {} programs in {:.1f} s: {} passed by their timeout, and {} failed\n",
             options.last - options.first + 1, options.mode,
             faults::Seconds(faults::Clock::now() - start).count(), by_timeout, failed.size());
  if (!failed.empty()) fmt::print("Failed seeds: {}\n", fmt::join(failed, " "));
  return failed.empty() ? kPassed : kFailed;
}

}  // namespace
}  // namespace tutti::random_programs

int main(int argc, char** argv) try {
  tutti::random_programs::Options options;
  CLI::App app("Runs random programs on the library, and checks them against a reference.");
  app.option_defaults()->always_capture_default();
  app.add_option("mode", options.mode, "Correct programs, or those with one call changed on one rank")
      ->required()
      ->check(CLI::IsMember({"correct", "changed"}));
  const CLI::Range seeds(0, 1'000'000'000);
  app.add_option("first", options.first, "The first seed")->required()->check(seeds);
  const CLI::Option* last =
      app.add_option("last", options.last, "The last seed. A single seed's program is always printed")
          ->check(seeds);
  app.add_option("-j,--jobs", options.jobs, "Programs that run at once")->check(CLI::Range(1, 64));
  app.add_option("--hang", options.hang_seconds, "Seconds after which a program has hung")
      ->check(CLI::PositiveNumber);
  app.add_flag("--brief", options.brief, "Print one line for a failed seed, and not its program");
  CLI11_PARSE(app, argc, argv);
  if (last->empty()) options.last = options.first;
  if (options.last < options.first)
    tutti::fail(tuttiInvalidArgument, "the last seed is {}, but must be at least {}", options.last,
                options.first);
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  return tutti::random_programs::run_seeds(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "random_programs: %s\n", error.what());
  return 2;
}
