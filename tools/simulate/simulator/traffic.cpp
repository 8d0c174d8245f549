#include "tools/simulate/simulator/traffic.hpp"

#include <unordered_map>

#include "tutti/detail/core/error.hpp"

namespace tutti::tools {
namespace {

class TrafficWriter {
 public:
  explicit TrafficWriter(int ranks) : ranks_(ranks) {}

  void add(int rank, const Schedule& schedule, int stripe) {
    const int first_lane = static_cast<int>(traffic.lanes.size());
    traffic.stripes = schedule.stripes;
    for (Lane lane : schedule.lanes) {
      lane.channel += stripe;
      const int first_move = static_cast<int>(traffic.moves.size());
      for (const Step& step : std::span(schedule.steps).subspan(lane.first_step, lane.step_count)) {
        for (int repeat = 0; repeat < step.repeats; ++repeat) {
          const int first_end = static_cast<int>(traffic.ends.size());
          const int receives = add_ends(rank, schedule, lane, sources_of(step), repeat, false);
          const int sends = add_ends(rank, schedule, lane, destinations_of(step), repeat, true);
          traffic.moves.push_back({first_end, receives, sends, step.width});
          if (stripe == 0) traffic.messages += sends;
        }
      }
      traffic.lanes.push_back({rank, first_move, static_cast<int>(traffic.moves.size()) - first_move,
                               lane.after < 0 ? -1 : first_lane + lane.after, stripe});
    }
  }

  Traffic traffic;

 private:
  int add_ends(int rank, const Schedule& schedule, const Lane& lane, std::span<const Place> places,
               int repeat, bool sending) {
    int count = 0;
    for_peers(places, repeat, ranks_, [&](int position) {
      const int peer = schedule.rank_at(position);
      const Traffic::Fifo fifo = sending ? Traffic::Fifo{rank, peer} : Traffic::Fifo{peer, rank};
      const std::int64_t key = (std::int64_t{fifo.from} * ranks_ + fifo.to) * kChannels + lane.channel;
      const auto [number, fresh] = numbers_.try_emplace(key, traffic.fifos.size());
      if (fresh) traffic.fifos.push_back(fifo);
      traffic.ends.push_back(number->second);
      ++count;
    });
    return count;
  }

  int ranks_;
  std::unordered_map<std::int64_t, int> numbers_;
};

}  // namespace

Traffic traffic_of(const Algorithm& algorithm, const Layout& layout, int root) {
  TrafficWriter writer(layout.ranks());
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const Schedule schedule = schedule_for(algorithm, layout, rank, root);
    for (int stripe = 0; stripe < schedule.stripes; ++stripe) writer.add(rank, schedule, stripe);
    if (writer.traffic.messages > kMostMessages) {
      fail(tuttiInvalidArgument, "{} on {} ranks sends more than the {} messages that can be simulated",
           algorithm.name, layout.ranks(), kMostMessages);
    }
  }
  writer.traffic.waits_for_each_tile =
      !has_root(algorithm.collective) &&
      std::ssize(writer.traffic.lanes) == layout.ranks() * writer.traffic.stripes;
  return std::move(writer.traffic);
}

}  // namespace tutti::tools
