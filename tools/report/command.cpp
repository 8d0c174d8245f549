#include <memory>

#include "tools/commands.hpp"
#include "tools/options.hpp"
#include "tools/report/report.hpp"

namespace tutti::tools {

void add_report(CLI::App& app) {
  const auto request = std::make_shared<ReportRequest>();
  Options options(app, "report", "Compare and plot runs of `tutti bench`",
                  "Example:\n  tutti report before.json after.json --html both.html");
  options.command()
      .add_option("FILE", request->files, "Runs, from `tutti bench --json`; the first is the baseline")
      ->take_all()
      ->required();
  options.file("--html", request->html, "Write a page of plots; - is stdout");
  options.file("--csv", request->csv, "Write the comparison; - is stdout");
  options.on_run([request] { report(*request); });
}

}  // namespace tutti::tools
