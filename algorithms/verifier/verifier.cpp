#include "algorithms/verifier.hpp"

#include <map>

#include "algorithms/schedule_walker.hpp"
#include "algorithms/verifier/form.hpp"
#include "algorithms/verifier/memory.hpp"

namespace tutti {
namespace verifier {
namespace {

constexpr int kTiles = kMinFifoDepth + 1;  // enough to fill a FIFO
constexpr int kCalls = 2;
constexpr int kLongest = -1;  // the length of a member that names no uneven block

// A vector clock: for each lane of each rank, how many of its steps are known to have begun.
// It is left empty when no rank has two lanes, since nothing can then race.
using Clock = std::vector<int>;

void learn(Clock& clock, const Clock& other) {
  for (std::size_t k = 0; k < clock.size(); ++k) clock[k] = std::max(clock[k], other[k]);
}

struct Member {
  Symbol symbol = 0;
  int length = kLongest;  // identifies the block whose length the member has
};

struct Message {
  std::vector<Member> members;
  int sender = 0;
  int tile = 0;
  Clock clock;
};
using Messages = ScheduleWalker<Message>::Messages;

struct LaneState {
  int steps = 0;
  Clock clock;
  std::array<Clock, kTiles> after_tile;
};

struct RankState {
  std::vector<Memory> calls;
  std::array<LaneState, kMaxLanes> lanes;
};

std::string describe(const Cursor& at) {
  return fmt::format("rank {}: lane {}, step {}, repeat {}, tile {}", at.rank, at.lane, at.step, at.repeat,
                     at.tile);
}

class Proof {
 public:
  explicit Proof(const Claim& claim) : claim_(claim) {
    const auto has_lanes = [](const Schedule& schedule) { return schedule.lanes.size() > 1; };
    const Clock start(std::ranges::any_of(claim.schedules, has_lanes) ? ranks_ * kMaxLanes : 0);
    for (int rank = 0; rank < ranks_; ++rank) {
      for (int call = 0; call < kCalls; ++call)
        states_[rank].calls.emplace_back(claim, symbols_, rank, kTiles);
      for (LaneState& lane : states_[rank].lanes) lane.clock = start;
    }
  }

  void run() {
    ScheduleWalker<Message> walker(claim_.schedules, ranks_, kTiles, kCalls);
    walker.join_independent_repeats();
    const auto stuck = walker.run([&](const Cursor& at, const Step& step, Messages in, Messages out) {
      try {
        take_step(at, step, in, out);
      } catch (const Error& error) {
        flaw("{}: {}", describe(at), error.what());
      }
    });
    if (!stuck.empty()) {
      const auto& wait = stuck.front();
      if (wait.peer < 0) flaw("deadlock: {} waits for another lane", describe(wait.cursor));
      flaw("deadlock: {} waits for {} rank {}", describe(wait.cursor),
           wait.for_slot ? "a free slot in the FIFO to" : "a message from", wait.peer);
    }
  }

  void check_output(int rank) {
    const int blocks = blocks_in(Where::output, claim_, rank);
    for (const Memory& memory : states_[rank].calls) {
      for (int tile = 0; tile < kTiles; ++tile) {
        for (int block = 0; block < blocks; ++block) check_result(rank, block, memory.result(block, tile));
      }
    }
  }

 private:
  static void check_received(const Cursor& at, const Step& step, Messages received) {
    for (const Message* message : received) {
      if (message->tile != at.tile) flaw("gets tile {} from rank {}", message->tile, message->sender);
      if (std::ssize(message->members) != step.width) {
        flaw("has width {}, but rank {} sent {} members", step.width, message->sender,
             message->members.size());
      }
    }
  }

  void take_step(const Cursor& at, const Step& step, Messages received, Messages sent) {
    check_received(at, step, received);
    Access access = advance_clock(at, received);
    if (step.source_count == 1 && step.width == 1) access.readers = static_cast<int>(sent.size());
    for (Message* message : sent) {
      message->members.resize(step.width);
      message->sender = at.rank;
      message->tile = at.tile;
      message->clock = states_[at.rank].lanes[at.lane].clock;
    }
    Memory& memory = states_[at.rank].calls[at.tile / kTiles];
    for (access.member = 0; access.member < step.width; ++access.member) {
      const int offset = step.offset_of(access.member);
      const auto block = [&](const Place& place) {
        return claim_.schedules[at.rank].block_at(claim_.collective, place.where,
                                                  place.at(at.repeat, offset, ranks_));
      };
      const int length = uneven_ ? length_of(step, at.rank, block) : kLongest;

      parts_.clear();
      auto message = received.begin();
      for (const Place& place : sources_of(step)) {
        for (int k = 0; k < place.count; ++k) {
          parts_.push_back(place.where == Where::peer ? take(**message++, access.member, length)
                                                      : memory.read(place.where, block(place), access));
        }
      }
      const Symbol result = combine(step, length);
      for (const Place& place : destinations_of(step)) {
        if (place.where != Where::peer) memory.write(place.where, block(place), result, access);
      }
      for (Message* copy : sent) copy->members[access.member] = {result, length};
    }
  }

  // Only messages, `after` and a lane's own order put steps in order. A full FIFO does not, as it may be
  // deeper.
  Access advance_clock(const Cursor& at, Messages received) {
    auto& lanes = states_[at.rank].lanes;
    LaneState& lane = lanes[at.lane];
    Access access{.tile = at.tile % kTiles, .lane = at.lane};
    access.seen[at.lane] = ++lane.steps;
    if (lane.clock.empty()) return access;

    const int after = claim_.schedules[at.rank].lanes[at.lane].after;
    if (after >= 0) learn(lane.clock, lanes[after].after_tile[access.tile]);
    for (const Message* message : received) learn(lane.clock, message->clock);
    const auto own_rank = std::span(lane.clock).subspan(at.rank * kMaxLanes, kMaxLanes);
    own_rank[at.lane] = lane.steps;
    std::ranges::copy(own_rank, access.seen.begin());
    lane.after_tile[access.tile] = lane.clock;
    return access;
  }

  // The symbol that a block of that rank's output must hold or, in a reduction, one of that symbol's inputs.
  [[nodiscard]] Symbol origin_of(int rank, int block) const {
    const Kind kind = claim_.collective;
    // From an input with a block for each rank, a rank gets the block with its own number.
    int source_block = output_per_rank(kind) ? 0 : block;
    if (input_per_rank(kind)) source_block = rank;
    return symbols_.input(output_per_rank(kind) ? block : claim_.root, source_block);
  }

  // An id for the symbol's length. Two symbols surely have the same length only if their ids are equal.
  [[nodiscard]] int length_of(Symbol symbol) const {
    return output_per_rank(claim_.collective) ? symbol : symbols_.block_of(symbol);
  }

  // Uneven blocks differ in length, so a member may name only one of them.
  template <typename Block>
  int length_of(const Step& step, int rank, Block block) const {
    int length = kLongest;
    int named = 0;
    for (const auto places : {sources_of(step), destinations_of(step)}) {
      for (const Place& place : places) {
        if (place.where != Where::input && place.where != Where::output) continue;
        const int own = length_of(place.where == Where::input ? symbols_.input(rank, block(place))
                                                              : origin_of(rank, block(place)));
        if (length != kLongest && length != own)
          flaw("names blocks {} and {}, which may differ in length", named, block(place));
        length = own;
        named = block(place);
      }
    }
    if (length == kLongest && claim_.has(kUneven)) flaw("claims to take uneven blocks, but names no block");
    return length;
  }

  static Symbol take(const Message& message, int member, int length) {
    if (message.members[member].length != length) {
      flaw("may expect another length than rank {} sent, since they do not name the same block",
           message.sender);
    }
    return message.members[member].symbol;
  }

  Symbol combine(const Step& step, int length) {
    const bool combines = parts_.size() > 1;
    if (combines && !reduces(claim_.collective))
      flaw("combines sources in a collective that does not reduce");
    const Symbol result = combines ? symbols_.reduce(parts_) : parts_[0];
    const bool completes = combines && symbols_.contributions(result) == ranks_;
    if (step.finishes && !completes) flaw("is marked `finishes`, but does not complete the reduction");
    if (completes && !step.finishes) flaw("completes the reduction, but is not marked `finishes`");
    if (combines && claim_.single_pass && !(std::ssize(parts_) == ranks_ && std::ranges::is_sorted(parts_))) {
      flaw("claims to be single-pass, but does not reduce all inputs in rank order");
    }
    if (combines) check_group(completes);
    if (length != kLongest && length != length_of(result)) {
      flaw("gives {} the length of another block", symbols_.describe(result));
    }
    return result;
  }

  void check_group(bool completes) const {
    const int group = claim_.schedules[0].group;
    const bool takes_sums = completes && group < ranks_;
    const auto suits = [&](Symbol part) { return (symbols_.contributions(part) > 1) == takes_sums; };
    if (group == 0 || (std::ranges::all_of(parts_, suits) && (takes_sums || std::ssize(parts_) <= group)))
      return;
    flaw("claims groups of {}, but does not reduce {}", group,
         takes_sums ? "the groups' sums alone" : "only the inputs of one group");
  }

  void check_result(int rank, int block, Symbol found) {
    const Symbol wanted = origin_of(rank, block);
    const int source_block = symbols_.block_of(wanted);
    if (!reduces(claim_.collective)) {
      if (found == wanted) return;
      flaw("output block {} holds {}, not {}", block, symbols_.describe(found), symbols_.describe(wanted));
    }
    if (symbols_.block_of(found) != source_block || symbols_.contributions(found) != ranks_) {
      flaw("output block {} holds {}, not block {} reduced over {} ranks", block, symbols_.describe(found),
           source_block, ranks_);
    }
    const auto [first_rank, agreed] = first_results_.try_emplace(source_block, rank, found).first->second;
    if (found != agreed)
      flaw("output block {} is reduced in another order than on rank {}", block, first_rank);
  }

  const Claim& claim_;
  int ranks_ = static_cast<int>(claim_.schedules.size());
  bool uneven_ =
      claim_.has(kUneven) || (claim_.schedules[0].blocks > 1 && !has_block_per_rank(claim_.collective));
  Symbols symbols_{ranks_, claim_.schedules[0].blocks};
  std::vector<RankState> states_ = std::vector<RankState>(ranks_);
  std::vector<Symbol> parts_;
  std::map<int, std::pair<int, Symbol>> first_results_;
};

// Checks that every message is received. It runs one tile, because with more an extra message would show only
// as some other violation.
void check_drained(const Claim& claim) {
  ScheduleWalker<char> walker(claim.schedules, static_cast<int>(claim.schedules.size()), 1, 1);
  if (!walker.run([](auto&&...) {}).empty()) return;  // the full run reports the deadlock
  walker.for_each_unread([](auto sender, auto receiver) {
    flaw("rank {} leaves a message from rank {} unread", receiver, sender);
  });
}

template <typename Check>
void on_each_rank(const Claim& claim, Check check) {
  for (int rank = 0; rank < std::ssize(claim.schedules); ++rank) {
    try {
      check(rank);
    } catch (const Error& error) {
      flaw("rank {}: {}", rank, error.what());
    }
  }
}

std::optional<std::string> try_to_prove(const Claim& claim) try {
  const auto ranks = std::ssize(claim.schedules);
  if (ranks < 1 || ranks > TUTTI_MAX_RANKS) flaw("there are {} ranks, not 1 to {}", ranks, TUTTI_MAX_RANKS);
  if (claim.root < 0 || claim.root >= ranks) flaw("the root, rank {}, does not exist", claim.root);
  on_each_rank(claim, [&](int rank) { check_form(claim, rank); });
  check_drained(claim);
  Proof proof(claim);
  proof.run();
  on_each_rank(claim, [&](int rank) { proof.check_output(rank); });
  return std::nullopt;
} catch (const Error& error) {
  return error.what();
}

}  // namespace
}  // namespace verifier

Claim claim_of(const Algorithm& algorithm, const Layout& layout, int root) {
  return {algorithm.collective, root, algorithm.single_pass, all_schedules(algorithm, layout, root),
          algorithm.properties};
}

// A wrong step may also break a declared property. It is then the cause, so it is reported first.
std::optional<std::string> find_flaw(const Claim& claim) {
  const std::optional<std::string> flaw = verifier::try_to_prove(claim);
  if (!flaw) return std::nullopt;
  Claim plain = claim;
  plain.properties = kOverwritesSentInput;
  return verifier::try_to_prove(plain).value_or(*flaw);
}

}  // namespace tutti
