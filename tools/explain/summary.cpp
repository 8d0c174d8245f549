#include "tools/explain/summary.hpp"

#include <fmt/format.h>

#include <numeric>

namespace tutti::tools {
namespace {

// The factors of α and of S/B.
struct Factors {
  double ranks;
  double hops;
  double whole;      // with whole blocks
  double pipelined;  // with tiles that are small beside them
};

Factors factors_of(const Algorithm& algorithm, const Layout& layout, int root) {
  const Predictor predictor = on_unit_links(algorithm, layout, root);
  const ClosedForm& form = predictor.closed_form();
  const double block = predictor.pipeline(1, kWholeBlocks).block;
  return {1.0 * layout.ranks(), form.first_tile.fixed, form.first_tile.per_byte * block,
          form.later_tile.per_byte * block};
}

// A factor as a function of n, if a whole multiple of a familiar one gives it in every sample.
std::optional<std::string> law_of(const std::vector<Factors>& samples, double Factors::*factor) {
  struct Law {
    std::string_view text;
    double (*value)(double);
  };
  const auto laws = std::to_array<Law>({{"", [](double) { return 1.0; }},
                                        {"(n−1)", [](double n) { return n - 1; }},
                                        {"(n−1)/n", [](double n) { return (n - 1) / n; }},
                                        {"(n−1)/2", [](double n) { return (n - 1) / 2; }},
                                        {"⌊log₂ n⌋", [](double n) { return std::floor(std::log2(n)); }},
                                        {"⌈log₂ n⌉", [](double n) { return std::ceil(std::log2(n)); }}});
  for (const Law& law : laws) {
    const double multiple = std::round(samples[0].*factor / law.value(samples[0].ranks));
    const auto obeys = [&](const Factors& each) {
      return std::abs(each.*factor - multiple * law.value(each.ranks)) < 1e-9;
    };
    if (!std::ranges::all_of(samples, obeys)) continue;
    return multiple == 1 && !law.text.empty() ? std::string(law.text)
                                              : fmt::format("{}{}", multiple, law.text);
  }
  return {};
}

std::string formula_for(const Timeline& timeline, const Factors& here) {
  std::string text = fmt::format("{:.4g} α + {:.4g} S/B", here.hops, here.pipelined);
  if (timeline.layout.hosts() > 1) return text;
  std::vector<Factors> samples{here};
  for (const int ranks : {5, 8, 13, 16, 33}) samples.push_back(factors_of(*timeline.algorithm, ranks, 0));
  const auto hops = law_of(samples, &Factors::hops);
  const auto bytes = law_of(samples, &Factors::pipelined);
  if (hops && bytes) {
    const std::string general = fmt::format("{} α + {} S/B", *hops, *bytes);
    return general == text ? text : general + " = " + text;
  }
  return hops ? fmt::format("{}, where {} is {}", text, here.hops, *hops) : text;
}

}  // namespace

Predictor on_unit_links(const Algorithm& algorithm, const Layout& layout, int root) {
  return {algorithm, {.ranks = layout.ranks(), .within = {}, .between = {1, 1, {}}}, layout, root};
}

std::string purpose_of(const Timeline& timeline) {
  constexpr std::array<std::string_view, kCollectives> kPurposes = {
      "Every rank gets a copy of the buffer of the root, rank {}.",
      "The root, rank {}, deals out its buffer: block k goes to rank k.",
      "The root, rank {}, gets every rank's buffer, side by side in rank order.",
      "The root, rank {}, gets the sum of all ranks' buffers.",
      "Every rank gets every rank's buffer, side by side in rank order.",
      "Every rank gets the sum of all ranks' buffers.",
      "The buffers are summed, and rank k gets block k of the sum.",
      "Every rank has a piece for each rank: 0→2 goes from rank 0 to rank 2."};
  return fmt::format(fmt::runtime(kPurposes.at(static_cast<std::size_t>(timeline.collective()))),
                     timeline.root);
}

std::vector<Fact> facts_of(const Timeline& timeline) {
  std::vector<int> sent(timeline.ranks());
  std::map<std::pair<int, int>, int> links;
  for (const Round& round : timeline.rounds) {
    for (const Transfer& transfer : round.transfers) {
      for (const Piece& piece : transfer.pieces) {
        const int bytes = static_cast<int>(piece.numbers.size() * sizeof(float));
        sent[transfer.from] += bytes;
        links[{transfer.from, transfer.to}] += bytes;
      }
    }
  }
  const double size = std::accumulate(timeline.lengths.begin(), timeline.lengths.end(), 0.0) * sizeof(float);
  const auto amount = [&](int bytes) { return fmt::format("{} bytes ({:.3g} S)", bytes, bytes / size); };
  const auto [least, most] = std::ranges::minmax(sent);
  const auto busiest = std::ranges::max_element(links, {}, [](const auto& link) { return link.second; });
  const auto as_busy =
      std::ranges::count(links, busiest->second, [](const auto& link) { return link.second; });
  const Factors here = factors_of(*timeline.algorithm, timeline.layout, timeline.root);

  std::vector<Fact> facts = {
      {"Rounds", std::to_string(timeline.rounds.size() - 1)},
      {"Bytes per rank", least == most ? "each sends " + amount(most)
                                       : fmt::format("each sends from {} to {}", least, amount(most))},
      {"Busiest link", fmt::format("rank {} to rank {}, {}; {} of {} links are as busy", busiest->first.first,
                                   busiest->first.second, amount(busiest->second), as_busy, links.size())},
      {"Cost", formula_for(timeline, here)}};
  if (as_busy == 1) facts[2].text.resize(facts[2].text.find(';'));
  if (here.whole > here.pipelined * 1.001)
    facts.push_back({"", fmt::format("if tiles follow each other; in whole blocks, {:.4g} α + {:.4g} S/B",
                                     here.hops, here.whole)});
  facts.push_back({"", fmt::format("α is latency, B bandwidth, S the buffer: {} bytes of float32", size)});
  return facts;
}

}  // namespace tutti::tools
