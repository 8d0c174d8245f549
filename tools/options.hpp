// Declares a subcommand's options, so that all read their values, and show them in the help, alike.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

namespace tutti::tools {

// In `names`, the first short and the first long one are shown. The others are what people also type.
class Options {
 public:
  Options(CLI::App& app, const std::string& name, const std::string& purpose, const std::string& examples);

  template <typename Text>
  CLI::Option* text(const std::string& names, const char* type, Text& target, const std::string& help) {
    return value(names, type, help, [&target](const std::string& typed) { target = typed; });
  }
  // Adds an option that takes a list, and may be given more than once.
  template <typename Text>
  CLI::Option* list(const std::string& names, Text& target, const std::string& help) {
    return text(names, "LIST", target, help)->join(',');
  }
  template <typename Text>
  CLI::Option* file(const std::string& names, Text& target, const std::string& help) {
    return text(names, "FILE", target, help)->check(refuse_option_as_file);
  }
  template <typename Number>
  CLI::Option* number(const std::string& names, Number& target, int least, int most,
                      const std::string& help) {
    return whole_number(names, least, most, help, [&target](int number) { target = number; });
  }
  CLI::Option* value(const std::string& names, const char* type, const std::string& help,
                     const std::function<void(const std::string&)>& take);
  CLI::Option* flag(const std::string& names, const std::string& help, const std::function<void()>& take);

  // The words that follow no option. One that names an algorithm, a type or an operator joins that option's
  // list, so that "all_reduce ring" and "-d half bf16" work. Declare it before those options.
  void collectives(std::string& target, const std::string& usual);

  void on_run(const std::function<void()>& run) { command_.callback(run); }
  [[nodiscard]] CLI::App& command() const { return command_; }

 private:
  static std::string refuse_option_as_file(const std::string& path);
  CLI::Option* whole_number(const std::string& names, int least, int most, const std::string& help,
                            const std::function<void(int)>& take);

  CLI::App& command_;
};

// Sets the look of the help. Call it before adding subcommands.
void use_plain_help(CLI::App& app);
// The algorithms' names for a help text: "ring, tree, ...".
std::string algorithms_help();

}  // namespace tutti::tools
