// The building blocks of the hierarchical algorithms. On each host one rank, the rail leader, moves a given
// block to and from other hosts. So a block enters a host once, and a host's ranks share the network traffic.
#pragma once

#include <algorithm>

#include "algorithms/builder.hpp"
#include "algorithms/tiling.hpp"

namespace tutti::algorithms {

// The ranks of this rank's host. `before` and `after` are those on either side of this rank.
struct LocalRanks : Host {
  int index;
  Place before;
  Place after;

  explicit LocalRanks(Position at)
      : Host(at.layout->host(at.layout->host_at(at.rank))),
        index(at.layout->host_at(at.rank)),
        before(peers(first, at.rank - first)),
        after(peers(at.rank + 1, first + size - 1 - at.rank)) {}
};

// A buffer is cut into one block for each rail: a chain of rail leaders, one on each host.
class Rails {
 public:
  static constexpr int kMost = 8;  // a host seldom has more NICs
  static constexpr int kNone = -1;

  const LocalRanks local;
  const int count;

  explicit Rails(Position at) : local(at), count(std::min(at.layout->fewest_on_a_host(), kMost)), at_(at) {}

  // The rail's leader on the host that lies `ahead` of this one. Leaders are spread over a host's sockets.
  [[nodiscard]] int leader(int rail, int ahead = 0) const {
    const Host host = at_.layout->host(local.index + ahead);
    return host.first + rail * host.size / count;
  }
  // The rail that this rank leads, or kNone.
  [[nodiscard]] int mine() const {
    const int rail = div_up((at_.rank - local.first) * count, local.size);
    return rail < count && leader(rail) == at_.rank ? rail : kNone;
  }
  [[nodiscard]] bool has_other_rails() const { return count > 1 || mine() == kNone; }

  // This rank's neighbours on its rail, if the chain starts at host `start`.
  [[nodiscard]] Place previous(int start) const { return neighbour(start, -1); }
  [[nodiscard]] Place next(int start) const { return neighbour(start + at_.layout->hosts() - 1, 1); }

  // Calls visit(rail) for each rail that another rank leads. Ranks start at different rails, to spread the
  // load.
  template <typename Visit>
  void for_others(Visit visit) const {
    for (int k = 1; k <= count; ++k) {
      const int rail = ((at_.rank - local.first) * count / local.size + k) % count;
      if (rail != mine()) visit(rail);
    }
  }
  void scatter_blocks(Builder& plan) const {
    for_others([&](int rail) { plan.step(from(input(rail)), to(peer(leader(rail)))); });
  }
  void gather_blocks(Builder& plan) const {
    for_others([&](int rail) { plan.step(from(peer(leader(rail))), to(output(rail))); });
  }

 private:
  [[nodiscard]] Place neighbour(int end, int ahead) const {
    return local.index == end % at_.layout->hosts() ? nowhere : peer(leader(mine(), ahead));
  }

  Position at_;
};

}  // namespace tutti::algorithms
