#include "bench/commands.hpp"
#include "bench/doctor/doctor.hpp"

namespace tutti::bench {

void add_doctor(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Check this host and, under a launcher, the links between the ranks");
  const auto ranks = std::make_shared<std::optional<int>>();
  command
      .add_option("-n,--ranks", *ranks, "Measure the links between this many ranks [the launcher's, or none]")
      ->check(CLI::Range(1, TUTTI_MAX_RANKS));
  command.callback([ranks] { doctor::run(*ranks); });
}

}  // namespace tutti::bench
