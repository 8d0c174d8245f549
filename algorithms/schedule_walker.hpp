// Walks all ranks through their schedules with no real data, for the cost model and the verifier.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "algorithms/schedule.hpp"

namespace tutti {

// How far a lane has come.
struct Cursor {
  int rank = 0;
  int lane = 0;
  int tile = 0;  // keeps counting from one call to the next
  int step = 0;  // within the lane
  int repeat = 0;
};

// Runs steps by the executors' rules, with FIFOs of the least depth that an executor may have.
template <typename Message>
class ScheduleWalker {
 public:
  using Messages = std::span<Message* const>;
  struct Fifo {
    std::array<Message, kMinFifoDepth> slots{};
    unsigned sent = 0;
    unsigned received = 0;
  };
  struct Wait {
    Cursor cursor;
    int peer = -1;  // -1 if the lane waits for another lane
    bool for_slot = false;
  };

  // If `schedules` has only rank 0's, every other rank is taken to run the same steps relative to itself.
  ScheduleWalker(std::span<const Schedule> schedules, int ranks, int tiles, int calls)
      : schedules_(schedules), ranks_(ranks), tiles_(tiles), calls_(calls), cursors_(schedules.size()) {
    for (int rank = 0; rank < std::ssize(schedules); ++rank) {
      for (int lane = 0; lane < std::ssize(schedules[rank].lanes); ++lane) {
        cursors_[rank].push_back({rank, lane});
      }
    }
  }

  // From now on a step with independent repeats starts only when the peers of all of them are ready.
  void join_independent_repeats() { joins_repeats_ = true; }

  // Calls act(cursor, step, received, sent) for each step, with messages in the order of its places.
  // Returns the lanes that can never finish.
  template <typename Act>
  std::vector<Wait> run(Act act) {
    for (bool moved = true; moved;) {
      moved = false;
      waits_.clear();
      for (std::vector<Cursor>& lanes : cursors_) {
        for (Cursor& cursor : lanes) {
          while (cursor.tile < tiles_ * calls_ && take_step(cursor, act)) moved = true;
        }
      }
    }
    return waits_;
  }

  // Calls visit(sender, receiver) for each FIFO that still holds a message.
  template <typename Visit>
  void for_each_unread(Visit visit) const {
    for (const auto& [key, fifo] : fifos_) {
      if (fifo.sent != fifo.received) visit(key / kChannels / ranks_, key / kChannels % ranks_);
    }
  }

 private:
  template <typename Act>
  bool take_step(Cursor& cursor, Act& act) {
    const Lane& lane = schedules_[cursor.rank].lanes[cursor.lane];
    const Step& step = schedules_[cursor.rank].steps[lane.first_step + cursor.step];
    if (!may_start_tile(cursor, lane) || !may_start_repeats(cursor, lane, step)) return false;
    used_.clear();
    if (!acquire_fifos(cursor, lane, sources_of(step), false)) return false;
    const std::size_t received = used_.size();
    if (!acquire_fifos(cursor, lane, destinations_of(step), true)) return false;

    messages_.clear();
    for (Fifo* const fifo : used_) {
      unsigned& position = messages_.size() < received ? fifo->received : fifo->sent;
      messages_.push_back(&fifo->slots[position++ % kMinFifoDepth]);
    }
    act(cursor, step, Messages(messages_).first(received), Messages(messages_).subspan(received));

    if (pass_repeat(cursor, step, lane)) ++cursor.tile;
    return true;
  }

  // A rank starts a call only when all its lanes have ended the one before.
  bool may_start_tile(const Cursor& cursor, const Lane& lane) {
    const auto holds_back = [&](const Cursor& other) {
      return other.lane == lane.after ? other.tile <= cursor.tile
                                      : other.tile / tiles_ < cursor.tile / tiles_;
    };
    if (cursor.step > 0 || std::ranges::none_of(cursors_[cursor.rank], holds_back)) return true;
    waits_.push_back({cursor});
    return false;
  }

  bool may_start_repeats(Cursor cursor, const Lane& lane, const Step& step) {
    if (!joins_repeats_ || cursor.repeat > 0 || !has_independent_repeats(step)) return true;
    for (; cursor.repeat < step.repeats; ++cursor.repeat) {
      if (!acquire_fifos(cursor, lane, sources_of(step), false) ||
          !acquire_fifos(cursor, lane, destinations_of(step), true))
        return false;
    }
    return true;
  }

  // Adds to used_ the FIFOs of one side of a step. Returns false if one of them has no message, or no free
  // slot.
  bool acquire_fifos(const Cursor& cursor, const Lane& lane, std::span<const Place> places, bool sending) {
    bool ready = true;
    for_peers(places, cursor.repeat, ranks_, [&](int position) {
      if (!ready) return;
      const int peer = schedules_[cursor.rank].rank_at(position);
      Fifo& fifo = sending ? between(cursor.rank, peer, lane) : between(peer, cursor.rank, lane);
      ready = fifo.sent - fifo.received != (sending ? kMinFifoDepth : 0U);
      ready ? used_.push_back(&fifo) : waits_.push_back({cursor, peer, sending});
    });
    return ready;
  }

  Fifo& between(std::int64_t sender, std::int64_t receiver, const Lane& lane) {
    const std::int64_t pair =
        schedules_.size() == 1 ? (receiver - sender + ranks_) % ranks_ : sender * ranks_ + receiver;
    return fifos_[pair * kChannels + lane.channel];
  }

  std::span<const Schedule> schedules_;
  int ranks_;
  int tiles_;
  int calls_;
  bool joins_repeats_ = false;
  std::vector<std::vector<Cursor>> cursors_;
  std::unordered_map<std::int64_t, Fifo> fifos_;
  std::vector<Wait> waits_;
  std::vector<Fifo*> used_;
  std::vector<Message*> messages_;
};

}  // namespace tutti
