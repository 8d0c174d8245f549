// A block's 16 named barriers.
#pragma once

#include <vector>

#include "tests/gpu/model/warp.hpp"

namespace tutti::gpu_model {

class Barriers {
 public:
  explicit Barriers(int warps) : live_warps_(warps) {}

  // Takes note of a warp that has just reached a barrier or exited, and releases the warps that may go on.
  void account_for(Warp& warp);

 private:
  struct Barrier {
    int threads = 0;  // as in Arrival
    int arrived_warps = 0;
    bool any_vote = false;
    bool all_votes = true;
    Cycle last_arrival = 0;
    std::vector<Warp*> waiting;
  };

  void open_if_complete(Barrier& barrier) const;

  int live_warps_;
  std::array<Barrier, 16> barriers_;
};

}  // namespace tutti::gpu_model
