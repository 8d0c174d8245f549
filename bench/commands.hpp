// Each adds some subcommands to `tutti`.
#pragma once

#include <CLI/CLI.hpp>

namespace tutti::bench {

void add_doctor(CLI::App& app);
void add_exec(CLI::App& app);
void add_learning(CLI::App& app);  // explain, simulate, report

}  // namespace tutti::bench
