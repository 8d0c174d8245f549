#include "tools/units.hpp"

#include <array>
#include <cmath>
#include <span>

#include "bench/parse.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::tools {
namespace {

std::string scaled(double value, double step, std::span<const std::string_view> units) {
  std::size_t unit = 0;
  for (; value >= step && unit + 1 < units.size(); ++unit) value /= step;
  return fmt::format("{:.4g} {}", value, units[unit]);
}

}  // namespace

double parse_delay(std::string_view option, std::string_view text) {
  if (const auto time = quantity_in(text); time && time->unit.empty() && time->number != 0)
    fail(tuttiInvalidArgument, "{}: \"{}\" needs a unit; write it like 150ns, 5us or 2ms", option, text);
  return bench::parse_seconds(option, text);
}

double parse_bandwidth(std::string_view option, std::string_view text) {
  auto [number, typed_unit] = quantity_in(text).value_or(Quantity{NAN, ""});
  std::string unit = plain(typed_unit);
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const bool binary = power > 0 && unit.size() > 1 && unit[1] == 'i';
  const bool capital = typed_unit.find_first_of("KMGT") != std::string::npos;
  if (power > 0) unit.erase(0, binary ? 2 : 1);
  number *= std::pow(binary ? 1024 : 1000, power);
  const bool per_second = unit.ends_with("/s") || unit.ends_with("ps");
  if (per_second) unit.resize(unit.size() - 2);
  // "Gb" is bits, but one who types "gb/s" is not minding case.
  const bool small_b = unit == "b" && typed_unit.find('B') == std::string::npos;
  const bool bits =
      is_one_of(unit, {"bit", "bits", "be"}) || (small_b && (capital || typed_unit.ends_with("ps")));
  const bool bytes = is_one_of(unit, {"b", "byte", "bytes"});  // a bare "100G" could be either
  if (std::isnan(number) || !(bits || bytes))
    fail(tuttiInvalidArgument, "{}: \"{}\" is not a bandwidth; write it like 10GB/s or 100Gbit/s", option,
         text);
  if (bits) number /= 8;
  if (number < 1 || number > 1e18)
    fail(tuttiInvalidArgument, "{}: {} is not between 1 and 10^18 bytes a second", option, text);
  return number;
}

std::string seconds_text(double seconds) {
  return scaled(seconds * 1e9, 1000, std::to_array<std::string_view>({"ns", "us", "ms", "s"}));
}

std::string bytes_text(double bytes) {
  return scaled(bytes, 1024, std::to_array<std::string_view>({"B", "KiB", "MiB", "GiB", "TiB", "PiB"}));
}

std::string bandwidth_text(double bytes_a_second) {
  return scaled(bytes_a_second, 1000,
                std::to_array<std::string_view>({"B/s", "kB/s", "MB/s", "GB/s", "TB/s"}));
}

}  // namespace tutti::tools
