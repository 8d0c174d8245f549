#include "tools/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>

#include "bench/parse.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::tools {
namespace {

class PlainHelp final : public CLI::Formatter {
 public:
  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    if (is_positional) return option->get_name(true, false);
    const std::vector<std::string>& letters = option->get_snames();
    return (letters.empty() ? "" : "-" + letters.front() + ", ") + option->get_name();
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    const bool takes_value = option->nonpositional() && option->get_type_size() != 0;
    return takes_value ? " " + option->get_type_name() : "";
  }
};

// Lets --inplace and --in_place stand for --in-place, given that underscores are ignored.
std::string with_joined_spellings(const std::string& names) {
  std::string all = names;
  for (const std::string_view name : list_items(names)) {
    if (name.find('-', 2) != std::string_view::npos) all += ",--" + plain(name);
  }
  return all;
}

// "all reduce" and "all to all" are one name each.
std::vector<std::string> names_in(const std::vector<std::string>& words) {
  std::vector<std::string> names;
  for (const std::string& word : words) {
    const std::string joined = names.empty() ? "" : names.back() + "_" + word;
    if (plain(joined) == "allto" || (plain(joined).starts_with("all") && collective_in(joined))) {
      names.back() = joined;
    } else {
      for (const std::string_view item : list_items(word)) names.emplace_back(item);
    }
  }
  return names;
}

}  // namespace

Options::Options(CLI::App& app, const std::string& name, const std::string& purpose,
                 const std::string& examples)
    : command_(*app.add_subcommand(name, purpose)) {
  command_.footer(examples);
}

CLI::Option* Options::value(const std::string& names, const char* type, const std::string& help,
                            const std::function<void(const std::string&)>& take) {
  return command_.add_option_function<std::string>(with_joined_spellings(names), take, help)->type_name(type);
}

CLI::Option* Options::flag(const std::string& names, const std::string& help,
                           const std::function<void()>& take) {
  return command_.add_flag_callback(with_joined_spellings(names), take, help);
}

CLI::Option* Options::whole_number(const std::string& names, int least, int most, const std::string& help,
                                   const std::function<void(int)>& take) {
  const std::string option(list_items(std::string_view(names).substr(names.find("--"))).front());
  return value(names, "N", help,
               [=](const std::string& typed) { take(bench::parse_whole(option, typed, least, most)); });
}

void Options::collectives(std::string& target, const std::string& usual) {
  const auto sort = [&target, &command = command_](const std::vector<std::string>& words) {
    std::vector<std::string> collectives;
    for (const std::string& name : names_in(words)) {
      const char* owner = bench::option_that_knows(name);
      if (CLI::Option* option = owner ? command.get_option_no_throw(owner) : nullptr) {
        option->add_result(name);
      } else {
        collectives.push_back(name);
      }
    }
    if (!collectives.empty()) target = fmt::format("{}", fmt::join(collectives, ","));
  };
  const std::string help =
      fmt::format("{} [{}]", fmt::join(std::span(kKindNames).first<kCollectives>(), ", "), usual);
  command_.add_option_function<std::vector<std::string>>("COLLECTIVE", sort, help)->take_all();
}

std::string Options::refuse_option_as_file(const std::string& path) {
  return path.starts_with("--") ? "give it a file's name, before " + path : "";
}

void use_plain_help(CLI::App& app) {
  app.formatter(std::make_shared<PlainHelp>());
  app.get_formatter()->column_width(28);
}

std::string algorithms_help() { return fmt::format("{}, or all", fmt::join(bench::algorithm_names(), ", ")); }

}  // namespace tutti::tools
