// The building blocks of the hierarchical algorithms. On each host one rank, the rail leader, moves a given
// block to and from other hosts. So a block enters a host once, and a host's ranks share the network traffic.
#pragma once

#include <algorithm>

#include "algorithms/builder.hpp"
#include "algorithms/tiling.hpp"

namespace tutti::algorithms {

// The ranks of this rank's host. `before` and `after` are those on either side of this rank.
struct Home : Host {
  int index;
  Place before;
  Place after;

  explicit Home(Position at)
      : Host(at.layout->host(at.layout->host_at(at.rank))),
        index(at.layout->host_at(at.rank)),
        before(peers(first, at.rank - first)),
        after(peers(at.rank + 1, first + size - 1 - at.rank)) {}
};

// A buffer is cut into one block for each rail: a chain of carriers, one on each host.
class Rails {
 public:
  static constexpr int kMost = 8;  // a host seldom has more NICs
  static constexpr int kNone = -1;

  const Home home;
  const int count;

  explicit Rails(Position at) : home(at), count(std::min(at.layout->fewest_on_a_host(), kMost)), at_(at) {}

  // The rail's leader on the host that lies `ahead` of this one. Leaders are spread over a host's sockets.
  [[nodiscard]] int carrier(int rail, int ahead = 0) const {
    const Host host = at_.layout->host(home.index + ahead);
    return host.first + rail * host.size / count;
  }
  // The rail that this rank leads, or kNone.
  [[nodiscard]] int mine() const {
    const int rail = div_up((at_.rank - home.first) * count, home.size);
    return rail < count && carrier(rail) == at_.rank ? rail : kNone;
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
      const int rail = ((at_.rank - home.first) * count / home.size + k) % count;
      if (rail != mine()) visit(rail);
    }
  }
  void deal(Builder& plan) const {
    for_others([&](int rail) { plan.step(from(input(rail)), to(peer(carrier(rail)))); });
  }
  void collect(Builder& plan) const {
    for_others([&](int rail) { plan.step(from(peer(carrier(rail))), to(output(rail))); });
  }

 private:
  [[nodiscard]] Place neighbour(int end, int ahead) const {
    return home.index == end % at_.layout->hosts() ? nowhere : peer(carrier(mine(), ahead));
  }

  Position at_;
};

}  // namespace tutti::algorithms
