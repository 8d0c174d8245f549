#include "src/host/fast_path.hpp"

namespace tutti::host {

void FastPath::learn(const Plan& plan, const Reduction& reduction, int ranks,
                     const std::function<Link*(int, int)>& link_to) {
  if (!plan_.schedule || !alike(plan.call)) {
    plan_ = plan;
    tried_ = false;
    move_count_ = 0;
  } else if (!std::exchange(tried_, true) && !compile(reduction, ranks, link_to)) {
    move_count_ = 0;
  }
}

bool FastPath::compile(const Reduction& reduction, int ranks, const std::function<Link*(int, int)>& link_to) {
  const Schedule& schedule = *plan_.schedule;
  if (plan_.call.count == 0 || plan_.tiling.tiles > 1 || plan_.tiling.block > shm::kZeroCopyThreshold ||
      schedule.lanes.size() != 1 || reduction.scales_input)
    return false;
  reduce_kernel_ = find_reduce_kernel(plan_.call.type, reduction.reduce_op);
  operand_count_ = 0;
  const Lane& lane = schedule.lanes.front();
  const auto link_on_lane = [&](int peer) { return link_to(peer, lane.channel); };
  for (int index = 0; index < lane.step_count; ++index) {
    const Step& step = schedule.steps[lane.first_step + index];
    for (int repeat = 0; repeat < step.repeats; ++repeat) {
      if (step.width > 1 || move_count_ == moves_.size()) return false;
      Move& move = moves_[move_count_++] = {.place = {index, repeat},
                                            .bytes = kNoLength,
                                            .first_operand = static_cast<std::uint8_t>(operand_count_),
                                            .divisor = reduction.divisor(step.finishes)};
      if (!add_operands({step.sources, step.source_count}, move, move.sources, ranks, link_on_lane) ||
          !add_operands({step.destinations, step.destination_count}, move, move.destinations, ranks,
                        link_on_lane))
        return false;
      if (move.bytes == kNoLength) move.bytes = plan_.tiling.block;
      // A reduction writes to a user's buffer first, if it has one. A copy goes first to the peers, who may
      // be waiting.
      Operand* destinations = &operands_[move.first_operand + move.sources];
      move.to_several =
          std::count_if(destinations, destinations + move.destinations, std::mem_fn(&Operand::link)) > 1;
      std::partition(destinations, destinations + move.destinations,
                     [&](const Operand& operand) { return (operand.link == nullptr) == (move.sources > 1); });
    }
  }
  return true;
}

bool FastPath::add_operands(std::span<const Place> places, Move& move, std::uint8_t& count, int ranks,
                            const std::function<Link*(int)>& link_to) {
  const Schedule& schedule = *plan_.schedule;
  for (const Place& place : places) {
    for (int k = 0; k < place.count; ++k) {
      if (place.where == Where::scratch || count++ == kMostOnASide || operand_count_ == operands_.size())
        return false;
      const int index = place.at(move.place.repeat, k, ranks);
      Operand& operand = operands_[operand_count_++] = {};
      if (place.where == Where::peer) {
        operand.link = dynamic_cast<shm::SharedLink*>(link_to(schedule.rank_at(index)));
        if (!operand.link) return false;
        continue;
      }
      const int block = schedule.block_at(plan_.call.kind, place.where, index);
      operand.buffer = place.where == Where::input ? 0 : 1;
      operand.offset = plan_.tiling.offset(block, 0);
      if (move.bytes == kNoLength) move.bytes = plan_.tiling.length(block, 0);
    }
  }
  return true;
}

}  // namespace tutti::host
