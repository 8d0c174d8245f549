#include "tests/gpu/model/timing.hpp"

#include <charconv>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::gpu_model {
namespace {

struct Constant {
  std::string_view name;
  double Timing::*field;
  double least;
  double most;
};

constexpr auto kConstants = std::to_array<Constant>({{"l2", &Timing::l2, 0, 1e5},
                                                     {"dram", &Timing::dram, 0, 1e5},
                                                     {"one_way", &Timing::one_way, 0, 100},
                                                     {"round_trip", &Timing::round_trip, 0, 100},
                                                     {"fence", &Timing::fence, 0, 100},
                                                     {"pcie", &Timing::pcie, 0, 100},
                                                     {"load_rate", &Timing::load_rate, 1, 1e5},
                                                     {"store_rate", &Timing::store_rate, 1, 1e5}});

Timing preset(std::string_view name) {
  if (name == "zero") return {.l2 = 0, .dram = 0, .one_way = 0, .round_trip = 0, .fence = 0, .pcie = 0};
  if (name == "low") return {.l2 = 220, .dram = 480, .one_way = 0.6, .round_trip = 1.2, .fence = 0.3};
  if (name == "central") return {};
  if (name == "high") return {.l2 = 400, .dram = 750, .one_way = 1.1, .round_trip = 2.3, .fence = 1.3};
  fail(tuttiInvalidArgument, "--latencies: \"{}\" is not one of zero, low, central or high", name);
}

}  // namespace

Timing timing_for(std::string_view latencies, std::string_view overrides) {
  Timing timing = preset(latencies);
  for (const std::string_view item : list_items(overrides)) {
    const std::string_view name = item.substr(0, item.find('='));
    const auto* constant = std::ranges::find(kConstants, trimmed(name), &Constant::name);
    if (constant == kConstants.end() || name == item)
      fail(tuttiInvalidArgument, "--set: \"{}\" is not like one of {}", item, describe(timing));
    const std::string_view digits = trimmed(item.substr(name.size() + 1));
    double value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    const bool in_range = value >= constant->least && value <= constant->most;
    if (error != std::errc() || end != digits.end() || !in_range)
      fail(tuttiInvalidArgument, "--set: {} takes a number from {} to {}", name, constant->least,
           constant->most);
    timing.*constant->field = value;
  }
  return timing;
}

std::string describe(const Timing& timing) {
  std::string text;
  for (const Constant& constant : kConstants)
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", constant.name, timing.*constant.field);
  return text;
}

}  // namespace tutti::gpu_model
