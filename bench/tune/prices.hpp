// The cost model is linear in its prices, so they can be fitted to measured times.
#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "algorithms/cost.hpp"

namespace tutti::bench {

// The prices are those of a hop, a message and a byte within a host, and then between hosts.
inline constexpr std::size_t kPrices = 6;

class Counter {
 public:
  // The prices of `within` play no part.
  Counter(Layout layout, LinkCost within) : layout_(std::move(layout)), within_(within) {}

  // How often the call pays each price. All 0 for an algorithm that this version lacks.
  std::vector<double> counts_of(const Call& call, std::string_view algorithm);

 private:
  Layout layout_;
  LinkCost within_;
  std::map<const Algorithm*, Cost> costs_;
};

struct Observation {
  std::vector<double> counts;
  double nanoseconds = 0;

  [[nodiscard]] double predicted_by(std::span<const double> prices) const;
};

// The prices, none negative, with the least squared relative error. There is at least one observation.
std::vector<double> fit_prices(std::span<const Observation> observations);

}  // namespace tutti::bench
