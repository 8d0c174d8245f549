// Each function adds one subcommand to `tutti`. main.cpp calls them in the order of the help.
#pragma once

#include <CLI/CLI.hpp>

namespace tutti::tools {

// These two record `command_line` with their results.
void add_bench(CLI::App& app, const std::vector<std::string>& command_line);
void add_tune(CLI::App& app, const std::vector<std::string>& command_line);
void add_doctor(CLI::App& app);
void add_status(CLI::App& app);
void add_exec(CLI::App& app);
void add_explain(CLI::App& app);
void add_simulate(CLI::App& app);
void add_report(CLI::App& app);

}  // namespace tutti::tools
