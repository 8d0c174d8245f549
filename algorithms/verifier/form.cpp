#include "algorithms/verifier/form.hpp"

#include <algorithm>
#include <numeric>

#include "algorithms/verifier/flaw.hpp"

namespace tutti::verifier {
namespace {

class Form {
 public:
  Form(const Claim& claim, int rank)
      : claim_(claim), schedule_(claim.schedules[rank]), rank_(rank), ranks_(std::ssize(claim.schedules)) {}

  void check() {
    check_shape();
    if (schedule_.lanes.empty() || schedule_.lanes.size() > kMaxLanes) {
      flaw("has {} lanes, not 1 to {}", schedule_.lanes.size(), kMaxLanes);
    }
    if (claim_.has(kStriped) && (schedule_.lanes.size() > 1 || schedule_.lanes[0].channel != 0))
      flaw("claims that it can be striped, but does not have just one lane, on channel 0");
    for (lane_ = 0; lane_ < std::ssize(schedule_.lanes); ++lane_) check_lane(schedule_.lanes[lane_]);
  }

 private:
  // The lane and the side of a step that last used the FIFO to, or from, a peer.
  struct User {
    int lane = -1;
    int side = -1;
  };
  using Users = std::vector<std::array<User, kPairChannel>>;

  void check_shape() const {
    const Schedule& first = claim_.schedules[0];
    if (schedule_.blocks != first.blocks || schedule_.widest != first.widest) {
      flaw("blocks and widest are {} and {}, but rank 0 has {} and {}", schedule_.blocks, schedule_.widest,
           first.blocks, first.widest);
    }
    if (schedule_.group != first.group)
      flaw("has groups of {}, but rank 0 of {}", schedule_.group, first.group);
    if (claim_.has(kUneven) && claim_.collective == Kind::all_to_all && schedule_.widest > 1)
      flaw("puts several blocks in a message, whose lengths only their own ranks know");
    if (schedule_.order != first.order) flaw("orders the ranks otherwise than rank 0");
    std::vector<int> all(ranks_);
    std::iota(all.begin(), all.end(), 0);
    if (rank_ == 0 && !first.order.empty() && !std::ranges::is_permutation(first.order, all))
      flaw("has an order that does not name each rank once");
    const int fewest = has_block_per_rank(claim_.collective) ? ranks_ : 1;
    if (schedule_.blocks < fewest || schedule_.blocks > ranks_) {
      flaw("cuts the buffer into {} blocks, not {} to {}", schedule_.blocks, fewest, ranks_);
    }
  }

  void check_lane(const Lane& lane) {
    if (lane.step_count < 1) flaw("lane {} is empty", lane_);
    if (lane.first_step < 0 || lane.first_step + lane.step_count > std::ssize(schedule_.steps)) {
      flaw("lane {} names steps that do not exist", lane_);
    }
    if (lane.channel < 0 || lane.channel >= kPairChannel) {
      flaw("lane {} uses channel {}, which is not for collectives", lane_, lane.channel);
    }
    if (lane.after < -1 || lane.after >= std::ssize(schedule_.lanes)) {
      flaw("lane {} comes after lane {}, which does not exist", lane_, lane.after);
    }
    for (int index = 0; index < lane.step_count; ++index) {
      try {
        check_step(schedule_.steps[lane.first_step + index]);
      } catch (const Error& error) {
        flaw("lane {}, step {}: {}", lane_, index, error.what());
      }
    }
  }

  void check_step(const Step& step) {
    for (const int places : {step.source_count, step.destination_count}) {
      if (places < 1 || places > kMaxPlaces)
        flaw("has {} places on one side, not 1 to {}", places, kMaxPlaces);
    }
    if (step.repeats < 1 || step.repeats > ranks_) flaw("has {} repeats, not 1 to {}", step.repeats, ranks_);
    if (step.width < 1 || step.width > schedule_.widest) {
      flaw("has width {}, but widest is {}", step.width, schedule_.widest);
    }
    if (step.run < 0 || step.offset_of(step.width - 1) >= ranks_)
      flaw("has members that span over {} blocks", ranks_);
    if (std::ranges::count(sources_of(step), Where::input, &Place::where) > 1) flaw("names input twice");
    if (std::ranges::count(destinations_of(step), Where::input, &Place::where) > 0) flaw("writes to input");
    for (int repeat = 0; repeat < step.repeats; ++repeat) {
      check_side(step, sources_of(step), repeat, receivers_);
      check_side(step, destinations_of(step), repeat, senders_);
    }
  }

  void check_side(const Step& step, std::span<const Place> places, int repeat, Users& users) {
    ++side_;
    for (const Place& place : places) {
      const int most = place.where == Where::peer ? ranks_ : 1;
      if (place.index < 0 || place.index >= ranks_ || place.count < 1 || place.count > most ||
          place.stride < -1 || place.stride > 1 || place.spacing < 1 ||
          (place.where == Where::peer ? (place.count - 1) * place.spacing >= ranks_ : place.spacing != 1)) {
        flaw("has a malformed {} place: index {}, count {}, stride {}", name_of(place.where), place.index,
             place.count, int{place.stride});
      }
      if (place.where == Where::peer) {
        for (int k = 0; k < place.count; ++k)
          check_peer(schedule_.rank_at(place.at(repeat, k, ranks_)), users);
      } else {
        check_blocks(step, place, repeat);
      }
    }
  }

  void check_peer(int peer, Users& users) const {
    if (peer == rank_) flaw("names itself as a peer");
    const int channel = schedule_.lanes[lane_].channel;
    User& user = users[peer].at(channel);
    if (user.side == side_) flaw("names rank {} twice on one side", peer);
    if (user.lane >= 0 && user.lane != lane_) {
      flaw("shares channel {} with lane {} for rank {}", channel, user.lane, peer);
    }
    user = {lane_, side_};
  }

  void check_blocks(const Step& step, const Place& place, int repeat) const {
    const int blocks = blocks_in(place.where, claim_, rank_);
    if (blocks == 0) flaw("names {}, which is null on this rank", name_of(place.where));
    for (int member = 0; member < step.width; ++member) {
      const int block = place.at(repeat, step.offset_of(member), ranks_);
      if (block >= blocks)
        flaw("names {} block {}, but there are only {}", name_of(place.where), block, blocks);
    }
  }

  const Claim& claim_;
  const Schedule& schedule_;
  int rank_;
  int ranks_;
  int lane_ = 0;
  int side_ = 0;  // numbers each side of each repeat
  Users senders_ = Users(ranks_);
  Users receivers_ = Users(ranks_);
};

// A rank's steps as the cost model sees them, with each peer named by its distance from the rank.
std::vector<std::vector<int>> moves_of(const Schedule& schedule, int rank, int ranks) {
  const auto own =
      schedule.order.empty() ? rank : std::ranges::find(schedule.order, rank) - schedule.order.begin();
  std::vector<std::vector<int>> moves;
  moves.reserve(schedule.lanes.size() + schedule.steps.size());
  for (const Lane& lane : schedule.lanes) moves.push_back({lane.step_count, lane.channel, lane.after});
  for (const Step& step : schedule.steps) {
    moves.push_back({step.repeats, step.width});
    for (int repeat = 0; repeat < step.repeats; ++repeat) {
      for (const auto places : {sources_of(step), destinations_of(step)}) {
        std::vector<int>& distances = moves.emplace_back();
        for_peers(places, repeat, ranks,
                  [&](int peer) { distances.push_back((peer + ranks - own) % ranks); });
        std::ranges::sort(distances);
      }
    }
  }
  return moves;
}

}  // namespace

void check_form(const Claim& claim, int rank) {
  Form(claim, rank).check();
  const auto ranks = static_cast<int>(claim.schedules.size());
  if (claim.has(kSymmetric) &&
      moves_of(claim.schedules[rank], rank, ranks) != moves_of(claim.schedules[0], 0, ranks))
    flaw("claims to be symmetric, but takes other steps than rank 0");
}

int blocks_in(Where buffer, const Claim& claim, int rank) {
  const Schedule& schedule = claim.schedules[rank];
  if (buffer == Where::scratch) return kScratchSlots * schedule.widest;
  const Kind kind = claim.collective;
  if (!(buffer == Where::input ? uses_input : uses_output)(kind, rank == claim.root)) return 0;
  const bool smaller = has_block_per_rank(kind) && !has_block_per_rank(kind, buffer);
  return smaller ? 1 : schedule.blocks;
}

}  // namespace tutti::verifier
