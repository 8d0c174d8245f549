#include "algorithms/cost.hpp"

#include "algorithms/rehearsal.hpp"
#include "algorithms/tiling.hpp"

namespace tutti {
namespace {

void raise_to(Effort& effort, const Effort& other) {
  effort = {std::max(effort.hops, other.hops), std::max(effort.messages, other.messages),
            std::max(effort.members, other.members)};
}

// All algorithms read the input and write the output. They differ in what they send, receive and read back.
void spend(Effort& effort, const Step& step, int messages) {
  const auto read_back = std::ranges::count_if(sources_of(step), [](const Place& place) {
    return place.where == Where::output || place.where == Where::scratch;
  });
  effort.messages += messages;
  effort.members += (messages + static_cast<int>(read_back)) * step.width;
}

}  // namespace

Cost cost_of(const Algorithm& algorithm, int ranks) {
  const std::vector<Schedule> schedules =
      algorithm.symmetric ? std::vector{schedule_for(algorithm, ranks)} : all_schedules(algorithm, ranks);
  std::vector<std::array<Effort, kMaxLanes>> chains(schedules.size());
  std::vector<Effort> work(schedules.size());
  Cost cost{{}, {}, schedules[0].blocks, schedules[0].widest};

  // Each message carries the longest chain that led to it.
  using Messages = Rehearsal<Effort>::Messages;
  Rehearsal<Effort>(schedules, ranks, 1, 1)
      .run([&](const Cursor& at, const Step& step, Messages received, Messages sent) {
        Effort& chain = chains[at.rank][at.lane];
        const int after = schedules[at.rank].lanes[at.lane].after;
        if (after >= 0) raise_to(chain, chains[at.rank][after]);
        for (const Effort* message : received) raise_to(chain, *message);
        const int messages = static_cast<int>(received.size() + sent.size());
        spend(chain, step, messages);
        spend(work[at.rank], step, messages);
        for (Effort* message : sent) *message = {chain.hops + 1, chain.messages, chain.members};
        raise_to(cost.first_tile, chain);
        raise_to(cost.later_tile, work[at.rank]);
      });

  raise_to(cost.first_tile, cost.later_tile);  // a rank's lanes share its time
  // Where every rank waits for the tile to come round, tiles cannot overlap.
  if (algorithm.symmetric) cost.later_tile = cost.first_tile;
  return cost;
}

double Cost::nanoseconds(const Call& call, const Fabric& fabric) const {
  const auto time = [&](const Effort& effort, std::uint64_t tiles, std::uint64_t bytes) {
    return static_cast<double>(tiles) * (effort.hops * fabric.hop_ns + effort.messages * fabric.message_ns) +
           static_cast<double>(bytes) * effort.members * fabric.byte_ns;
  };
  const Tiling tiling = tiling_for(call, blocks, widest, fabric.slot_bytes);
  return time(first_tile, 1, tiling.longest(0)) +
         time(later_tile, tiling.tiles - 1, tiling.block - tiling.longest(0));
}

}  // namespace tutti
