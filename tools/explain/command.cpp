#include <memory>

#include "tools/commands.hpp"
#include "tools/explain/explain.hpp"
#include "tools/options.hpp"

namespace tutti::tools {

void add_explain(CLI::App& app) {
  constexpr int kMost = kMostExplainedRanks;
  const auto request = std::make_shared<ExplainRequest>();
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
  options.on_run([request] { explain(*request); });
}

}  // namespace tutti::tools
