// The data that pages/explain.js plays.
#include <fmt/format.h>

#include "bench/learn/page.hpp"
#include "bench/learn/summary.hpp"
#include "bench/learn/telling.hpp"
#include "explain_html.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::learn {
namespace {

// Each piece is written once, and then named by its number.
class Glossary {
 public:
  explicit Glossary(const Story& story) : story_(story) {}

  std::vector<int> numbers_of(const Pieces& pieces) {
    std::vector<int> numbers;
    for (const Piece& piece : pieces) {
      const auto [known, fresh] = numbers_.try_emplace({piece.block, piece.from}, entries.size());
      if (fresh) {
        const std::string text = fmt::format("{}", fmt::join(story_.words_of(piece), " "));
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
  const Story& story_;
  std::map<std::pair<int, std::uint32_t>, int> numbers_;
};

nlohmann::json playable(const Story& story) {
  using Json = nlohmann::json;
  Glossary glossary(story);
  Json rounds = Json::array();
  for (const Round& round : story.rounds) {
    Json sends = Json::array();
    for (const Transfer& each : round.transfers)
      sends.push_back(Json::array({each.from, each.to, each.channel, glossary.numbers_of(each.pieces)}));
    rounds.push_back({{"sends", std::move(sends)}, {"held", glossary.by_rank(round.held)}});
  }
  Json result = glossary.by_rank(story.result);
  Json facts = Json::array();
  for (const Fact& fact : facts_of(story)) facts.push_back(Json::array({fact.name, fact.text}));
  const Predictor predictor = on_unit_links(*story.algorithm, story.layout, story.root);
  const auto pair_of = [](Span span) { return Json::array({span.fixed, span.per_byte}); };
  return {{"collective", name_of(story.collective())},
          {"algorithm", story.algorithm->name},
          {"family", story.algorithm->family},
          {"purpose", purpose_of(story)},
          {"sums", reduces(story.collective())},
          {"ranks", story.ranks()},
          {"perHost", story.layout.most_on_a_host()},
          {"root", story.root},
          {"blocks", story.blocks},
          {"tile", predictor.pipeline(0, kFinestSlot).tile},
          {"firstTile", pair_of(predictor.closed_form().first_tile)},
          {"laterTile", pair_of(predictor.closed_form().later_tile)},
          {"facts", std::move(facts)},
          {"pieces", std::move(glossary.entries)},
          {"rounds", std::move(rounds)},
          {"result", std::move(result)}};
}

}  // namespace

std::string player_for(std::span<const Story> shown, std::span<const Story> library) {
  nlohmann::json data = {{"collective", name_of(shown[0].collective())}, {"ranks", shown[0].ranks()}};
  for (const Story& story : shown) data["algorithms"].push_back(story.algorithm->name);
  for (const Story& story : library) data["stories"].push_back(playable(story));
  return page_with(k_explain_html, data);
}

}  // namespace tutti::learn
