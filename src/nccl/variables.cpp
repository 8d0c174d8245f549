#include "src/nccl/variables.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <utility>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::nccl {
namespace {

// Numbers are read as in C, so that 0x6a is one.
std::optional<int> number_in(std::string_view text) {
  const std::string digits(text);
  char* rest = nullptr;
  const long long number = std::strtoll(digits.c_str(), &rest, 0);
  return *rest == '\0' && std::in_range<int>(number) ? std::optional<int>(number) : std::nullopt;
}

}  // namespace

Variables Variables::of_process() {
  Variables variables;
  for (char** entry = environ; entry && *entry; ++entry) {
    const std::string_view assignment = *entry;
    if (assignment.starts_with("NCCL_") || assignment.starts_with("TUTTI_")) variables.add(assignment);
  }
  std::string own_file(variables.text("NCCL_CONF_FILE"));
  if (const char* home = std::getenv("HOME"); home && own_file.empty())
    own_file = std::string(home) + "/.nccl.conf";
  for (const char* path : {own_file.c_str(), "/etc/nccl.conf"}) {
    std::ifstream file(path);
    variables.read(file);
  }
  return variables;
}

void Variables::read(std::istream& file) {
  for (std::string line; std::getline(file, line);) {
    std::string_view assignment = line;
    for (const std::string_view lead : {"\xEF\xBB\xBF", "export "}) {
      assignment = trimmed(assignment);
      if (assignment.starts_with(lead)) assignment.remove_prefix(lead.size());
    }
    assignment = trimmed(assignment.substr(0, std::min(assignment.find(" #"), assignment.find("\t#"))));
    if (assignment.starts_with("NCCL_")) add(assignment);
  }
}

void Variables::add(std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) return;
  values_.emplace(trimmed(assignment.substr(0, equals)), trimmed(assignment.substr(equals + 1)));
}

std::string_view Variables::text(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::string_view() : found->second;
}

std::optional<int> Variables::number(std::string_view name) const {
  const std::string_view value = text(name);
  if (value.empty()) return std::nullopt;
  if (const std::optional<int> number = number_in(value)) return number;
  fail(tuttiInvalidArgument, "{} is \"{}\", but must be a whole number.", name, value);
}

std::optional<bool> Variables::is_on(std::string_view name) const {
  const std::string_view value = text(name);
  if (value.empty()) return std::nullopt;
  if (const std::optional<int> number = number_in(value)) return *number != 0;
  if (const std::optional<bool> on = switch_in(value)) return on;
  fail(tuttiInvalidArgument, "{} is \"{}\", but must be 0 or 1.", name, value);
}

}  // namespace tutti::nccl
