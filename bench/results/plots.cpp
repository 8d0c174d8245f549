#include "bench/results/plots.hpp"

#include <map>

#include "bench/results/page.hpp"
#include "bench/tune/prices.hpp"
#include "plots_html.hpp"

namespace tutti::bench {
namespace {

nlohmann::json plotted(const Run& run) {
  Counter counter(run.layout, run.within);
  const auto observed = [&](const Measurement& row) {
    return Observation{counter.counts_of(row.call, row.algorithm), row.time_us * 1000};
  };
  std::map<std::string, std::vector<Observation>> charts;
  for (const Measurement& row : run.rows) charts[row.title].push_back(observed(row));
  std::map<std::string, std::vector<double>> prices;
  for (const auto& [title, observations] : charts) prices[title] = fit_prices(observations);

  nlohmann::json rows = nlohmann::json::array();
  for (const Measurement& row : run.rows) {
    rows.push_back({{"title", row.title},
                    {"requested", row.requested},
                    {"algorithm", row.algorithm},
                    {"bytes", row.bytes},
                    {"time", row.time_us},
                    {"fastest", row.fastest_us},
                    {"slowest", row.slowest_us},
                    {"model", observed(row).predicted_by(prices[row.title]) / 1000},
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

}  // namespace tutti::bench
