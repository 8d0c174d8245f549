#include <fmt/format.h>

#include <numeric>

#include "tools/explain/render.hpp"
#include "tools/explain/summary.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {
namespace {

constexpr int kTerminalColumns = 80;

// Joins the words in lines, each later line indented under the first word.
std::string wrapped(const std::string& head, const std::vector<std::string>& words) {
  std::string text = head;
  int column = width_of(head);
  for (const std::string& word : words) {
    if (column + 1 + width_of(word) > kTerminalColumns) {
      column = width_of(head);
      text += '\n' + std::string(column, ' ');
    }
    text += ' ' + word;
    column += 1 + width_of(word);
  }
  return text + '\n';
}

std::vector<std::string> split_at_spaces(std::string_view text) {
  std::vector<std::string> words(1);
  for (const char letter : text) {
    if (letter == ' ') {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  return words;
}

class TextRenderer {
 public:
  explicit TextRenderer(const Timeline& timeline)
      : timeline_(timeline), digits_(timeline.ranks() > 10 ? 2 : 1) {
    for (const Round& round : timeline.rounds) {
      for (const Pieces& held : round.held) {
        const std::vector<std::string> words = cells_of(held);
        widths_.resize(std::max(widths_.size(), words.size()));
        for (std::size_t k = 0; k < words.size(); ++k) widths_[k] = std::max(widths_[k], width_of(words[k]));
      }
    }
  }

  [[nodiscard]] std::string buffers(const std::vector<Pieces>& held) const {
    std::string text;
    for (int rank = 0; rank < timeline_.ranks(); ++rank) {
      std::vector<std::string> cells = cells_of(held[rank]);
      for (std::size_t k = 0; k < cells.size(); ++k) cells[k].insert(0, widths_[k] - width_of(cells[k]), ' ');
      text += wrapped(fmt::format("  rank {:<{}}", rank, digits_), cells);
    }
    return text;
  }

  [[nodiscard]] std::string line_for(const Transfer& transfer) const {
    std::vector<std::string> words;
    for (const Piece& piece : transfer.pieces) {
      if (timeline_.blocks > 1 && timeline_.collective() != Kind::all_to_all) {
        if (!words.empty()) words.back() += ',';
        words.push_back(fmt::format("block {} =", piece.block));
      }
      if (piece.numbers.empty()) words.emplace_back("nothing");
      std::ranges::copy(timeline_.words_of(piece), std::back_inserter(words));
    }
    return wrapped(fmt::format("  {:>{}} sends to {:>{}}:", transfer.from, digits_, transfer.to, digits_),
                   words);
  }

 private:
  // A word for each number of the larger buffer, with a dot where the rank has none.
  [[nodiscard]] std::vector<std::string> cells_of(const Pieces& held) const {
    std::vector<std::string> cells;
    if (timeline_.collective() == Kind::all_to_all) {
      for (const Piece& piece : held) cells.push_back(timeline_.words_of(piece)[0]);
      return cells;
    }
    const auto start_of = [&](int block) {
      return std::accumulate(timeline_.lengths.begin(), timeline_.lengths.begin() + block, 0);
    };
    cells.resize(start_of(timeline_.blocks), ".");
    for (const Piece& piece : held)
      std::ranges::copy(timeline_.words_of(piece), cells.begin() + start_of(piece.block));
    return cells;
  }

  const Timeline& timeline_;
  int digits_;
  std::vector<int> widths_;
};

}  // namespace

std::string render_text(const Timeline& timeline) {
  const TextRenderer renderer(timeline);
  std::string text = fmt::format("{} by {} on {} ranks", name_of(timeline.collective()),
                                 timeline.algorithm->name, timeline.ranks());
  if (timeline.layout.hosts() > 1) text += fmt::format(", {} to a host", timeline.layout.most_on_a_host());
  text += fmt::format("\n{}\n\nStart\n{}", purpose_of(timeline), renderer.buffers(timeline.rounds[0].held));
  for (std::size_t number = 1; number < timeline.rounds.size(); ++number) {
    text += fmt::format("\nRound {}\n", number);
    for (const Transfer& transfer : timeline.rounds[number].transfers) text += renderer.line_for(transfer);
    text += renderer.buffers(timeline.rounds[number].held);
  }
  text += fmt::format("\nResult\n{}\n", renderer.buffers(timeline.result));
  for (const Fact& fact : facts_of(timeline))
    text += wrapped(fmt::format("{:<15}", fact.name), split_at_spaces(fact.text));
  return text;
}

}  // namespace tutti::tools
