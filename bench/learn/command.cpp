#include <memory>

#include "bench/commands.hpp"
#include "bench/learn/requests.hpp"

namespace tutti::bench {
namespace {

void add_report(CLI::App& app) {
  const auto request = std::make_shared<learn::ReportRequest>();
  CLI::App& command = *app.add_subcommand("report", "Compare and plot runs of `tutti bench`");
  command.add_option("runs", request->files, "Files from `tutti bench --json`; the first is the baseline")
      ->type_name("FILE")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->required();
  command.add_option("--html", request->html, "Write a page of plots; - is stdout")->type_name("FILE");
  command.add_option("--csv", request->csv, "Write the comparison; - is stdout")->type_name("FILE");
  command.callback([request] { learn::report(*request); });
}

}  // namespace

void add_learning(CLI::App& app) { add_report(app); }

}  // namespace tutti::bench
