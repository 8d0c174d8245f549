#include "bench/tune/fit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "algorithms/cost.hpp"

namespace tutti::bench {
namespace {

// The six constants; then, for each collective, what all its algorithms spend alike on a call and on a byte.
constexpr std::size_t kFitted = 6;
using Weights = std::array<double, kFitted + 2 * kCollectives>;

// What each weight adds to the result's time, as a share of the measured one.
Weights shares_of(const Result& result, const Layout& layout, Fabric within) {
  const Call& call = result.cell.call;
  const auto algorithm = std::ranges::find_if(all_algorithms(), [&](const Algorithm& row) {
    return row.collective == call.kind && row.name == result.algorithm_used;
  });
  const Cost cost = cost_of(*algorithm, layout);
  Weights shares{};
  for (std::size_t k = 0; k < kFitted; ++k) {
    std::array<double, kFitted> unit{};
    unit.at(k) = 1;
    std::tie(within.hop_ns, within.message_ns, within.byte_ns) = std::tuple(unit[0], unit[1], unit[2]);
    shares.at(k) = cost.nanoseconds(call, within, {unit[3], unit[4], unit[5]});
  }
  shares.at(kFitted + 2 * static_cast<std::size_t>(call.kind)) = 1;
  shares.at(kFitted + 2 * static_cast<std::size_t>(call.kind) + 1) = static_cast<double>(result.cell.bytes());
  for (double& share : shares) share /= result.seconds() * 1e9;
  return shares;
}

double error_of(const Weights& shares, const Weights& weights) {
  return std::inner_product(shares.begin(), shares.end(), weights.begin(), -1.0);
}

}  // namespace

Fit fit_profile(std::span<const Result> results, const Layout& layout, Fabric within) {
  std::vector<Weights> rows;
  for (const Result& result : results) rows.push_back(shares_of(result, layout, within));
  // One weight at a time, which keeps each from going below zero.
  Weights weights{};
  for (std::size_t step = 0; step < 5000 * weights.size(); ++step) {
    const std::size_t k = step % weights.size();
    double slope = 0;
    double curvature = 0;
    for (const Weights& row : rows) {
      slope += row.at(k) * error_of(row, weights);
      curvature += row.at(k) * row.at(k);
    }
    if (curvature > 0) weights.at(k) = std::max(0.0, weights.at(k) - slope / curvature);
  }

  std::vector<double> errors(rows.size());
  std::ranges::transform(rows, errors.begin(),
                         [&](const Weights& row) { return std::abs(error_of(row, weights)); });
  Fit fit{.profile = {}, .median_error = percentile(errors, 50)};
  if (layout.most_on_a_host() > 1) fit.profile.within_host = {weights[0], weights[1], weights[2]};
  if (layout.hosts() > 1) fit.profile.between_hosts = {weights[3], weights[4], weights[5]};
  return fit;
}

std::string verdict_on_auto(std::span<const Result> results) {
  int calls = 0;
  int close = 0;
  for (const Result& chosen : results) {
    if (chosen.cell.algorithm != "auto") continue;
    double best = INFINITY;
    double chosens_best = chosen.seconds();
    for (const Result& forced : results) {
      if (forced.cell.call != chosen.cell.call || forced.cell.algorithm == "auto") continue;
      best = std::min(best, forced.seconds());
      // Two rows of one algorithm differ only by noise.
      if (forced.algorithm_used == chosen.algorithm_used)
        chosens_best = std::min(chosens_best, forced.seconds());
    }
    calls += std::isfinite(best) ? 1 : 0;
    close += std::isfinite(best) && chosens_best <= 1.1 * best ? 1 : 0;
  }
  if (calls == 0) return "";
  return fmt::format("The automatic choice is within 10% of the best forced algorithm in {} of {} cells",
                     close, calls);
}

}  // namespace tutti::bench
