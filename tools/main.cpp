// The command line of `tutti`. A subcommand is declared in commands.hpp and added in run().
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "bench/report.hpp"
#include "tools/commands.hpp"
#include "tools/options.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::tools {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

[[noreturn]] void refuse_command(const CLI::App& app, std::string_view word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  fail(tuttiInvalidArgument, "\"{}\" is no command. Use one of: {}.", word,
       fmt::format("{}", fmt::join(names, ", ")));
}

std::string help_on(const CLI::App& app, const std::string& name) {
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->check_name(name)) return command->help(app.get_name());
  }
  refuse_command(app, name);
}

[[noreturn]] void refuse_line(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<std::string> unknown = app.remaining(true);
  const bool has_extras = dynamic_cast<const CLI::ExtrasError*>(&error) && !unknown.empty();
  if (has_extras && !app.remaining().empty()) refuse_command(app, unknown.front());
  const std::string command =
      app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
  fail(tuttiInvalidArgument, "{}. See `tutti {}--help`.",
       has_extras ? fmt::format("{}does not take \"{}\"", command, unknown.front()) : error.what(), command);
}

int run(int argc, char** argv) {
  CLI::App app("Tutti: collective communication on host and GPU memory.", "tutti");
  use_plain_help(app);
  app.ignore_case()->require_subcommand(0, 1);
  app.set_version_flag("-V,-v,--version", "tutti " + bench::version());
  app.option_defaults()->take_last()->ignore_underscore();
  const std::vector<std::string> command_line(argv, argv + argc);
  add_bench(app, command_line);
  add_tune(app, command_line);
  add_doctor(app);
  add_status(app);
  add_exec(app);
  add_explain(app);
  add_simulate(app);
  add_report(app);
  app.footer("For a command's options and examples: tutti help COMMAND");
  if (const std::string first = argc > 1 ? plain(argv[1]) : ""; is_one_of(first, {"help", "version"})) {
    const std::string help = argc > 2 && first == "help" ? help_on(app, argv[2]) : app.help();
    std::cout << (first == "help" ? help : app.version() + "\n");
    return 0;
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    refuse_line(app, error);
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return kBadUsage;
}

}  // namespace
}  // namespace tutti::tools

int main(int argc, char** argv) {
  using namespace tutti::tools;
  try {
    return run(argc, argv);
  } catch (const std::exception& failure) {
    tutti::bench::erase_progress();
    std::fprintf(stderr, "tutti: %s\n", failure.what());
    const auto* known = dynamic_cast<const tutti::Error*>(&failure);
    return known && known->code() == tuttiInvalidArgument ? kBadUsage : kFailed;
  }
}
