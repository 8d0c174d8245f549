// `tutti simulate`.
#include <cstring>
#include <nlohmann/json.hpp>

#include "bench/output_file.hpp"
#include "bench/parse.hpp"
#include "tools/choice.hpp"
#include "tools/simulate/cluster_options.hpp"
#include "tools/simulate/simulator/predictor.hpp"
#include "tools/units.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {
namespace {

constexpr double kRounding = 1e-9;
constexpr int kLargestPower = 50;  // the largest power of two that is searched for crossovers

struct Prediction {
  const Algorithm* algorithm;
  double seconds;
  std::uint64_t slot;
  double library_seconds;  // in the library's own slots
};

struct Crossover {
  const Algorithm* below;  // the algorithm that is faster below the crossover
  const Algorithm* above;
  double bytes;
};

struct Forecast {
  Kind collective;
  Cluster cluster;
  std::uint64_t bytes;
  std::uint64_t library_slot;
  std::vector<std::uint64_t> slots;  // each algorithm takes its best
  bool stepwise;
  std::vector<Prediction> predictions{};
  std::vector<Crossover> crossovers{};
  std::vector<std::string> left_out{};
};

std::vector<std::uint64_t> slots_for(const SimulateRequest& request, std::uint64_t library_slot) {
  const std::string wanted = plain(request.slot);
  if (wanted == "library" || (wanted.empty() && !request.profile.empty())) return {library_slot};
  if (wanted == "none") return {kWholeBlocks};
  if (wanted.empty() || wanted == "best") {
    std::vector<std::uint64_t> slots;
    for (std::uint64_t slot = kWholeBlocks; slot >= kFinestSlot; slot /= 2) slots.push_back(slot);
    return slots;
  }
  const std::uint64_t slot = bench::parse_size("--slot", request.slot);
  if (slot < 16) fail(tuttiInvalidArgument, "--slot: {} is under the least, 16 bytes", request.slot);
  return {slot};
}

// The fastest slot size. Of sizes that differ only by rounding, it takes the largest.
std::uint64_t best_slot(const Predictor& predictor, double bytes, const std::vector<std::uint64_t>& slots) {
  std::uint64_t best = slots[0];
  for (const std::uint64_t slot : slots) {
    if (predictor.in_closed_form(bytes, slot) < predictor.in_closed_form(bytes, best) * (1 - kRounding))
      best = slot;
  }
  return best;
}

Prediction predict(const Predictor& predictor, const Forecast& forecast) {
  const auto bytes = static_cast<double>(forecast.bytes);
  const auto seconds_in = [&](std::uint64_t slot) {
    return forecast.stepwise ? predictor.step_by_step(bytes, slot) : predictor.in_closed_form(bytes, slot);
  };
  const auto tile_in = [&](std::uint64_t slot) { return predictor.pipeline(bytes, slot).length(0); };
  const std::uint64_t slot = best_slot(predictor, bytes, forecast.slots);
  const double library = seconds_in(forecast.library_slot);
  const double seconds = tile_in(slot) == tile_in(forecast.library_slot) ? library : seconds_in(slot);
  if (library < seconds * (1 - kRounding) && forecast.slots.size() > 1)
    return {&predictor.algorithm(), library, forecast.library_slot, library};
  return {&predictor.algorithm(), seconds, slot, library};
}

void add_crossovers(const Predictor& first, const Predictor& second, Forecast& forecast) {
  // 1 if the first is faster, -1 if the second is, and 0 if they differ only by rounding.
  const auto winner = [&](double bytes) {
    const auto best = [&](const Predictor& predictor) {
      return predictor.in_closed_form(bytes, best_slot(predictor, bytes, forecast.slots));
    };
    const double gap = best(second) - best(first);
    return std::abs(gap) <= kRounding * best(first) ? 0.0 : std::copysign(1.0, gap);
  };
  double last_decided = 1;
  for (int power = 1; power <= kLargestPower; ++power) {
    const double bytes = std::ldexp(1, power);
    if (winner(bytes) == 0) continue;
    double low = std::exchange(last_decided, bytes);
    const double before = winner(low);
    if (before != -winner(bytes)) continue;
    for (double high = bytes; high > low * 1.00001;) {
      const double middle = std::sqrt(low * high);
      (winner(middle) == before ? low : high) = middle;
    }
    forecast.crossovers.push_back({&(before > 0 ? first : second).algorithm(),
                                   &(before > 0 ? second : first).algorithm(), std::round(low)});
  }
}

Forecast forecast_for(const SimulateRequest& request) {
  check_root(request.root, request.ranks);
  const Cluster cluster = described_cluster(request);
  const Layout layout = cluster.layout();
  const std::uint64_t library_slot = library_slot_bytes(cluster);
  Forecast forecast{one_collective(request.collective),
                    cluster,
                    bench::parse_size("--bytes", request.bytes),
                    library_slot,
                    slots_for(request, library_slot),
                    !request.closed_form && cluster.ranks <= kMostStepwiseRanks};
  const bool all = plain(request.algorithms) == "all";
  std::vector<Predictor> predictors;
  for (const Algorithm* algorithm : algorithms_named(forecast.collective, request.algorithms, layout)) {
    try {
      predictors.emplace_back(*algorithm, cluster, layout, has_root(forecast.collective) ? request.root : 0);
    } catch (const Error& too_large) {
      if (!all) throw;
      forecast.left_out.emplace_back(too_large.what());
    }
  }
  for (const Predictor& predictor : predictors) {
    forecast.predictions.push_back(predict(predictor, forecast));
    for (const Predictor* earlier = predictors.data(); earlier != &predictor; ++earlier)
      add_crossovers(*earlier, predictor, forecast);
  }
  std::ranges::stable_sort(forecast.crossovers, {}, &Crossover::bytes);
  return forecast;
}

std::string forecast_text(const Forecast& forecast) {
  std::string text =
      fmt::format("Simulated {}: {} of {} on {} ranks\n{}\n",
                  forecast.stepwise ? "step by step" : "in closed form", name_of(forecast.collective),
                  bytes_text(forecast.bytes), forecast.cluster.ranks, description_of(forecast.cluster));
  std::size_t width = 13;
  for (const Prediction& row : forecast.predictions)
    width = std::max(width, std::strlen(row.algorithm->name));
  text += fmt::format("  {:<{}}{:>15}  {:<20}{:>18}\n", "algorithm", width, "simulated time", "messages",
                      "as Tutti cuts it");
  for (const Prediction& row : forecast.predictions) {
    text +=
        fmt::format("  {:<{}}{:>15}  {:<20}{:>18}\n", row.algorithm->name, width, seconds_text(row.seconds),
                    row.slot == kWholeBlocks ? "whole blocks" : "up to " + bytes_text(row.slot),
                    seconds_text(row.library_seconds));
  }
  if (forecast.predictions.size() > 1) {
    text += forecast.crossovers.empty() ? "\nNo crossover up to 1 PiB.\n"
                                        : "\nSimulated crossovers, in closed form:\n";
  }
  for (const Crossover& crossover : forecast.crossovers) {
    text += fmt::format("  at {}: {} is faster below, {} above\n", bytes_text(crossover.bytes),
                        crossover.below->name, crossover.above->name);
  }
  for (const std::string& reason : forecast.left_out) text += fmt::format("Left out: {}.\n", reason);
  return text;
}

std::string forecast_json(const Forecast& forecast) {
  using Json = nlohmann::ordered_json;
  Json results = Json::array();
  for (const Prediction& row : forecast.predictions) {
    results.push_back({{"algorithm", row.algorithm->name},
                       {"seconds", row.seconds},
                       {"slot_bytes", row.slot == kWholeBlocks ? Json() : Json(row.slot)},
                       {"library_seconds", row.library_seconds}});
  }
  Json crossovers = Json::array();
  for (const Crossover& each : forecast.crossovers) {
    crossovers.push_back({{"bytes", static_cast<std::uint64_t>(each.bytes)},
                          {"faster_below", each.below->name},
                          {"faster_above", each.above->name}});
  }
  const Json document = {{"format", "tutti-simulation"},
                         {"format_version", 1},
                         {"simulated", true},
                         {"method", forecast.stepwise ? "step_by_step" : "closed_form"},
                         {"collective", name_of(forecast.collective)},
                         {"ranks", forecast.cluster.ranks},
                         {"hosts", forecast.cluster.hosts()},
                         {"bytes", forecast.bytes},
                         {"results", results},
                         {"crossovers", crossovers},
                         {"left_out", forecast.left_out}};
  return document.dump(2) + '\n';
}

}  // namespace

void simulate(const SimulateRequest& request) {
  std::optional<bench::OutputFile> json;
  if (std::error_code absent; std::filesystem::equivalent(request.json, request.profile, absent))
    fail(tuttiInvalidArgument, "--json: {} is the profile; name another file", request.json);
  if (!request.json.empty()) json.emplace("--json", request.json);
  const Forecast forecast = forecast_for(request);
  fmt::print(json && json->is_stdout() ? stderr : stdout, "{}", forecast_text(forecast));
  if (json) json->write(forecast_json(forecast));
}

}  // namespace tutti::tools
