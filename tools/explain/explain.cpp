// `tutti explain`.
#include <cmath>
#include <optional>
#include <set>

#include "bench/output_file.hpp"
#include "tools/choice.hpp"
#include "tools/explain/explain.hpp"
#include "tools/explain/render.hpp"
#include "tools/simulate/simulator/cluster.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::tools {
namespace {

constexpr std::size_t kMostInputNumbers = 64;

// Reads --input, such as "1,2; 3,4" or "[[1, 2], [3, 4]]".
std::vector<Numbers> parse_input(const std::string& text) {
  std::vector<Numbers> rows(1);
  for (const char* next = text.c_str(); *next != 0;) {
    if (std::string_view(";]\n").find(*next) != std::string_view::npos && !rows.back().empty())
      rows.emplace_back();
    if (std::string_view(";[], \t\r\n").find(*next) != std::string_view::npos) {
      ++next;
      continue;
    }
    char* end = nullptr;
    rows.back().push_back(std::strtod(next, &end));
    if (end == next || !std::isfinite(rows.back().back()))
      fail(tuttiInvalidArgument, R"(--input: "{}" is not a number; write it like "1,2;10,20")", next);
    next = end;
  }
  if (rows.back().empty()) rows.pop_back();
  return rows;
}

void check_input(const std::vector<Numbers>& rows, Kind collective, int ranks) {
  if (collective == Kind::all_to_all)
    fail(tuttiInvalidArgument, "--input: all_to_all shows labels, not numbers");
  if (std::ssize(rows) != ranks || ranks < 2 || ranks > kMostExplainedRanks) {
    fail(tuttiInvalidArgument, "--input: it has {} rows; give one for each of {} ranks, with ; between them",
         rows.size(),
         ranks == std::ssize(rows) ? fmt::format("2 to {}", kMostExplainedRanks) : std::to_string(ranks));
  }
  const std::size_t length = rows[0].size();
  if (length > kMostInputNumbers || std::ranges::count(rows, length, &Numbers::size) != ranks)
    fail(tuttiInvalidArgument, "--input: all rows must be as long, with at most {} numbers",
         kMostInputNumbers);
  if (input_per_rank(collective) && length % ranks != 0)
    fail(tuttiInvalidArgument, "--input: {} cannot divide {} numbers evenly among {} ranks",
         name_of(collective), length, ranks);
}

class Examples {
 public:
  explicit Examples(const ExplainRequest& request)
      : request_(request),
        collective_(one_collective(request.collective)),
        input_(parse_input(request.input)) {
    const int usual = request.input.empty() ? 4 : static_cast<int>(input_.size());
    ranks_ = request.ranks > 0 ? request.ranks : usual;
    if (!request.input.empty()) check_input(input_, collective_, ranks_);
    check_root(request.root, ranks_);
  }

  [[nodiscard]] std::vector<Timeline> asked_for() const {
    std::vector<Timeline> timelines;
    for (const Algorithm* algorithm :
         algorithms_named(collective_, request_.algorithms, layout(ranks_, true)))
      timelines.push_back(timeline(*algorithm, ranks_));
    return timelines;
  }

  [[nodiscard]] std::vector<Timeline> library() const {
    std::vector<Timeline> timelines;
    for (const int ranks : std::set{2, 3, 4, 5, 6, 7, 8, 12, 16, ranks_}) {
      for (const Algorithm& algorithm : all_algorithms()) timelines.push_back(timeline(algorithm, ranks));
    }
    return timelines;
  }

 private:
  // Unless told otherwise there is one host, or two for an algorithm that is about hosts.
  [[nodiscard]] Layout layout(int ranks, bool needs_hosts) const {
    const int usual = needs_hosts ? (ranks + 1) / 2 : ranks;
    return Cluster{ranks, request_.ranks_per_host > 0 ? request_.ranks_per_host : usual, {}, {}}.layout();
  }

  [[nodiscard]] Timeline timeline(const Algorithm& algorithm, int ranks) const {
    const bool typed = !input_.empty() && algorithm.collective == collective_ && ranks == ranks_;
    return timeline_of(algorithm, layout(ranks, algorithm.is_hierarchical()),
                       request_.root < ranks ? request_.root : 0,
                       typed ? input_ : usual_input(algorithm.collective, ranks));
  }

  const ExplainRequest& request_;
  Kind collective_;
  std::vector<Numbers> input_;
  int ranks_;
};

}  // namespace

void explain(const ExplainRequest& request) {
  const Examples examples(request);
  const std::vector<Timeline> timelines = examples.asked_for();
  std::optional<bench::OutputFile> html;
  std::optional<bench::OutputFile> svg;
  if (!request.html.empty()) html.emplace("--html", request.html);
  if (!request.svg.empty()) svg.emplace("--svg", request.svg);
  if (html && svg && html->path() == svg->path())
    fail(tuttiInvalidArgument, "--html and --svg both name {}; give each its own", request.svg);
  if (html) html->write(render_html(timelines, examples.library()));
  if (svg) svg->write(render_svg(timelines));
  if (html || svg) return;
  for (const Timeline& timeline : timelines)
    fmt::print("{}{}", &timeline == timelines.data() ? "" : "\n\n", render_text(timeline));
}

}  // namespace tutti::tools
