#include "bench/tune/prices.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

namespace tutti::bench {
namespace {

double dot(std::span<const double> left, std::span<const double> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

}  // namespace

std::vector<double> Counter::counts_of(const Call& call, std::string_view algorithm) {
  std::vector<double> counts(kPrices);
  for (const Algorithm& row : all_algorithms()) {
    if (row.collective != call.kind || row.name != algorithm) continue;
    if (!costs_.contains(&row)) costs_[&row] = cost_of(row, layout_);
    for (std::size_t k = 0; k < kPrices; ++k) {
      std::array<double, kPrices> unit{};
      unit[k] = 1;
      std::tie(within_.hop_ns, within_.message_ns, within_.byte_ns) = std::tuple(unit[0], unit[1], unit[2]);
      counts[k] = costs_[&row].nanoseconds(call, within_, {unit[3], unit[4], unit[5]});
    }
  }
  return counts;
}

double Observation::predicted_by(std::span<const double> prices) const { return dot(counts, prices); }

std::vector<double> fit_prices(std::span<const Observation> observations) {
  std::vector<double> prices(observations.front().counts.size());
  std::vector<double> target = prices;
  std::vector<std::vector<double>> gram(prices.size(), prices);
  for (const auto& [counts, nanoseconds] : observations) {
    for (std::size_t j = 0; j < prices.size(); ++j) {
      const double share = counts[j] / nanoseconds;
      target[j] += share;
      for (std::size_t k = 0; k < prices.size(); ++k) gram[j][k] += share * counts[k] / nanoseconds;
    }
  }
  // Coordinate descent fits one price at a time, which keeps each from going below zero.
  for (std::size_t turn = 0; turn < 5000 * prices.size(); ++turn) {
    const std::size_t j = turn % prices.size();
    if (gram[j][j] > 0)
      prices[j] = std::max(0.0, prices[j] + (target[j] - dot(gram[j], prices)) / gram[j][j]);
  }
  return prices;
}

}  // namespace tutti::bench
