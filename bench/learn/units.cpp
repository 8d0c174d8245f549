#include "bench/learn/units.hpp"

#include <array>
#include <cmath>
#include <map>
#include <span>

#include "transport/shm/links.hpp"
#include "tutti/error.hpp"
#include "tutti/names.hpp"

namespace tutti::learn {
namespace {

struct Quantity {
  double number;  // NaN unless the text starts with a finite one that is not negative
  std::string typed_unit;
};

Quantity quantity_in(std::string_view text) {
  const std::string typed(trimmed(text));
  char* end = nullptr;
  const double number = std::strtod(typed.c_str(), &end);
  return {end != typed.c_str() && std::isfinite(number) && number >= 0 ? number : NAN, end};
}

std::string scaled(double value, double step, std::span<const std::string_view> units) {
  std::size_t unit = 0;
  for (; value >= step && unit + 1 < units.size(); ++unit) value /= step;
  return fmt::format("{:.4g} {}", value, units[unit]);
}

}  // namespace

double parse_seconds(std::string_view option, std::string_view text) {
  const std::map<std::string, double> units = {{"ns", 1e-9}, {"nsec", 1e-9}, {"us", 1e-6}, {"usec", 1e-6},
                                               {"µs", 1e-6}, {"μs", 1e-6},   {"ms", 1e-3}, {"msec", 1e-3},
                                               {"s", 1},     {"sec", 1}};
  const auto [number, typed_unit] = quantity_in(text);
  if (number == 0 && typed_unit.empty()) return 0;
  const auto unit = units.find(plain(typed_unit));
  if (std::isnan(number) || unit == units.end())
    fail(tuttiInvalidArgument, "{}: \"{}\" is not a time; write it like 150ns, 5us or 2ms", option, text);
  if (number * unit->second > 3600) fail(tuttiInvalidArgument, "{}: {} is more than an hour", option, text);
  return number * unit->second;
}

double parse_bandwidth(std::string_view option, std::string_view text) {
  auto [number, typed_unit] = quantity_in(text);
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
  const bool bits = unit == "bit" || unit == "bits" || (small_b && (capital || typed_unit.ends_with("ps")));
  const bool bytes = unit == "b" || unit == "byte" || unit == "bytes" || (unit.empty() && power > 0);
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

std::uint64_t library_slot_bytes(int ranks_on_a_host) { return shm::slot_bytes(ranks_on_a_host); }

}  // namespace tutti::learn
