#include "algorithms/cost.hpp"

#include "algorithms/rehearsal.hpp"
#include "algorithms/tiling.hpp"

namespace tutti {
namespace {

void raise_to(Effort& effort, const Effort& other) {
  effort = {std::max(effort.hops, other.hops), std::max(effort.messages, other.messages),
            std::max(effort.members, other.members),
            std::max(effort.multicast_members, other.multicast_members)};
}

void add_to(Effort& effort, const Effort& other, double times = 1) {
  effort = {effort.hops + times * other.hops, effort.messages + times * other.messages,
            effort.members + times * other.members,
            effort.multicast_members + times * other.multicast_members};
}

struct Tally {
  Effort all;
  Effort across;
  double crossing = 0;  // for a message, the share of it that goes between hosts

  void raise(const Tally& other) {
    raise_to(all, other.all);
    raise_to(across, other.across);
  }
  void add(const Tally& other) {
    add_to(all, other.all);
    add_to(across, other.across);
  }
};

// The cost of one step. All algorithms copy the input and write the output, so this counts only what they
// send, receive, read back and reduce.
Tally tally_of(const Step& step, double messages, double crossings, double sent_nearby) {
  const auto read_back = std::ranges::count_if(sources_of(step), [&](const Place& place) {
    return place.where != Where::peer && (place.where != Where::input || step.source_count > 1);
  });
  const double members = messages + static_cast<double>(read_back);
  const double spared = step.width == 1 ? std::max(sent_nearby - 1, 0.0) : 0;
  return {.all = {0, messages, members * step.width, (members - spared) * step.width},
          .across = {0, crossings, crossings * step.width}};
}

// Counts the traffic through each host's NIC. Ranks are numbered as the algorithm's steps name them.
class Cards {
 public:
  Cards(const Algorithm& algorithm, const Layout& layout)
      : symmetric_(algorithm.has(kSymmetric)), hosts_(layout.ranks()), traffic_(2 * layout.hosts()) {
    for (int k = 0; k < layout.ranks(); ++k)
      hosts_[k] = algorithm.is("direct") ? layout.host_of(k) : layout.host_at(k);
  }

  // Counts a message, and returns 1 if it goes between hosts, else 0. In a symmetric algorithm it stands for
  // a message from every rank, and the result is the share of those that go between hosts.
  double send(int sender, int receiver, int members) {
    if (traffic_.size() == 2) return 0;
    const int ranks = static_cast<int>(hosts_.size());
    const int senders = symmetric_ ? ranks : 1;
    int crossings = 0;
    for (int k = 0; k < senders; ++k, ++sender, ++receiver) {
      if (receiver == ranks) receiver = 0;
      if (hosts_[sender] == hosts_[receiver]) continue;
      traffic_[2 * hosts_[sender]] += members;
      traffic_[2 * hosts_[receiver] + 1] += members;
      ++crossings;
    }
    return static_cast<double>(crossings) / senders;
  }

  [[nodiscard]] int busiest() const { return std::ranges::max(traffic_); }

 private:
  bool symmetric_;
  std::vector<int> hosts_;
  std::vector<int> traffic_;  // out, then in, for each host
};

// The schedules that the cost model follows, indexed by the numbers with which their steps name peers.
std::vector<Schedule> by_position(const Algorithm& algorithm, const Layout& layout) {
  std::vector<Schedule> schedules(algorithm.has(kSymmetric) ? 1 : layout.ranks());
  for (int k = 0; k < std::ssize(schedules); ++k) {
    schedules[k] = schedule_for(algorithm, layout, algorithm.is("direct") ? k : layout.order()[k]);
    schedules[k].order = std::vector<int>();
  }
  return schedules;
}

}  // namespace

Cost cost_of(const Algorithm& algorithm, const Layout& layout) {
  const std::vector<Schedule> schedules = by_position(algorithm, layout);
  std::vector<std::array<Tally, kMaxLanes>> chains(schedules.size());
  std::vector<Tally> work(schedules.size());
  Cards cards(algorithm, layout);
  Tally first;
  Tally later;

  // Each message carries the longest chain that led to it.
  using Messages = Rehearsal<Tally>::Messages;
  Rehearsal<Tally>(schedules, layout.ranks(), 1, 1)
      .run([&](const Cursor& at, const Step& step, Messages received, Messages sent) {
        Tally& chain = chains[at.rank][at.lane];
        const int after = schedules[at.rank].lanes[at.lane].after;
        if (after >= 0) chain.raise(chains[at.rank][after]);
        double crossings = 0;
        for (const Tally* message : received) {
          chain.raise(*message);
          crossings += message->crossing;
        }
        const double crossings_in = crossings;
        auto next = sent.begin();
        for_peers(destinations_of(step), at.repeat, layout.ranks(), [&](int peer) {
          crossings += (*next++)->crossing = cards.send(at.rank, peer, step.width);
        });
        const Tally spent = tally_of(step, static_cast<double>(received.size() + sent.size()), crossings,
                                     static_cast<double>(sent.size()) - (crossings - crossings_in));
        chain.add(spent);
        work[at.rank].add(spent);
        for (Tally* message : sent) {
          *message = {chain.all, chain.across, message->crossing};
          message->all.hops += 1;
          message->across.hops += message->crossing;
        }
        first.raise(chain);
        later.raise(work[at.rank]);
      });

  first.raise(later);  // a rank's lanes share its time
  // Where every rank waits for the tile to come round, tiles cannot overlap.
  if (algorithm.has(kSymmetric)) later = first;
  Effort total;
  for (const Tally& rank : work) add_to(total, rank.all, algorithm.has(kSymmetric) ? layout.ranks() : 1);
  return {first.all,       later.all,           first.across,        later.across,
          cards.busiest(), schedules[0].blocks, schedules[0].widest, total};
}

double Cost::nanoseconds(const Call& call, const LinkCost& within, const LinkCost& between) const {
  const Tiling tiling = tiling_for(call, blocks, widest, within.slot_bytes);
  const auto time = [](const LinkCost& fabric, const Effort& effort, std::uint64_t tiles,
                       std::uint64_t bytes) {
    return static_cast<double>(tiles) * (effort.hops * fabric.hop_ns + effort.messages * fabric.message_ns) +
           static_cast<double>(bytes) * (fabric.multicasts ? effort.multicast_members : effort.members) *
               fabric.byte_ns;
  };
  const auto all_tiles = [&](const LinkCost& fabric, const Effort& first, const Effort& later) {
    return time(fabric, first, 1, tiling.longest(0)) +
           time(fabric, later, tiling.tiles - 1, tiling.block - tiling.longest(0));
  };
  // The extra cost of going between hosts. A byte's sender and its receiver are each held up for half its
  // time.
  const LinkCost extra{between.hop_ns - within.hop_ns, between.message_ns - within.message_ns,
                       between.byte_ns / 2};
  const auto taking_turns = [&](Effort effort) {
    if (within.cores == 0) return effort;
    raise_to(effort, {0, of_all_ranks.messages / within.cores, of_all_ranks.members / within.cores,
                      of_all_ranks.multicast_members / within.cores});
    return effort;
  };
  return all_tiles(within, taking_turns(first_tile), taking_turns(later_tile)) +
         all_tiles(extra, first_across, later_across) +
         static_cast<double>(tiling.block) * through_card * between.byte_ns;
}

}  // namespace tutti
