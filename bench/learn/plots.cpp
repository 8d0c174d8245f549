#include "bench/learn/plots.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "algorithms/cost.hpp"
#include "bench/learn/page.hpp"
#include "bench/learn/units.hpp"
#include "plots_html.hpp"

namespace tutti::learn {
namespace {

// Of a hop, a message and a byte within a host, and then between hosts; or how many of each a call takes.
using Prices = std::array<double, 6>;

double dot(const Prices& left, const Prices& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

// The planner's cost model, which is linear in its prices.
class Counter {
 public:
  explicit Counter(const Run& run) : layout_(run.host_of) {}

  // All 0 for an algorithm that this version lacks.
  Prices counts_of(const Measurement& row) {
    for (const Algorithm& algorithm : all_algorithms()) {
      if (algorithm.collective != row.call.kind || algorithm.name != row.algorithm) continue;
      if (!costs_.contains(&algorithm)) costs_[&algorithm] = cost_of(algorithm, layout_);
      Prices counts{};
      for (std::size_t k = 0; k < counts.size(); ++k) {
        Prices unit{};
        unit[k] = 1;
        const Fabric within{unit[0], unit[1], unit[2], library_slot_bytes(layout_.most_on_a_host())};
        counts[k] = costs_[&algorithm].nanoseconds(row.call, within, {unit[3], unit[4], unit[5]});
      }
      return counts;
    }
    return {};
  }

 private:
  Layout layout_;
  std::map<const Algorithm*, Cost> costs_;
};

// The prices, none negative, with the least squared relative error. It improves one at a time.
Prices fit(const std::vector<const Measurement*>& rows, Counter& counter) {
  std::array<Prices, Prices().size()> gram{};
  Prices target{};
  for (const Measurement* row : rows) {
    Prices share = counter.counts_of(*row);
    for (double& each : share) each /= row->time_us * 1000;
    for (std::size_t j = 0; j < share.size(); ++j) {
      target[j] += share[j];
      for (std::size_t k = 0; k < share.size(); ++k) gram[j][k] += share[j] * share[k];
    }
  }
  Prices prices{};
  for (std::size_t turn = 0; turn < 6000; ++turn) {
    const std::size_t j = turn % prices.size();
    if (gram[j][j] > 0)
      prices[j] = std::max(0.0, prices[j] + (target[j] - dot(gram[j], prices)) / gram[j][j]);
  }
  return prices;
}

nlohmann::json plotted(const Run& run) {
  std::map<std::string, std::vector<const Measurement*>> charts;
  for (const Measurement& row : run.rows) charts[row.title].push_back(&row);
  Counter counter(run);
  std::map<std::string, Prices> prices;
  for (const auto& [title, rows] : charts) prices[title] = fit(rows, counter);

  nlohmann::json rows = nlohmann::json::array();
  for (const Measurement& row : run.rows) {
    rows.push_back({{"title", row.title},
                    {"requested", row.requested},
                    {"algorithm", row.algorithm},
                    {"bytes", row.bytes},
                    {"time", row.time_us},
                    {"fastest", row.fastest_us},
                    {"slowest", row.slowest_us},
                    {"model", dot(counter.counts_of(row), prices[row.title]) / 1000},
                    {"busbw", row.busbw_gbs},
                    {"wrong", row.wrong}});
  }
  return {{"name", run.name},     {"host", run.host},   {"label", run.label}, {"date", run.date},
          {"memory", run.memory}, {"ranks", run.ranks}, {"prices", prices},   {"rows", rows}};
}

}  // namespace

std::string plots_page(const std::vector<Run>& runs) {
  nlohmann::json data = nlohmann::json::array();
  for (const Run& run : runs) data.push_back(plotted(run));
  return page_with(k_plots_html, data);
}

}  // namespace tutti::learn
