#include "src/host/fast_path.hpp"

namespace tutti::host {
namespace {

// A longer schedule spends its time waiting for peers, and not being interpreted.
constexpr std::size_t kMostOperands = 200;

}  // namespace

void FastPath::compile(const Schedule& schedule, Kind kind, int ranks,
                       const std::function<Link*(int, int)>& link_to) {
  wants_compiling_ = false;
  if (schedule.lanes.size() != 1) return;
  std::vector<Move> moves;
  std::vector<Operand> operands;
  // Returns false if the fast path cannot serve the place.
  const auto add_operand = [&](Where where, int index, Move& move) {
    if (where == Where::peer) {
      Link* link = link_to(schedule.rank_at(index), schedule.lanes.front().channel);
      wants_compiling_ = link == nullptr;
      return operands.emplace_back(Operand{dynamic_cast<shm::SharedLink*>(link)}).link != nullptr;
    }
    operands.push_back({nullptr, where, schedule.block_at(kind, where, index)});
    if (move.measured_block == kNoBlock && where != Where::scratch)
      move.measured_block = operands.back().block;
    return true;
  };
  const auto add_operands = [&](std::span<const Place> places, Move& move, std::uint8_t& count) {
    for (const Place& place : places) {
      for (int k = 0; k < place.count; ++k) {
        if (count++ == kMostOnASide || operands.size() == kMostOperands ||
            !add_operand(place.where, place.at(move.place.repeat, k, ranks), move))
          return false;
      }
    }
    return true;
  };
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    for (int repeat = 0; repeat < step.repeats; ++repeat) {
      Move move{.place = {index, repeat},
                .first_operand = static_cast<std::uint16_t>(operands.size()),
                .finishes = step.finishes};
      if (step.width > 1 || !add_operands(sources_of(step), move, move.sources) ||
          !add_operands(destinations_of(step), move, move.destinations))
        return;
      const auto destinations = operands.end() - move.destinations;
      move.peers =
          std::stable_partition(destinations, operands.end(), std::mem_fn(&Operand::link)) - destinations;
      moves.push_back(move);
    }
  }
  moves_ = std::move(moves);
  operands_ = std::move(operands);
}

}  // namespace tutti::host
