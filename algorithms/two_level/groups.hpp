// The building blocks of the two-level algorithms. Neighbouring ranks form groups, which are hosts where that
// suits. Block b belongs to position b, its owner. Each group sums its part of a block on one member, the
// block's leader, and the owner sums the groups' sums. So an input is rounded twice, however many ranks there
// are.
#pragma once

#include <algorithm>
#include <cmath>

#include "algorithms/builder.hpp"
#include "algorithms/tiling.hpp"

namespace tutti::algorithms {

class Groups {
 public:
  static constexpr int kFewestRanks = 4;  // enough for two groups of two

  explicit Groups(Position at)
      : at_(at),
        size_(usual_size(*at.layout)),
        count_((at.ranks + size_ - 2) / size_),
        index_(std::min(at.rank / size_, count_ - 1)),
        own_(group(index_)) {}

  [[nodiscard]] Shape shape() const {
    return {.blocks = at_.ranks, .group = std::max(size_, group(count_ - 1).size)};
  }

  // Adds the steps of a reduce-scatter. The last one writes the sum of this rank's block to `result`. If
  // `result` names no block of a buffer, that step cannot tell a short block's length, so the groups' sums
  // must be `padded` to the longest.
  void reduce_scatter(Builder& plan, Destinations result, bool padded = false) const {
    for (int ahead = 1; ahead <= count_; ++ahead) {
      for_runs(ahead, [&](int first, int blocks) {
        for_other_members(blocks, [&](int member, int members) {
          plan.repeat(members, from(input(first + member + i)), to(peer(own_.first + member + i)));
        });
        if (member() >= blocks) return;
        const int block = first + member();
        const Sources inputs = from(members_before(), input(block), members_after());
        plan.step(inputs, to(block == at_.rank || padded ? scratch(0) : peer(block)));
        if (block != at_.rank && padded) plan.step(from(scratch(0)), to(peer(block)));
      });
    }
    plan.finish(from(leaders_before(), scratch(0), leaders_after(), last_leader()), result);
  }

  // Adds the steps of an all-gather that starts from this rank's block of the output.
  void all_gather(Builder& plan) const {
    plan.step(from(output(at_.rank)), to(leaders_after(), last_leader(), leaders_before()));
    for (int ahead = 0; ahead < count_; ++ahead) {
      for_runs(ahead, [&](int first, int blocks) {
        if (const int block = first + member(); block == at_.rank && ahead == 0) {
          plan.step(from(output(block)), to(members_after(), members_before()));
        } else if (member() < blocks) {
          plan.step(from(peer(block)), to(output(block), members_after(), members_before()));
        }
        for_other_members(blocks, [&](int member, int members) {
          plan.repeat(members, from(peer(own_.first + member + i)), to(output(first + member + i)));
        });
      });
    }
  }

 private:
  static constexpr int kLargestGroup = 64;  // bounds the peers of a step, as kMostGroups does

  // Equal groups share the work best, so a divisor is taken if one is near.
  static int near_square_root(int ranks) {
    const auto root = static_cast<int>(std::ceil(std::sqrt(ranks)));
    for (int size = root; size < std::min(2 * root, ranks); ++size) {
      if (ranks % size == 0) return size;
    }
    return root;
  }

  static int usual_size(const Layout& layout) {
    const int ranks = layout.ranks();
    const int on_a_host = layout.most_on_a_host();
    if (on_a_host == 1 || on_a_host >= ranks - 1) return near_square_root(ranks);
    if (on_a_host > kLargestGroup) return div_up(on_a_host, div_up(on_a_host, kLargestGroup));
    return on_a_host * div_up(ranks, on_a_host * kMostGroups);
  }

  // The positions of a group. The last group takes the remaining ranks, of which there are at least two.
  [[nodiscard]] Host group(int index) const {
    return {index * size_, index + 1 < count_ ? size_ : at_.ranks - index * size_};
  }
  [[nodiscard]] int member() const { return at_.rank - own_.first; }
  [[nodiscard]] Place members_before() const { return peers(own_.first, member()); }
  [[nodiscard]] Place members_after() const { return peers(at_.rank + 1, own_.size - 1 - member()); }

  // The leaders of this rank's block in the other groups.
  [[nodiscard]] Place leaders_before() const { return peers(member() % size_, index_, size_); }
  [[nodiscard]] Place leaders_after() const {
    return peers(at_.rank + size_, std::max(count_ - 2 - index_, 0), size_);
  }
  [[nodiscard]] Place last_leader() const {
    const Host last = group(count_ - 1);
    return last.has(at_.rank) ? nowhere : peer(last.first + member() % last.size);
  }

  // Calls visit(first, blocks) for the blocks of the group that lies `ahead`, in runs whose k-th block is led
  // by the k-th member of this rank's group.
  template <typename Visit>
  void for_runs(int ahead, Visit visit) const {
    const Host owners = group((index_ + ahead) % count_);
    for (int done = 0; done < owners.size; done += own_.size)
      visit(owners.first + done, std::min(own_.size, owners.size - done));
  }

  // Calls visit(member, members) for the first `count` members of this rank's group, apart from this rank.
  template <typename Visit>
  void for_other_members(int count, Visit visit) const {
    visit(member() + 1, std::max(count - 1 - member(), 0));
    visit(0, std::min(member(), count));
  }

  Position at_;
  int size_;
  int count_;
  int index_;
  Host own_;
};

}  // namespace tutti::algorithms
