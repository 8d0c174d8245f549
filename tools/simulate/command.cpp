#include <memory>

#include "tools/commands.hpp"
#include "tools/options.hpp"
#include "tools/simulate/simulate.hpp"

namespace tutti::tools {
namespace {

void add_cluster(Options& options, SimulateRequest& request) {
  options.text("--latency", "TIME", request.latency, "Of the network [5us]");
  options.text("--bandwidth", "RATE", request.bandwidth,
               "Of a host's link, each way, such as 100Gbit/s [10GB/s]");
  options.text("--overhead", "TIME", request.overhead,
               "A rank's time to send or receive a message there [0]");
  options.number("--ranks-per-host", request.ranks_per_host, 1, kMostSimulatedRanks,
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

}  // namespace

void add_simulate(CLI::App& app) {
  constexpr int kMost = kMostSimulatedRanks;
  const auto request = std::make_shared<SimulateRequest>();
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
  options.on_run([request] { simulate(*request); });
}

}  // namespace tutti::tools
