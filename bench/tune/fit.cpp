#include "bench/tune/fit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/tune/prices.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::bench {
namespace {

// A price that makes up less than this share of every time is lost in the noise.
constexpr double kLeastShare = 0.05;

// The largest share that those prices have of any time.
double largest_share(std::span<const Observation> rows, std::size_t first, std::span<const double> prices) {
  double largest = 0;
  for (const Observation& row : rows) {
    const double time = std::inner_product(prices.begin(), prices.end(), &row.counts.at(first), 0.0);
    largest = std::max(largest, time / row.nanoseconds);
  }
  return largest;
}

// A price that the times do not show gets the typical value, or less if they would have shown that.
LinkCost link_cost_from(std::span<const Observation> rows, std::span<const double> prices, std::size_t first,
                        const LinkCost& typical) {
  LinkCost link_cost;
  std::size_t index = first;
  for (const auto& [name, cost] : kProfileCosts) {
    const double least_shown = kLeastShare / largest_share(rows, index, std::array{1.0});
    link_cost.*cost = prices[index] >= least_shown ? prices[index] : std::min(typical.*cost, least_shown);
    ++index;
  }
  return link_cost;
}

// `inner` is the section for the links within a host.
Fit fit_sections(std::span<const Result> results, const Layout& layout, LinkCost within,
                 const ProfileSection& inner) {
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
  const bool hidden_by_network =
      layout.hosts() > 1 && largest_share(rows, 0, std::span(prices).first(kProfileCosts.size())) <
                                std::max(kLeastShare, fit.median_error);
  if (layout.most_on_a_host() > 1 && !hidden_by_network)
    fit.profile.*inner.link_cost = link_cost_from(rows, prices, 0, inner.typical);
  if (layout.hosts() > 1)
    fit.profile.between_hosts =
        link_cost_from(rows, prices, kProfileCosts.size(), kBetweenHostsSection.typical);
  return fit;
}

}  // namespace

Fit fit_profile(std::span<const Result> results, const Layout& layout, LinkCost within) {
  return fit_sections(results, layout, within, kWithinHostSection);
}

Fit fit_gpu_profile(std::span<const Result> results, const Layout& layout, std::uint64_t slot_bytes) {
  Fit fit = fit_sections(results, layout, {.slot_bytes = slot_bytes}, kBetweenGpusSection);
  fit.profile.between_hosts.reset();
  return fit;
}

std::string summary_of(const Fit& fit) {
  std::string text =
      fmt::format("# The fitted model is within {:.0f}% of half of these times.\n", 100 * fit.median_error);
  for (const ProfileSection& section : kProfileSections) {
    if (const std::optional<LinkCost>& link_cost = fit.profile.*section.link_cost) {
      text += fmt::format("# {}: {:.3g} µs a hop, {:.3g} µs a message, {:.3g} GB/s\n", section.name,
                          link_cost->hop_ns / 1e3, link_cost->message_ns / 1e3, 1 / link_cost->byte_ns);
    }
  }
  return text;
}

void refuse_poor_fit(const Fit& fit, int max_error_percent) {
  if (100 * fit.median_error <= max_error_percent) return;
  fail(tuttiSystemError,
       "the fit is poor, so no profile was written: the model misses half of the times by {:.0f}% or more, "
       "and --max-error is {}%. Tune on idle machines with a core for each rank, or raise --seconds.",
       100 * fit.median_error, max_error_percent);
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
