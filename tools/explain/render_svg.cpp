// In each frame a row is a rank and a cell is a block. A cell has a stripe for each rank that has
// contributed.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>

#include "tools/explain/render.hpp"
#include "tools/explain/summary.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {
namespace {

constexpr int kPageMargin = 20;
constexpr int kPageWidth = 1000;  // unless one frame is wider
constexpr int kGutter = 58;       // for arrows and rank numbers
constexpr int kRowHeight = 29;
constexpr int kCellHeight = 25;

// The hues are Okabe and Ito's, as in pages/common.css.
constexpr std::string_view kSvgStyle = R"(<style>
svg{--card:#fff;--ink:#1c2330;--soft:#5a6474;--well:#eceef1;font:12px system-ui,sans-serif}
@media(prefers-color-scheme:dark){svg{--card:#1a202a;--ink:#e8ebf0;--soft:#9ba6b6;--well:#262e3b}}
text{fill:var(--ink)}rect{fill:var(--well)}.card{fill:var(--card)}.soft,marker path{fill:var(--soft)}
.title{font-size:17px;font-weight:700}.cells{text-anchor:middle}.new{fill:none;stroke:var(--ink);stroke-width:1.4}
.arrow{fill:none;stroke:var(--soft);stroke-width:1.2;marker-end:url(#tip)}
.r0{fill:#0072b2}.r1{fill:#e69f00}.r2{fill:#009e73}.r3{fill:#cc79a7}.r4{fill:#56b4e9}.r5{fill:#d55e00}.r6{fill:#f0e442}.r7{fill:#888}
</style>
<marker id="tip" refX="5" refY="2.5" markerWidth="5" markerHeight="5" orient="auto"><path d="M0 0 5 2.5 0 5z"/></marker>
)";

class FrameRenderer {
 public:
  explicit FrameRenderer(const Timeline& timeline) : timeline_(timeline) {
    for (const Round& round : timeline.rounds) {
      for (const Pieces& held : round.held) {
        for (const Piece& piece : held) {
          cell_ = std::max(cell_, 12 + 7 * width_of(text_of(piece)));
          columns_ = std::max(columns_, timeline.column_of(piece, held) + 1);
        }
      }
    }
  }

  [[nodiscard]] int frame_width() const { return kGutter + columns_ * (cell_ + 3) + 8; }
  [[nodiscard]] int frame_height() const { return 34 + timeline_.ranks() * kRowHeight; }

  // Draws one frame. The frame after the last round shows the result.
  [[nodiscard]] std::string frame(std::size_t number) const {
    const bool is_result = number == timeline_.rounds.size();
    std::string title = is_result ? "Result" : fmt::format("Round {}", number);
    if (number == 0) title = "Start";
    std::string text = fmt::format(R"(<text x="{}" y="-7" class="soft">{}</text>)", kGutter, title);
    for (const Transfer& transfer : timeline_.rounds[is_result ? 0 : number].transfers) {
      const int bulge = 30 - 36 * std::abs(transfer.to - transfer.from) / (timeline_.ranks() - 1);
      text += fmt::format(R"(<path class="arrow" d="M40 {0}C{2} {0} {2} {1} 40 {1}"/>)",
                          transfer.from * kRowHeight + 16, transfer.to * kRowHeight + 9, bulge);
    }
    text += R"(<g class="cells">)";
    for (int rank = 0; rank < timeline_.ranks(); ++rank) {
      const Pieces& held = is_result ? timeline_.result[rank] : timeline_.rounds[number].held[rank];
      text += row(rank, held, is_result || number == 0 ? held : timeline_.rounds[number - 1].held[rank]);
    }
    return text + "</g>";
  }

 private:
  [[nodiscard]] std::string text_of(const Piece& piece) const {
    return fmt::format("{}", fmt::join(timeline_.words_of(piece), " "));
  }

  [[nodiscard]] std::string row(int rank, const Pieces& held, const Pieces& before) const {
    const int y = rank * kRowHeight;
    const auto x_of = [&](int column) { return kGutter + column * (cell_ + 3); };
    const auto box = [&](int column, std::string_view style) {
      return fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" rx="2"{}/>)", x_of(column), y, cell_,
                         kCellHeight, style);
    };
    std::string text = fmt::format("\n<text x=\"49\" y=\"{}\" class=\"soft\">{}</text>", y + 17, rank);
    for (int column = 0; column < columns_; ++column) text += box(column, "");
    for (const Piece& piece : held) {
      const int column = timeline_.column_of(piece, held);
      const bool sums = reduces(timeline_.collective());
      const double stripe = sums ? 1.0 * cell_ / timeline_.ranks() : cell_;
      for (std::uint32_t from = piece.from; from != 0; from &= from - 1) {
        const int origin = std::countr_zero(from);
        text += fmt::format(R"(<path class="r{}" d="M{:g} {}h{:.3g}v7h-{:.3g}z"/>)", origin % 8,
                            x_of(column) + (sums ? origin * stripe : 0), y + kCellHeight - 7, stripe, stripe);
      }
      text +=
          fmt::format(R"(<text x="{}" y="{}">{}</text>)", x_of(column) + cell_ / 2, y + 14, text_of(piece));
      if (std::ranges::count(before, piece) == 0) text += box(column, R"( class="new")");
    }
    return text;
  }

  const Timeline& timeline_;
  int cell_ = 36;
  int columns_ = 1;
};

}  // namespace

std::string render_svg(std::span<const Timeline> timelines) {
  std::string body;
  int width = kPageWidth;
  int y = 0;
  for (const Timeline& timeline : timelines) {
    const FrameRenderer renderer(timeline);
    body += fmt::format(
        "<text x=\"{0}\" y=\"{1}\" class=\"title\">{3} by {4}</text>\n"
        "<text x=\"{0}\" y=\"{2}\" class=\"soft\">{5} A row is a rank; colours show who "
        "contributed.</text>\n",
        kPageMargin, y + 34, y + 54, name_of(timeline.collective()), timeline.algorithm->name,
        purpose_of(timeline));
    const std::size_t across = std::max((kPageWidth - kPageMargin) / renderer.frame_width(), 1);
    width = std::max(width, renderer.frame_width() + 2 * kPageMargin);
    y += 90 - renderer.frame_height();
    for (std::size_t number = 0; number <= timeline.rounds.size(); ++number) {
      if (number % across == 0) y += renderer.frame_height();
      body +=
          fmt::format("<g transform=\"translate({} {})\">{}</g>\n",
                      kPageMargin / 2 + number % across * renderer.frame_width(), y, renderer.frame(number));
    }
    y += renderer.frame_height() - 24;
  }
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {0} {1}\" width=\"{0}\" height=\"{1}\">\n{2}"
      "<rect class=\"card\" width=\"{0}\" height=\"{1}\" rx=\"12\"/>\n{3}</svg>\n",
      width, y + 12, kSvgStyle, body);
}

}  // namespace tutti::tools
