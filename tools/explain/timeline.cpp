#include "tools/explain/timeline.hpp"

#include <cmath>
#include <map>

#include "algorithms/schedule_walker.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::tools {
namespace {

struct Message {
  int round = 0;
  Pieces pieces;
};

void reduce_into(Piece& sum, const Piece& part) {
  sum.from |= part.from;
  for (std::size_t k = 0; k < std::min(sum.numbers.size(), part.numbers.size()); ++k)
    sum.numbers[k] += part.numbers[k];
}

class TimelineBuilder {
 public:
  TimelineBuilder(Timeline& timeline, const std::vector<Numbers>& inputs)
      : timeline_(timeline),
        ranks_(timeline.ranks()),
        schedules_(all_schedules(*timeline.algorithm, timeline.layout, timeline.root)),
        actors_(ranks_) {
    const Kind kind = timeline.collective();
    timeline.blocks = schedules_[0].blocks;
    const bool is_one_block = output_per_rank(kind) && !input_per_rank(kind);
    const std::size_t parts = is_one_block ? 1 : timeline.blocks;
    const auto edge = [&](std::size_t part) { return static_cast<int>(part * inputs[0].size() / parts); };
    for (int block = 0; block < timeline.blocks; ++block)
      timeline.lengths.push_back(edge(block + 1) - edge(block));
    for (int rank = 0; rank < ranks_; ++rank) {
      for (int part = 0; part < static_cast<int>(parts) && uses_input(kind, rank == timeline.root); ++part) {
        const int block = output_per_rank(kind) ? rank * static_cast<int>(parts) + part : part;
        const Piece piece{
            block, 1U << rank, {inputs[rank].begin() + edge(part), inputs[rank].begin() + edge(part + 1)}};
        actors_[rank].memory[{Where::input, part}] = piece;
        gains_[0].emplace_back(rank, piece);
      }
    }
  }

  void build() {
    timeline_.rounds.resize(1);
    const auto stuck =
        ScheduleWalker<Message>(schedules_, ranks_, 1, 1).run([&](auto... arguments) { act(arguments...); });
    if (!stuck.empty()) fail(tuttiInternalError, "the schedules deadlock; the verifier will say where");
    fill_held();
    for (const Actor& actor : actors_) {
      Pieces& output = timeline_.result.emplace_back();
      for (const auto& [address, piece] : actor.memory) {
        if (address.first == Where::output) output.push_back(piece);
      }
    }
  }

 private:
  using Messages = ScheduleWalker<Message>::Messages;
  struct Actor {
    std::map<std::pair<Where, int>, Piece> memory;
    std::array<int, kMaxLanes> clocks{};           // the round after which each lane's latest step ran
    std::map<std::pair<int, int>, int> last_sent;  // by peer and channel
  };

  Piece& memory_at(const Cursor& at, const Step& step, const Place& place, int member) {
    return actors_[at.rank].memory[{place.where, place.at(at.repeat, step.offset_of(member), ranks_)}];
  }

  Piece reduced(const Cursor& at, const Step& step, Messages received, int member) {
    Pieces parts;
    for (const Message* message : received) parts.push_back(message->pieces[member]);
    for (const Place& place : sources_of(step)) {
      if (place.where != Where::peer) parts.push_back(memory_at(at, step, place, member));
    }
    for (const Piece& part : std::span(parts).subspan(1)) reduce_into(parts[0], part);
    return parts[0];
  }

  void act(const Cursor& at, const Step& step, Messages received, Messages sent) {
    Actor& actor = actors_[at.rank];
    const Lane& lane = schedules_[at.rank].lanes[at.lane];
    int& clock = actor.clocks[at.lane];
    if (lane.after >= 0) clock = std::max(clock, actor.clocks[lane.after]);
    for (const Message* message : received) clock = std::max(clock, message->round);

    Pieces pieces;
    for (int member = 0; member < step.width; ++member) {
      pieces.push_back(reduced(at, step, received, member));
      if (!received.empty() || step.source_count > 1) gains_[clock].emplace_back(at.rank, pieces.back());
      for (const Place& place : destinations_of(step)) {
        if (place.where != Where::peer) memory_at(at, step, place, member) = pieces.back();
      }
    }
    auto message = sent.begin();
    for_peers(destinations_of(step), at.repeat, ranks_, [&](int peer) {
      int& round = actor.last_sent[{peer, lane.channel}];
      round = std::max(round, clock) + 1;
      **message++ = {round, pieces};
      if (std::ssize(timeline_.rounds) <= round) timeline_.rounds.resize(round + 1);
      timeline_.rounds[round].transfers.push_back({at.rank, peer, lane.channel, pieces});
    });
  }

  void fill_held() {
    // Where each piece has a single destination, it is clearer to show the piece leaving its sender.
    const Kind kind = timeline_.collective();
    const bool pieces_leave = kind == Kind::scatter || kind == Kind::gather || kind == Kind::all_to_all;
    std::vector<std::map<int, Piece>> held(ranks_);
    for (int number = 0; number < std::ssize(timeline_.rounds); ++number) {
      Round& round = timeline_.rounds[number];
      std::ranges::stable_sort(round.transfers, {}, &Transfer::from);
      for (const Transfer& transfer : pieces_leave ? round.transfers : std::span<Transfer>()) {
        for (const Piece& piece : transfer.pieces) held[transfer.from].erase(piece.block);
      }
      for (const auto& [rank, piece] : gains_[number]) held[rank][piece.block] = piece;
      for (const std::map<int, Piece>& pieces : held) {
        round.held.emplace_back();
        for (const auto& [block, piece] : pieces) round.held.back().push_back(piece);
      }
    }
  }

  Timeline& timeline_;
  int ranks_;
  std::vector<Schedule> schedules_;
  std::vector<Actor> actors_;
  std::map<int, std::vector<std::pair<int, Piece>>> gains_;  // by round: who comes to hold what
};

}  // namespace

std::vector<std::string> Timeline::words_of(const Piece& piece) const {
  if (collective() == Kind::all_to_all)
    return {fmt::format("{}→{}", piece.block / ranks(), piece.block % ranks())};
  std::vector<std::string> words;
  for (const double number : piece.numbers) words.push_back(fmt::format("{:.10g}", number));
  return words;
}

int Timeline::column_of(const Piece& piece, const Pieces& held) const {
  return collective() == Kind::all_to_all ? static_cast<int>(&piece - held.data()) : piece.block;
}

std::vector<Numbers> usual_input(Kind collective, int ranks) {
  const bool gathered = output_per_rank(collective) && !input_per_rank(collective);
  int length = ranks == 2 ? 4 : ranks;
  if (gathered) length = ranks <= 4 ? 4 : 1;
  std::vector<Numbers> inputs(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const double beyond_digits = gathered ? rank + 1 : 1;
    for (int k = 1; k <= length; ++k)
      inputs[rank].push_back(k * (ranks <= 8 ? std::pow(10, rank) : beyond_digits));
  }
  return inputs;
}

Timeline timeline_of(const Algorithm& algorithm, const Layout& layout, int root,
                     const std::vector<Numbers>& inputs) {
  Timeline timeline{&algorithm, layout, has_root(algorithm.collective) ? root : 0};
  TimelineBuilder(timeline, inputs).build();
  return timeline;
}

}  // namespace tutti::tools
