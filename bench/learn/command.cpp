#include <memory>

#include "bench/commands.hpp"
#include "bench/learn/requests.hpp"

namespace tutti::bench {
namespace {

constexpr const char* kCollectiveHelp =
    "broadcast, scatter, gather, reduce, all_gather, all_reduce, reduce_scatter, all_to_all [all_reduce]";

void add_explain(CLI::App& app) {
  const auto request = std::make_shared<learn::ExplainRequest>();
  CLI::App& command = *app.add_subcommand("explain", "Show an algorithm round by round, in real numbers");
  command.add_option("collective", request->collective, kCollectiveHelp)->type_name("NAME");
  command.add_option("--algo", request->algorithms, "ring, tree, direct, hierarchical, or all [ring]")
      ->type_name("LIST")
      ->join(',');
  command.add_option("-n,--ranks", request->ranks, "Ranks [4]")
      ->check(CLI::Range(2, learn::kMostExplainedRanks));
  command.add_option("-r,--root", request->root, "The root [0]");
  command.add_option("--ranks-per-host", request->ranks_per_host, "[all; for hierarchical, half]")
      ->check(CLI::Range(1, learn::kMostExplainedRanks));
  command.add_option("--input", request->input, R"(Each rank's numbers, such as "1,2;10,20")")
      ->type_name("ROWS");
  command.add_option("--html", request->html, "Write a page that plays it; - is stdout")->type_name("FILE");
  command.add_option("--svg", request->svg, "Write a picture of its rounds; - is stdout")->type_name("FILE");
  command.callback([request] { learn::explain(*request); });
}

void add_cluster(CLI::App& command, learn::SimulateRequest& request) {
  command.add_option("--latency", request.latency, "Of the network [5us]")->type_name("TIME");
  command.add_option("--bandwidth", request.bandwidth, "Of a host's link, each way [10GB/s]")
      ->type_name("RATE");
  command.add_option("--overhead", request.overhead, "A rank's time to send or receive a message there [0]")
      ->type_name("TIME");
  command.add_option("--ranks-per-host", request.ranks_per_host, "[1; with a profile of a host, all]")
      ->check(CLI::Range(1, learn::kMostSimulatedRanks));
  command.add_option("--intra-latency", request.intra_latency, "Within a host [1us]")->type_name("TIME");
  command.add_option("--intra-bandwidth", request.intra_bandwidth, "Within a host [100GB/s]")
      ->type_name("RATE");
  command.add_option("--slow-rank", request.slow_ranks, "3:10 makes all of rank 3's links ten times slower")
      ->type_name("RANK:FACTOR")
      ->allow_extra_args(false)
      ->take_all();
  command.add_option("--slow-link", request.slow_links, "3-4:10 does so to one link")
      ->type_name("RANK-RANK:FACTOR")
      ->allow_extra_args(false)
      ->take_all();
  command.add_option("--profile", request.profile, "Take the links from `tutti tune`")->type_name("FILE");
}

void add_simulate(CLI::App& app) {
  const auto request = std::make_shared<learn::SimulateRequest>();
  CLI::App& command = *app.add_subcommand("simulate", "Predict times on a cluster that you describe");
  command.add_option("collective", request->collective, kCollectiveHelp)->type_name("NAME");
  command.add_option("--algo", request->algorithms, "ring, tree, direct, hierarchical, or all [all]")
      ->type_name("LIST")
      ->join(',');
  command.add_option("-n,--ranks", request->ranks, "Ranks [8]")
      ->check(CLI::Range(2, learn::kMostSimulatedRanks));
  command.add_option("-b,--bytes", request->bytes, "A rank's larger buffer, such as 96M [1M]")
      ->type_name("SIZE");
  command.add_option("-r,--root", request->root, "The root [0]");
  add_cluster(command, *request);
  command.add_option("--slot", request->slot, "The largest message: a size, library, none or best [best]")
      ->type_name("SIZE");
  command.add_flag("--closed-form", request->closed_form, "Do not follow each message [above 1,024 ranks]");
  command.add_option("--json", request->json, "Write the results; - is stdout")->type_name("FILE");
  command.callback([request] { learn::simulate(*request); });
}

void add_report(CLI::App& app) {
  const auto request = std::make_shared<learn::ReportRequest>();
  CLI::App& command = *app.add_subcommand("report", "Compare and plot runs of `tutti bench`");
  command.add_option("runs", request->files, "Files from `tutti bench --json`; the first is the baseline")
      ->type_name("FILE")
      ->take_all()
      ->required();
  command.add_option("--html", request->html, "Write a page of plots; - is stdout")->type_name("FILE");
  command.add_option("--csv", request->csv, "Write the comparison; - is stdout")->type_name("FILE");
  command.callback([request] { learn::report(*request); });
}

}  // namespace

void add_learning(CLI::App& app) {
  add_explain(app);
  add_simulate(app);
  add_report(app);
}

}  // namespace tutti::bench
