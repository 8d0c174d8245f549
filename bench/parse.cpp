#include "bench/parse.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::bench {
namespace {

constexpr std::string_view kUnits = "KMGT";

// Another spelling of a name: nccl-tests', PyTorch's or a common short one.
struct Alias {
  std::string_view spelling;
  std::string_view name;
};

// clang-format off
constexpr auto kAliases = std::to_array<Alias>({
    {"char", "int8"}, {"byte", "uint8"}, {"int", "int32"}, {"uint", "uint32"}, {"long", "int64"},
    {"half", "float16"}, {"fp16", "float16"}, {"f16", "float16"}, {"bf16", "bfloat16"},
    {"float", "float32"}, {"fp32", "float32"}, {"f32", "float32"},
    {"double", "float64"}, {"fp64", "float64"}, {"f64", "float64"},
    {"f8e4m3", "float8e4m3"}, {"fp8e4m3", "float8e4m3"}, {"e4m3", "float8e4m3"}, {"float8e4m3fn", "float8e4m3"},
    {"f8e5m2", "float8e5m2"}, {"fp8e5m2", "float8e5m2"}, {"e5m2", "float8e5m2"},
    {"mulsum", "premul_sum"}, {"product", "prod"}, {"mean", "avg"}, {"average", "avg"}});
// clang-format on

constexpr auto kTimedOperators =
    std::span(kOperatorNames).first<static_cast<std::size_t>(Operator::bit_and)>();

// The name that a word stands for, as `plain` gives it.
std::string meaning_of(std::string_view word) {
  if (const std::optional<Kind> collective = collective_in(word)) return plain(name_of(*collective));
  std::string name = bare_name(word);
  const auto* alias = std::ranges::find(kAliases, name, &Alias::spelling);
  return alias == kAliases.end() ? name : plain(alias->name);
}

// Takes the marks out of "1,048,576" or "100_000". With a unit, as in "1,024K", a comma could be a decimal
// one.
std::string without_thousands_marks(std::string_view text) {
  text = trimmed(text);
  std::string digits;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_mark = (text.size() - at) % 4 == 0;
    if (is_mark ? at == 0 || (text[at] != ',' && text[at] != '_') : text[at] < '0' || text[at] > '9')
      return std::string(text);
    if (!is_mark) digits += text[at];
  }
  return digits;
}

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
                          std::span<const std::string_view> names) {
  std::vector<Place> chosen;
  for (const std::string_view item : items_of(option, text)) {
    const std::string wanted = meaning_of(item);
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
  const std::string typed = without_thousands_marks(text);
  const std::optional<Quantity> size = quantity_in(typed);
  double bytes = size ? size->number : 0;
  std::string unit = size ? plain(size->unit) : "";
  for (std::size_t power = 0; power < kUnits.size() && !unit.empty(); ++power) {
    if (std::toupper(static_cast<unsigned char>(unit[0])) != kUnits[power]) continue;
    bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.size() > 1 && unit[1] == 'i' ? 2 : 1);
    break;
  }
  if (!size || !is_one_of(unit, {"", "b", "byte", "bytes"}))
    fail(tuttiInvalidArgument, "{}: \"{}\" is not a size; write it like 8, 64K, 1MiB or 1G", option, text);
  if (bytes > 0x1p50) fail(tuttiInvalidArgument, "{}: {} is more than any machine's memory", option, text);
  return static_cast<std::size_t>(bytes);
}

std::string size_text(std::size_t bytes) {
  std::size_t power = 0;
  for (; power < kUnits.size() && bytes != 0 && bytes % 1024 == 0; ++power) bytes /= 1024;
  return power == 0 ? std::to_string(bytes) : std::to_string(bytes) + kUnits[power - 1];
}

int parse_whole(std::string_view option, std::string_view text, int least, int most) {
  const std::string typed = without_thousands_marks(text);
  const auto [number, unit] = quantity_in(typed).value_or(Quantity{-1, ""});
  if (!unit.empty() || number != std::floor(number) || number < least || number > most)
    fail(tuttiInvalidArgument, "{}: \"{}\" is not a whole number from {} to {}", option, text, least, most);
  return static_cast<int>(number);
}

double parse_factor(std::string_view option, std::string_view text) {
  const std::optional<Quantity> factor = quantity_in(text);
  if (!factor || !is_one_of(factor->unit, {"", "x", "X"}))
    fail(tuttiInvalidArgument, "{}: \"{}\" is not a factor; write it like 2 or 1.5", option, text);
  return factor->number;
}

double parse_seconds(std::string_view option, std::string_view text) {
  const std::optional<double> seconds = seconds_in(text);
  if (!seconds)
    fail(tuttiInvalidArgument, "{}: \"{}\" is not a time; write it like 5us, 20ms or 1.5s", option, text);
  if (*seconds > 3600) fail(tuttiInvalidArgument, "{}: {} is more than an hour", option, text);
  return *seconds;
}

std::string parse_memory(std::string_view option, std::string_view text) {
  if (is_one_of(plain(text), {"host", "cpu"})) return "host";
  if (is_one_of(plain(text), {"cuda", "gpu", "device"})) return "cuda";
  fail(tuttiInvalidArgument, "{}: \"{}\" is neither host nor cuda", option, text);
}

std::vector<Kind> parse_collectives(std::string_view text) {
  return choose<Kind>("collective", text, std::span(kKindNames).first(kCollectives));
}

std::vector<DataType> parse_types(std::string_view option, std::string_view text) {
  return choose<DataType>(option, text, kTypeNames);
}

std::vector<Operator> parse_operators(std::string_view option, std::string_view text) {
  return choose<Operator>(option, text, kTimedOperators);
}

std::vector<std::string> parse_algorithms(std::string_view option, std::string_view text) {
  std::vector<std::string_view> names = algorithm_names();
  names.insert(names.begin(), "auto");
  std::vector<std::string> chosen;
  for (const std::size_t place : choose<std::size_t>(option, text, names)) chosen.emplace_back(names[place]);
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

const char* option_that_knows(std::string_view word) {
  const std::string name = meaning_of(word);
  const auto among = [&](const auto& names) { return std::ranges::count(names, name, plain) > 0; };
  if (name == "auto" || among(algorithm_names())) return "--algo";
  if (among(kTypeNames)) return "--datatype";
  return among(kTimedOperators) ? "--op" : nullptr;
}

std::vector<std::string_view> algorithm_names() {
  std::vector<std::string_view> names;
  for (const Algorithm& algorithm : all_algorithms()) add_once<std::string_view>(names, algorithm.family);
  for (const Algorithm& algorithm : all_algorithms()) add_once<std::string_view>(names, algorithm.name);
  return names;
}

bool answers_to(const Algorithm& algorithm, std::string_view name) {
  return is_one_of(plain(name), {plain(algorithm.family), plain(algorithm.name)});
}

}  // namespace tutti::bench
