#include <memory>

#include "bench/commands.hpp"
#include "bench/learn/requests.hpp"
#include "bench/options.hpp"

namespace tutti::bench {
namespace {

void add_explain(CLI::App& app) {
  constexpr int kMost = learn::kMostExplainedRanks;
  const auto request = std::make_shared<learn::ExplainRequest>();
  Options options(app, "explain", "Show an algorithm round by round, in real numbers",
                  "Examples:\n  tutti explain all_reduce --algo tree -n 8\n  tutti explain --html page.html");
  options.collectives(request->collective, request->collective);
  options.list("--algo,--algorithm", request->algorithms, algorithms_help() + " [ring]");
  options.number("-n,--ranks", request->ranks, 2, kMost, "Ranks, from 2 to 32 [4]");
  options.number("-r,--root", request->root, 0, kMost - 1, "The root [0]");
  options.number("--ranks-per-host", request->ranks_per_host, 1, kMost,
                 "Hosts hold consecutive ranks [all; for hierarchical, half]");
  options.text("--input", "ROWS", request->input, R"(Each rank's numbers, such as "1,2;10,20")");
  options.file("--html", request->html, "Write a page that plays it; - is stdout");
  options.file("--svg", request->svg, "Write a picture of its rounds; - is stdout");
  options.on_run([request] { learn::explain(*request); });
}

void add_cluster(Options& options, learn::SimulateRequest& request) {
  options.text("--latency", "TIME", request.latency, "Of the network [5us]");
  options.text("--bandwidth", "RATE", request.bandwidth,
               "Of a host's link, each way, such as 100Gbit/s [10GB/s]");
  options.text("--overhead", "TIME", request.overhead,
               "A rank's time to send or receive a message there [0]");
  options.number("--ranks-per-host", request.ranks_per_host, 1, learn::kMostSimulatedRanks,
                 "Hosts hold consecutive ranks [1; with a profile of a host, all]");
  options.text("--intra-latency", "TIME", request.intra_latency, "Within a host [1us]");
  options.text("--intra-bandwidth", "RATE", request.intra_bandwidth, "Within a host [100GB/s]");
  options
      .text("--slow-rank", "R:FACTOR", request.slow_ranks,
            "3:10 makes all of rank 3's links ten times slower")
      ->join(';');
  options
      .text("--slow-link", "R-R:FACTOR", request.slow_links,
            "3-4:10 does so to one link. Both may be repeated")
      ->join(';');
  options.file("--profile", request.profile, "Take the links from `tutti tune`");
}

void add_simulate(CLI::App& app) {
  constexpr int kMost = learn::kMostSimulatedRanks;
  const auto request = std::make_shared<learn::SimulateRequest>();
  Options options(
      app, "simulate", "Predict times on a cluster that you describe",
      "Example:\n  tutti simulate all_reduce -n 512 --ranks-per-host 8 --size 1G --bandwidth 400Gbit/s");
  options.collectives(request->collective, request->collective);
  options.list("--algo,--algorithm", request->algorithms, algorithms_help() + " [all]");
  options.number("-n,--ranks", request->ranks, 2, kMost, "Ranks [8]");
  options.text("-b,--bytes,--size", "SIZE", request->bytes, "A rank's larger buffer, such as 96M [1M]");
  options.number("-r,--root", request->root, 0, kMost - 1, "The root [0]");
  add_cluster(options, *request);
  options.text("--slot", "SIZE", request->slot, "The largest message: a size, library, none or best [best]");
  options.flag("--closed-form", "Do not follow each message [above 1,024 ranks]",
               [request] { request->closed_form = true; });
  options.file("--json", request->json, "Write the results; - is stdout");
  options.on_run([request] { learn::simulate(*request); });
}

void add_report(CLI::App& app) {
  const auto request = std::make_shared<learn::ReportRequest>();
  Options options(app, "report", "Compare and plot runs of `tutti bench`",
                  "Example:\n  tutti report before.json after.json --html both.html");
  options.command()
      .add_option("FILE", request->files, "Runs, from `tutti bench --json`; the first is the baseline")
      ->take_all()
      ->required();
  options.file("--html", request->html, "Write a page of plots; - is stdout");
  options.file("--csv", request->csv, "Write the comparison; - is stdout");
  options.on_run([request] { learn::report(*request); });
}

}  // namespace

void add_learning(CLI::App& app) {
  add_explain(app);
  add_simulate(app);
  add_report(app);
}

}  // namespace tutti::bench
