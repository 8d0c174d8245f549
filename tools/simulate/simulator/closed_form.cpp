#include "tools/simulate/simulator/closed_form.hpp"

#include "algorithms/schedule_walker.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::tools {
namespace {

// What one tile asks of each rank and port.
class Loads {
 public:
  explicit Loads(const Cluster& cluster) : cluster_(cluster), loads_(cluster.ranks + 2 * cluster.ports()) {}

  void add(int from, int to, double messages, double members) {
    const Link link = cluster_.link(from, to);
    for (const int rank : {from, to}) loads_[rank] += link.work.times(messages, members);
    for (const int side : {2 * cluster_.port(from, to), 2 * cluster_.port(to, from) + 1})
      loads_[cluster_.ranks + side].per_byte += link.per_byte * members;
  }
  [[nodiscard]] Span busiest() const { return most(loads_); }
  [[nodiscard]] Span busiest_port() const { return most(std::span(loads_).subspan(cluster_.ranks)); }

 private:
  static Span most(std::span<const Span> loads) {
    Span result;
    for (const Span load : loads) result.raise_to(load);
    return result;
  }

  const Cluster& cluster_;
  std::vector<Span> loads_;
};

// One link that stands for all those from a rank to the rank `distance` ahead. A chain of steps round a ring
// meets each of them in turn, so it takes their mean. Any other chain can find the worst.
Link link_for(const Cluster& cluster, int distance, bool round_a_ring) {
  Span wire;
  Span work;
  Loads loads(cluster);
  const double share = 1.0 / cluster.ranks;
  for (int from = 0; from < cluster.ranks; ++from) {
    const int to = (from + distance) % cluster.ranks;
    const Link link = cluster.link(from, to);
    loads.add(from, to, 1, 1);
    if (round_a_ring) {
      wire += Span{link.latency, link.per_byte}.times(share, share);
      work += link.work.times(share, share);
    } else {
      wire.raise_to({link.latency, 0});
      work.raise_to(link.work);
    }
  }
  return {wire.fixed, round_a_ring ? wire.per_byte : loads.busiest_port().per_byte, work};
}

// True if each repeat of rank 0's step only passes a message along a ring, and so costs the same as the
// first.
bool passes_along(const Step& step, int ranks) {
  const auto fixed_peer = [](std::span<const Place> places) {
    const auto is_peer = [](const Place& place) { return place.where == Where::peer; };
    const auto found = std::ranges::find_if(places, is_peer);
    return std::ranges::count_if(places, is_peer) == 1 && found->count == 1 && found->stride == 0
               ? found->index
               : 0;
  };
  return fixed_peer(sources_of(step)) + fixed_peer(destinations_of(step)) == ranks;
}

struct Volume {
  double messages = 0;
  double members = 0;
};

std::map<int, Volume> volumes_by_distance(const Schedule& schedule, std::span<const int> times, int ranks) {
  std::map<int, Volume> volumes;
  for (std::size_t index = 0; index < times.size(); ++index) {
    const Step& step = schedule.steps[index];
    for (int repeat = 0; repeat < step.repeats; ++repeat) {
      for_peers(destinations_of(step), repeat, ranks, [&](int distance) {
        volumes[distance].messages += times[index];
        volumes[distance].members += 1.0 * times[index] * step.width;
      });
    }
  }
  return volumes;
}

// Each step of the schedule stands for `times` of itself.
Span longest_chain(const Schedule& schedule, std::span<const int> times, const std::map<int, Link>& links,
                   int ranks) {
  std::array<Span, kMaxLanes> clocks{};
  Span longest;
  using Messages = ScheduleWalker<Span>::Messages;
  ScheduleWalker<Span>({&schedule, 1}, ranks, 1, 1)
      .run([&](const Cursor& at, const Step& step, Messages received, Messages sent) {
        Span& clock = clocks[at.lane];
        if (const int after = schedule.lanes[at.lane].after; after >= 0) clock.raise_to(clocks[after]);
        for (const Span* arrival : received) clock.raise_to(*arrival);
        const double count = times[&step - schedule.steps.data()];
        const auto spend = [&](Span span) { clock += span.times(count, count * step.width); };
        for_peers(sources_of(step), at.repeat, ranks, [&](int peer) { spend(links.at(ranks - peer).work); });
        auto arrival = sent.begin();
        for_peers(destinations_of(step), at.repeat, ranks, [&](int peer) {
          const Link& link = links.at(peer);
          spend({link.work.fixed, link.work.per_byte + link.per_byte});
          clock.fixed += (count - 1) * link.latency;
          **arrival++ = {clock.fixed + link.latency, clock.per_byte};
        });
        longest.raise_to(clock);
      });
  return longest;
}

}  // namespace

double ClosedForm::seconds(Pipeline pipeline) const {
  const double first = pipeline.length(0);
  // The first stripe has the most tiles.
  const double later = std::ceil(pipeline.tiles() / stripes) - 1;
  const double chain = first_tile.at(first) +
                       later_tile.times(later, 1).at(std::min(later * pipeline.tile, pipeline.block - first));
  return std::max(chain, busiest.times(pipeline.tiles(), 1).at(pipeline.block));
}

ClosedForm closed_form_of(const Traffic& traffic, const Cluster& cluster) {
  Loads loads(cluster);
  const double share = 1.0 / traffic.stripes;  // each stripe has its own copy of the moves
  for (const Traffic::Move& move : traffic.moves) {
    for (const int fifo : traffic.written_by(move))
      loads.add(traffic.fifos[fifo].from, traffic.fifos[fifo].to, share, share * move.width);
  }
  Cluster only_bytes = cluster;
  for (Link* link : {&only_bytes.within, &only_bytes.between}) link->latency = link->work.fixed = 0;
  const Span chain{stepwise_seconds(traffic, cluster, {0, 1}), stepwise_seconds(traffic, only_bytes, {1, 1})};
  return {chain, traffic.waits_for_each_tile ? chain : loads.busiest(), loads.busiest(), traffic.stripes};
}

ClosedForm symmetric_closed_form(const Algorithm& algorithm, Schedule schedule, const Cluster& cluster) {
  constexpr std::int64_t kMostLinks = 1 << 23;
  const int ranks = cluster.ranks;
  std::vector<int> times;
  times.reserve(schedule.steps.size());
  for (Step& step : schedule.steps)
    times.push_back(passes_along(step, ranks) ? std::exchange(step.repeats, 1) : 1);
  const std::map<int, Volume> volumes = volumes_by_distance(schedule, times, ranks);
  if (std::ssize(volumes) * ranks > kMostLinks) {
    fail(tuttiInvalidArgument, "{} on {} ranks needs more than the {} links that can be simulated",
         algorithm.name, ranks, kMostLinks);
  }
  Loads loads(cluster);
  std::map<int, Link> links;
  for (const auto& [distance, volume] : volumes) {
    links[distance] = link_for(cluster, distance, volumes.size() == 1);
    for (int from = 0; from < ranks; ++from)
      loads.add(from, (from + distance) % ranks, volume.messages, volume.members);
  }
  const Span chain = longest_chain(schedule, times, links, ranks);
  return {chain, chain, loads.busiest(), schedule.stripes};
}

}  // namespace tutti::tools
