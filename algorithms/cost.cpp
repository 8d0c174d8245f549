#include "algorithms/cost.hpp"

#include "algorithms/schedule_walker.hpp"
#include "algorithms/tiling.hpp"

namespace tutti {
namespace {

void raise_to(CostTerms& terms, const CostTerms& other) {
  terms = {std::max(terms.hops, other.hops), std::max(terms.messages, other.messages),
           std::max(terms.members, other.members),
           std::max(terms.multicast_members, other.multicast_members)};
}

void add_to(CostTerms& terms, const CostTerms& other, double times = 1) {
  terms = {terms.hops + times * other.hops, terms.messages + times * other.messages,
           terms.members + times * other.members, terms.multicast_members + times * other.multicast_members};
}

struct CostSum {
  CostTerms all;
  CostTerms across;
  double crossing = 0;  // for a message, the share of it that goes between hosts

  void raise(const CostSum& other) {
    raise_to(all, other.all);
    raise_to(across, other.across);
  }
  void add(const CostSum& other) {
    add_to(all, other.all);
    add_to(across, other.across);
  }
};

// The cost of one step. All algorithms copy the input and write the output, so this counts only what they
// send, receive, read back and reduce.
CostSum cost_of_step(const Step& step, double messages, double crossings, double sent_nearby) {
  const auto read_back = std::ranges::count_if(sources_of(step), [&](const Place& place) {
    return place.where != Where::peer && (place.where != Where::input || step.source_count > 1);
  });
  const double members = messages + static_cast<double>(read_back);
  const double spared = step.width == 1 ? std::max(sent_nearby - 1, 0.0) : 0;
  return {.all = {0, messages, members * step.width, (members - spared) * step.width},
          .across = {0, crossings, crossings * step.width}};
}

// Counts the traffic through each host's NIC. Ranks are numbered as the algorithm's steps name them.
class NicLoad {
 public:
  NicLoad(const Algorithm& algorithm, const Layout& layout)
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
  std::vector<std::array<CostSum, kMaxLanes>> chains(schedules.size());
  std::vector<CostSum> work(schedules.size());
  NicLoad nic_load(algorithm, layout);
  CostSum first;
  CostSum later;

  // Each message carries the longest chain that led to it.
  using Messages = ScheduleWalker<CostSum>::Messages;
  ScheduleWalker<CostSum>(schedules, layout.ranks(), 1, 1)
      .run([&](const Cursor& at, const Step& step, Messages received, Messages sent) {
        CostSum& chain = chains[at.rank][at.lane];
        const int after = schedules[at.rank].lanes[at.lane].after;
        if (after >= 0) chain.raise(chains[at.rank][after]);
        double crossings = 0;
        for (const CostSum* message : received) {
          chain.raise(*message);
          crossings += message->crossing;
        }
        const double crossings_in = crossings;
        auto next = sent.begin();
        for_peers(destinations_of(step), at.repeat, layout.ranks(), [&](int peer) {
          crossings += (*next++)->crossing = nic_load.send(at.rank, peer, step.width);
        });
        const CostSum spent =
            cost_of_step(step, static_cast<double>(received.size() + sent.size()), crossings,
                         static_cast<double>(sent.size()) - (crossings - crossings_in));
        chain.add(spent);
        work[at.rank].add(spent);
        for (CostSum* message : sent) {
          *message = {chain.all, chain.across, message->crossing};
          message->all.hops += 1;
          message->across.hops += message->crossing;
        }
        first.raise(chain);
        later.raise(work[at.rank]);
      });

  first.raise(later);  // a rank's lanes share its time
  // If each rank's only lane needs every rank's part of a tile, tiles overlap only on stripes of their own.
  const auto has_one_tile_under_way = [](const Schedule& each) {
    return std::ssize(each.lanes) * each.stripes == 1;
  };
  if (!has_root(algorithm.collective) && std::ranges::all_of(schedules, has_one_tile_under_way))
    later = first;
  CostTerms total;
  for (const CostSum& rank : work) add_to(total, rank.all, algorithm.has(kSymmetric) ? layout.ranks() : 1);
  return {first.all,          later.all,           first.across,        later.across,
          nic_load.busiest(), schedules[0].blocks, schedules[0].widest, total};
}

LinkCost at_speed(LinkCost network, int megabits) {
  // A switch has all of a packet before it passes it on, and a rank takes time to copy even on the fastest
  // line.
  constexpr double kPacketBytes = 1500;
  constexpr double kLeastByteNs = 0.02;
  network.byte_ns = std::max(8000.0 / megabits, kLeastByteNs);
  network.hop_ns += kPacketBytes * network.byte_ns;
  return network;
}

double Cost::nanoseconds(const Call& call, const LinkCost& within, const LinkCost& between) const {
  const Tiling tiling = tiling_for(call, blocks, widest, within.slot_bytes);
  const auto time = [](const LinkCost& link_cost, const CostTerms& terms, std::uint64_t tiles,
                       std::uint64_t bytes) {
    return static_cast<double>(tiles) *
               (terms.hops * link_cost.hop_ns + terms.messages * link_cost.message_ns) +
           static_cast<double>(bytes) * (link_cost.multicasts ? terms.multicast_members : terms.members) *
               link_cost.byte_ns;
  };
  const auto all_tiles = [&](const LinkCost& link_cost, const CostTerms& first, const CostTerms& later) {
    return time(link_cost, first, 1, tiling.longest(0)) +
           time(link_cost, later, tiling.tiles - 1, tiling.block - tiling.longest(0));
  };
  // The extra cost of going between hosts. A byte's sender and its receiver are each held up for half its
  // time.
  const LinkCost extra{between.hop_ns - within.hop_ns, between.message_ns - within.message_ns,
                       between.byte_ns / 2};
  const auto taking_turns = [&](CostTerms terms) {
    if (within.cores == 0) return terms;
    raise_to(terms, {0, of_all_ranks.messages / within.cores, of_all_ranks.members / within.cores,
                     of_all_ranks.multicast_members / within.cores});
    return terms;
  };
  return all_tiles(within, taking_turns(first_tile), taking_turns(later_tile)) +
         all_tiles(extra, first_across, later_across) +
         static_cast<double>(tiling.block) * through_nic * between.byte_ns;
}

}  // namespace tutti
