// The data that pages/explain.js plays.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "bench/results/page.hpp"
#include "explain_html.hpp"
#include "tools/explain/render.hpp"
#include "tools/explain/summary.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {
namespace {

// Each piece is written once, and then named by its number.
class PieceTable {
 public:
  explicit PieceTable(const Timeline& timeline) : timeline_(timeline) {}

  std::vector<int> numbers_of(const Pieces& pieces) {
    std::vector<int> numbers;
    for (const Piece& piece : pieces) {
      const auto [known, fresh] = numbers_.try_emplace({piece.block, piece.from}, entries.size());
      if (fresh) {
        const std::string text = fmt::format("{}", fmt::join(timeline_.words_of(piece), " "));
        entries.push_back({{"block", piece.block}, {"from", piece.from}, {"text", text}});
      }
      numbers.push_back(known->second);
    }
    return numbers;
  }

  nlohmann::json by_rank(const std::vector<Pieces>& held) {
    nlohmann::json ranks = nlohmann::json::array();
    for (const Pieces& pieces : held) ranks.emplace_back(numbers_of(pieces));
    return ranks;
  }

  nlohmann::json entries = nlohmann::json::array();

 private:
  const Timeline& timeline_;
  std::map<std::pair<int, std::uint32_t>, int> numbers_;
};

// The page times a network, where a schedule has stripes. A symmetric one takes the same steps there.
Layout timed_layout(const Timeline& timeline) {
  if (!timeline.algorithm->has(kSymmetric)) return timeline.layout;
  return Cluster{timeline.ranks(), 1, {}, {}}.layout();
}

nlohmann::json playable(const Timeline& timeline) {
  using Json = nlohmann::json;
  PieceTable piece_table(timeline);
  Json rounds = Json::array();
  for (const Round& round : timeline.rounds) {
    Json sends = Json::array();
    for (const Transfer& each : round.transfers)
      sends.push_back(Json::array({each.from, each.to, each.channel, piece_table.numbers_of(each.pieces)}));
    rounds.push_back({{"sends", std::move(sends)}, {"held", piece_table.by_rank(round.held)}});
  }
  Json result = piece_table.by_rank(timeline.result);
  Json facts = Json::array();
  for (const Fact& fact : facts_of(timeline)) facts.push_back(Json::array({fact.name, fact.text}));
  const Predictor predictor = on_unit_links(*timeline.algorithm, timed_layout(timeline), timeline.root);
  const auto pair_of = [](Span span) { return Json::array({span.fixed, span.per_byte}); };
  return {{"collective", name_of(timeline.collective())},
          {"algorithm", timeline.algorithm->name},
          {"family", timeline.algorithm->family},
          {"purpose", purpose_of(timeline)},
          {"sums", reduces(timeline.collective())},
          {"ranks", timeline.ranks()},
          {"perHost", timeline.layout.most_on_a_host()},
          {"root", timeline.root},
          {"blocks", timeline.blocks},
          {"tile", predictor.pipeline(0, kFinestSlot).tile},
          {"firstTile", pair_of(predictor.closed_form().first_tile)},
          {"laterTile", pair_of(predictor.closed_form().later_tile)},
          {"busiest", pair_of(predictor.closed_form().busiest)},
          {"stripes", predictor.closed_form().stripes},
          {"facts", std::move(facts)},
          {"pieces", std::move(piece_table.entries)},
          {"rounds", std::move(rounds)},
          {"result", std::move(result)}};
}

}  // namespace

std::string render_html(std::span<const Timeline> shown, std::span<const Timeline> library) {
  nlohmann::json data = {{"collective", name_of(shown[0].collective())}, {"ranks", shown[0].ranks()}};
  for (const Timeline& timeline : shown) data["algorithms"].push_back(timeline.algorithm->name);
  for (const Timeline& timeline : library) data["timelines"].push_back(playable(timeline));
  return bench::page_with(k_explain_html, data);
}

}  // namespace tutti::tools
