// The options of `tutti bench` and `tutti tune`. Their work is done in bench/.
#include <cstdlib>

#include "bench/benchmark.hpp"
#include "bench/parse.hpp"
#include "tools/commands.hpp"
#include "tools/options.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::tools {
namespace {

struct BenchOptions {
  bench::Request request;
  bench::Outputs outputs;
};

void add_selection(Options& options, bench::Request& request) {
  options.collectives(request.collectives, "all");
  options.number("-n,--ranks", request.ranks, 1, TUTTI_MAX_RANKS,
                 "Ranks [the launcher's; else one a GPU, or one a core up to 8, and at least 2]");
  CLI::Option* first =
      options.text("-b,--min-bytes", "SIZE", request.min_bytes, "First size, such as 8, 64K or 1G [8]");
  CLI::Option* last =
      options.text("-e,--max-bytes", "SIZE", request.max_bytes, "Last size [16M; on GPUs 128M]");
  options
      .value("--size,--bytes", "SIZE", "Only this size",
             [&](const std::string& size) {
               request.min_bytes = request.max_bytes = bench::size_text(bench::parse_size("--size", size));
             })
      ->excludes(first, last);
  options.value("-f,--step-factor", "FACTOR", "Factor between sizes [8; with -b or -e, 2]",
                [&](const std::string& factor) { request.factor = bench::parse_factor("-f", factor); });
  options.list("-d,--datatype,--dtype,--type", request.types,
               "Data types, such as half,bf16,int32, or all [float32]");
  options.list("-o,--op", request.operators, "sum, prod, max, min, avg, premul_sum, or all [sum]");
  options.list("-r,--root", request.roots, "Roots, or all [0]");
  options.list("--algo,--algorithm", request.algorithms,
               "auto, " + algorithms_help() + " [TUTTI_ALGO, else ring,tree,direct]");
  options.flag("--in-place", "Use one buffer for input and output", [&] { request.in_place = true; });
}

void add_placement(Options& options, bench::Request& request) {
  options.value("--memory", "KIND", "Where the buffers are: host or cuda [cuda if there is a GPU]",
                [&](const std::string& kind) { request.memory = bench::parse_memory("--memory", kind); });
  options.list("--gpus", request.gpus, "GPUs that the ranks take in turn, such as 0,2 [all]");
  CLI::Option* one =
      options.flag("--one-process", "One thread drives all ranks, in groups [when ranks outnumber GPUs]",
                   [&] { request.one_process = true; });
  CLI::Option* each = options.flag("--process-per-rank", "A process for each rank [otherwise]",
                                   [&] { request.one_process = false; });
  each->excludes(one);
  options
      .number("-g,--ngpus", request.ranks_in_process, 1, TUTTI_MAX_RANKS,
              "As in nccl-tests: this many ranks in one process")
      ->excludes(each);
  options.flag("--graph", "Capture the calls in a CUDA graph, and time its replay",
               [&] { request.graph = true; });
}

void add_sampling(Options& options, bench::Sampling& sampling) {
  constexpr int kMost = 10'000'000;
  options.value("--seconds", "TIME", "Time to spend on each row [0.06]",
                [&](const std::string& time) { sampling.seconds = bench::parse_seconds("--seconds", time); });
  options.number("-w,--warmup,--warmup-iters", sampling.warmup_calls, 0, kMost, "Untimed calls first [1]");
  options.number("--batches", sampling.batches, 1, kMost, "Batches of calls made back to back [5]");
  options.number("--iters,--iterations", sampling.calls_per_batch, 1, kMost,
                 "Calls in a batch [fitted to --seconds]");
  options.number("--samples", sampling.samples, 1, kMost,
                 "Single calls for p50 and p99 [fitted to --seconds]");
}

}  // namespace

void add_bench(CLI::App& app, const std::vector<std::string>& command_line) {
  static BenchOptions given;
  given.outputs.command = command_line;
  Options options(
      app, "bench", "Time and check the collectives, on ranks that it or a launcher starts",
      "Examples:\n"
      "  tutti bench all_reduce -n 4 -b 8 -e 1G --algo all\n"
      "  TUTTI_TRANSPORT=tcp tutti bench --size 1M\n"
      "  mpirun -n 16 tutti bench --html run.html    # across hosts; or srun, or torchrun --no-python");
  options.command().alias("benchmark");
  add_selection(options, given.request);
  add_placement(options, given.request);
  add_sampling(options, given.request.sampling);
  options.file("--json", given.outputs.json, "Write the results, with samples; - is stdout");
  options.file("--json-lines", given.outputs.json_lines,
               "Append each row as soon as it is measured; - is stdout");
  options.file("--csv", given.outputs.csv, "Write the results, a line each; - is stdout");
  options.file("--html", given.outputs.html, "Write a page that plots the results; - is stdout");
  options.text("--label", "TEXT", given.outputs.label, "A note to keep in those files");
  options.on_run([&] { bench::run_benchmark(given.request, given.outputs); });
}

void add_tune(CLI::App& app, const std::vector<std::string>& command_line) {
  static BenchOptions given;
  given.outputs.command = command_line;
  Options options(app, "tune", "Fit the cost model to these machines, for TUTTI_PROFILE",
                  "Example:\n  tutti tune && export TUTTI_PROFILE=$PWD/tutti-profile.json");
  options.number("-n,--ranks", given.request.ranks, 2, TUTTI_MAX_RANKS,
                 "Ranks [the launcher's; else one a core up to 8, or one a GPU]");
  options.value(
      "--memory", "KIND", "The memory whose prices to fit: host or cuda [host]",
      [&](const std::string& kind) { given.request.memory = bench::parse_memory("--memory", kind); });
  options.text("-e,--max-bytes", "SIZE", given.request.max_bytes, "Last size [2M; on GPUs 128M]");
  options.file("-o,--output", given.outputs.profile,
               "The profile, whose other sections stay; - is stdout [tutti-profile.json]");
  options.value("--max-error", "PERCENT", "Refuse a fit whose median error is above this [35]",
                [&](std::string percent) {
                  if (percent.ends_with('%')) percent.pop_back();
                  given.outputs.max_error_percent = bench::parse_whole("--max-error", percent, 0, 1000);
                });
  add_sampling(options, given.request.sampling);
  options.on_run([&] {
    // Calls with a root overlap when made back to back, which hides their latency.
    given.request.collectives = "all_gather,all_reduce,reduce_scatter,all_to_all";
    given.request.algorithms = "all";
    given.request.memory = given.request.memory.value_or("host");
    if (given.request.memory == "host") {
      given.request.max_bytes = given.request.max_bytes.value_or("2M");
    } else {
      given.request.graph = true;  // otherwise small calls would time the host's launches
      unsetenv("TUTTI_PROFILE");   // it would override the one that gpu_slot_bytes() sets
    }
    given.request.factor = 8;
    given.outputs.profile = given.outputs.profile.value_or("tutti-profile.json");
    bench::run_benchmark(given.request, given.outputs);
  });
}

}  // namespace tutti::tools
