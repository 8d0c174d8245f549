#include "bench/tune/fit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "bench/tune/prices.hpp"

namespace tutti::bench {

Fit fit_profile(std::span<const Result> results, const Layout& layout, Fabric within) {
  Counter counter(layout, within);
  std::vector<Observation> rows;
  for (const Result& result : results) {
    std::vector<double> counts = counter.counts_of(result.cell.call, result.algorithm_used);
    // Each collective also has two prices of its own: what all its algorithms spend on a call, and on a byte.
    counts.resize(kPrices + 2 * kCollectives);
    const std::size_t own = kPrices + 2 * static_cast<std::size_t>(result.cell.call.kind);
    counts.at(own) = 1;
    counts.at(own + 1) = static_cast<double>(result.cell.bytes());
    rows.push_back({counts, result.seconds() * 1e9});
  }
  const std::vector<double> prices = fit_prices(rows);

  std::vector<double> errors(rows.size());
  std::ranges::transform(rows, errors.begin(), [&](const Observation& row) {
    return std::abs(row.predicted_by(prices) / row.nanoseconds - 1);
  });
  Fit fit{.profile = {}, .median_error = percentile(errors, 50)};
  if (layout.most_on_a_host() > 1) fit.profile.within_host = {prices[0], prices[1], prices[2]};
  if (layout.hosts() > 1) fit.profile.between_hosts = {prices[3], prices[4], prices[5]};
  return fit;
}

Fit fit_gpu_profile(std::span<const Result> results, const Layout& layout, std::uint64_t slot_bytes) {
  Fit fit = fit_profile(results, layout, {.slot_bytes = slot_bytes});
  fit.profile = {.within_host = {}, .between_hosts = {}, .between_gpus = fit.profile.within_host};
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
