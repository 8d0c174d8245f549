#include "tools/commands.hpp"
#include "tools/doctor/doctor.hpp"
#include "tools/options.hpp"

namespace tutti::tools {

void add_doctor(CLI::App& app) {
  Options options(app, "doctor", "Check this host and, under a launcher, the links between the ranks",
                  "Examples:\n  tutti doctor -n 4\n  srun -N 4 -n 32 tutti doctor");
  const auto ranks = std::make_shared<std::optional<int>>();
  options.number("-n,--ranks", *ranks, 1, TUTTI_MAX_RANKS,
                 "Measure the links between this many ranks [the launcher's, or none]");
  options.on_run([ranks] { doctor::run(*ranks); });
}

}  // namespace tutti::tools
