#include "bench/parse.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "algorithms/catalogue.hpp"
#include "tutti/error.hpp"
#include "tutti/names.hpp"

namespace tutti::bench {
namespace {

constexpr std::string_view kUnits = "KMGT";

// Another spelling of a name: nccl-tests', PyTorch's or a common short one.
struct Alias {
  std::string_view spelling;
  std::string_view name;
};

template <typename Item>
void add_once(std::vector<Item>& items, const Item& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

std::vector<std::string_view> items_of(std::string_view option, std::string_view text) {
  std::vector<std::string_view> items = list_items(text);
  if (items.empty()) fail(tuttiInvalidArgument, "{}: the list is empty", option);
  return items;
}

// The places in `names` of a list's items.
template <typename Place>
std::vector<Place> choose(std::string_view option, std::string_view text,
                          std::span<const std::string_view> names, std::initializer_list<Alias> aliases) {
  std::vector<Place> chosen;
  for (const std::string_view item : items_of(option, text)) {
    std::string wanted = plain(item);
    for (const Alias& alias : aliases) {
      if (alias.spelling == wanted) wanted = plain(alias.name);
    }
    bool known = false;
    for (std::size_t place = 0; place < names.size(); ++place) {
      if (wanted != "all" && wanted != plain(names[place])) continue;
      add_once(chosen, static_cast<Place>(place));
      known = true;
    }
    if (!known)
      fail(tuttiInvalidArgument, "{}: \"{}\" is not one of {} or all", option, item, fmt::join(names, ", "));
  }
  return chosen;
}

}  // namespace

std::size_t parse_size(std::string_view option, std::string_view text) {
  const std::string typed(text);
  char* end = nullptr;
  double bytes = std::strtod(typed.c_str(), &end);
  std::string unit = plain(end);
  for (std::size_t power = 0; power < kUnits.size() && !unit.empty(); ++power) {
    if (std::toupper(static_cast<unsigned char>(unit[0])) != kUnits[power]) continue;
    bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.size() > 1 && unit[1] == 'i' ? 2 : 1);
    break;
  }
  if (end == typed.c_str() || std::isnan(bytes) || bytes < 0 || !(unit.empty() || unit == "b"))
    fail(tuttiInvalidArgument, "{}: \"{}\" is not a size; write it like 8, 64K, 1MiB or 1G", option, text);
  if (bytes > 0x1p50) fail(tuttiInvalidArgument, "{}: {} is more than any machine's memory", option, text);
  return static_cast<std::size_t>(bytes);
}

std::string size_text(std::size_t bytes) {
  std::size_t power = 0;
  for (; power < kUnits.size() && bytes != 0 && bytes % 1024 == 0; ++power) bytes /= 1024;
  return power == 0 ? std::to_string(bytes) : std::to_string(bytes) + kUnits[power - 1];
}

std::vector<Kind> parse_collectives(std::string_view text) {
  return choose<Kind>("collective", text, std::span(kKindNames).first(kCollectives),
                      {{"bcast", "broadcast"}});
}

std::vector<DataType> parse_types(std::string_view option, std::string_view text) {
  // clang-format off
  return choose<DataType>(option, text, kTypeNames, {
      {"char", "int8"}, {"byte", "uint8"}, {"int", "int32"}, {"uint", "uint32"}, {"long", "int64"},
      {"half", "float16"}, {"fp16", "float16"}, {"f16", "float16"}, {"bf16", "bfloat16"},
      {"float", "float32"}, {"fp32", "float32"}, {"f32", "float32"},
      {"double", "float64"}, {"fp64", "float64"}, {"f64", "float64"},
      {"f8e4m3", "float8e4m3"}, {"fp8e4m3", "float8e4m3"}, {"e4m3", "float8e4m3"}, {"float8e4m3fn", "float8e4m3"},
      {"f8e5m2", "float8e5m2"}, {"fp8e5m2", "float8e5m2"}, {"e5m2", "float8e5m2"}});
  // clang-format on
}

std::vector<Operator> parse_operators(std::string_view option, std::string_view text) {
  return choose<Operator>(
      option, text, std::span(kOperatorNames).first(static_cast<std::size_t>(Operator::bit_and)),
      {{"mulsum", "premul_sum"}, {"product", "prod"}, {"mean", "avg"}, {"average", "avg"}});
}

std::vector<std::string> parse_algorithms(std::string_view option, std::string_view text) {
  std::vector<std::string_view> names = {"auto"};
  for (const Algorithm& algorithm : all_algorithms()) add_once<std::string_view>(names, algorithm.family);
  for (const Algorithm& algorithm : all_algorithms()) add_once<std::string_view>(names, algorithm.name);
  std::vector<std::string> chosen;
  for (const std::size_t place : choose<std::size_t>(option, text, names, {}))
    chosen.emplace_back(names[place]);
  return chosen;
}

std::vector<int> parse_numbers(std::string_view option, std::string_view text, std::string_view noun,
                               int limit) {
  std::vector<int> numbers;
  for (const std::string_view item : items_of(option, text)) {
    const std::string digits = plain(item);
    if (digits == "all") {
      for (int number = 0; number < limit; ++number) add_once(numbers, number);
      continue;
    }
    int number = -1;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, number).ptr != end || number < 0 || number >= limit ||
        item.find_first_of("-_") != std::string_view::npos)
      fail(tuttiInvalidArgument, "{}: there is no {} \"{}\"; they are numbered 0 to {}", option, noun, item,
           limit - 1);
    add_once(numbers, number);
  }
  return numbers;
}

}  // namespace tutti::bench
