// The command line of `tutti`. Each subcommand declares its options here and does its work elsewhere.
#include "bench/benchmark.hpp"
#include "bench/commands.hpp"
#include "bench/report.hpp"

namespace tutti::bench {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

struct BenchOptions {
  Request request;
  Outputs outputs;
};

void add_selection(CLI::App& command, Request& request) {
  command
      .add_option_function<std::vector<std::string>>(
          "collective", [&](const auto& names) { request.collectives = CLI::detail::join(names); },
          "broadcast, scatter, gather, reduce, all_gather, all_reduce, reduce_scatter, all_to_all [all]")
      ->type_name("NAME");
  command
      .add_option("-n,--ranks", request.ranks,
                  "Ranks [one a GPU, or one a core up to 8; at least 2; or the launcher's]")
      ->check(CLI::Range(1, TUTTI_MAX_RANKS));
  command.add_option("-b,--minbytes", request.min_bytes, "First size, such as 8, 64K or 1G [8]")
      ->type_name("SIZE");
  command.add_option("-e,--maxbytes", request.max_bytes, "Last size [16M; on GPUs 128M]")->type_name("SIZE");
  command.add_option("-f,--stepfactor", request.factor, "Factor between sizes [8; with -b or -e, 2]");
  command.add_option("-d,--datatype", request.types, "Data types, or all [float32]")
      ->type_name("LIST")
      ->join(',');
  command.add_option("-o,--op", request.operators, "sum, prod, max, min, avg, premul_sum, or all [sum]")
      ->type_name("LIST")
      ->join(',');
  command.add_option("-r,--root", request.roots, "Roots, or all [0]")->type_name("LIST")->join(',');
  command
      .add_option("--algo", request.algorithms,
                  "auto, ring, tree, direct, one_shot, two_shot, hierarchical, or all [TUTTI_ALGO, else "
                  "ring,tree,direct]")
      ->type_name("LIST")
      ->join(',');
  command.add_flag("--in-place", request.in_place, "Use one buffer for input and output");
}

void add_placement(CLI::App& command, Request& request) {
  command.add_option("--memory", request.memory, "Where the buffers are [cuda if there is a GPU]")
      ->transform(CLI::IsMember({"host", "cuda"}, CLI::ignore_case));
  command.add_option("--gpus", request.gpus, "GPUs that the ranks take in turn, such as 0,2 [all]")
      ->type_name("LIST")
      ->join(',');
  CLI::Option* one = command.add_flag_callback(
      "--one-process", [&] { request.one_process = true; },
      "One thread drives all ranks, in groups [when ranks outnumber GPUs]");
  command
      .add_flag_callback(
          "--process-per-rank", [&] { request.one_process = false; }, "A process for each rank [otherwise]")
      ->excludes(one);
  command.add_flag("--graph", request.graph, "Capture the calls in a CUDA graph, and time its replay");
}

void add_effort(CLI::App& command, Effort& effort) {
  const CLI::Range some(1, 10'000'000);
  command.add_option("--seconds", effort.seconds, "Time to spend on each row [0.06]")
      ->check(CLI::Range(0.0, 3600.0));
  command.add_option("-w,--warmup", effort.warmup_calls, "Untimed calls first [1]")
      ->check(CLI::Range(0, 10'000'000));
  command.add_option("--batches", effort.batches, "Batches of calls made back to back [5]")->check(some);
  command.add_option("--iters", effort.calls_per_batch, "Calls in a batch [fitted to --seconds]")
      ->check(some);
  command.add_option("--samples", effort.samples, "Single calls for p50 and p99 [fitted to --seconds]")
      ->check(some);
}

void add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App& command =
      *app.add_subcommand("bench", "Time and check the collectives, on ranks that it or a launcher starts");
  add_selection(command, options.request);
  add_placement(command, options.request);
  add_effort(command, options.request.effort);
  command.add_option("--json", options.outputs.json, "Write the results, with samples; - is stdout")
      ->type_name("FILE");
  command.add_option("--csv", options.outputs.csv, "Write the results, a line each; - is stdout")
      ->type_name("FILE");
  command.add_option("--html", options.outputs.html, "Write a page that plots the results; - is stdout")
      ->type_name("FILE");
  command.add_option("--label", options.outputs.label, "A note to keep in those files");
  command.callback([&] { run_benchmark(options.request, options.outputs); });
}

void add_tune(CLI::App& app, BenchOptions& options) {
  CLI::App& command = *app.add_subcommand("tune", "Fit the cost model to these machines, for TUTTI_PROFILE");
  command.add_option("-n,--ranks", options.request.ranks, "Ranks [the launcher's, or one a core up to 8]")
      ->check(CLI::Range(2, TUTTI_MAX_RANKS));
  command.add_option("-o,--output", options.outputs.profile, "The profile [tutti-profile.json]; - is stdout")
      ->type_name("FILE");
  add_effort(command, options.request.effort);
  command.callback([&] {
    // Calls with a root overlap when made back to back, which hides their latency.
    options.request.collectives = "all_gather,all_reduce,reduce_scatter,all_to_all";
    options.request.algorithms = "all";
    options.request.memory = "host";
    options.request.max_bytes = "2M";
    options.request.factor = 8;
    options.outputs.profile = options.outputs.profile.value_or("tutti-profile.json");
    run_benchmark(options.request, options.outputs);
  });
}

int run(int argc, char** argv) {
  CLI::App app("Tutti: collective communication on host and GPU memory.", "tutti");
  app.set_version_flag("--version", "tutti " + version());
  app.option_defaults()->take_last();
  BenchOptions bench;
  bench.outputs.command.assign(argv, argv + argc);
  add_bench(app, bench);
  add_tune(app, bench);
  add_doctor(app);
  add_exec(app);
  add_learning(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return kBadUsage;
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  using namespace tutti::bench;
  try {
    return run(argc, argv);
  } catch (const std::exception& failure) {
    erase_progress();
    std::fprintf(stderr, "tutti: %s\n", failure.what());
    const auto* known = dynamic_cast<const tutti::Error*>(&failure);
    return known && known->code() == tuttiInvalidArgument ? kBadUsage : kFailed;
  }
}
