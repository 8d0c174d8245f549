#include "src/host/executor.hpp"

#include <cstring>
#include <span>

namespace tutti::host {

// One try at one repeat of a step, on one tile.
class Executor::StepRun {
 public:
  StepRun(Executor& executor, const Task& task, const Step& step, int channel, Task::Cursor& cursor)
      : executor_(executor),
        task_(task),
        step_(step),
        from_(step.sources, step.source_count),
        to_(step.destinations, step.destination_count),
        cursor_(cursor),
        channel_(channel),
        ranks_(executor.ranks_) {}

  // False, with nothing changed, if a peer is not ready.
  bool run() {
    if (!find_sources() || !find_destinations()) return false;
    for (int member = 0;;) {
      combine(length_of(member));
      if (++member == step_.width) break;
      move_to(member, from_, executor_.sources_.data());
      move_to(member, to_, executor_.destinations_.data());
    }
    for (Sender* sender : std::span(executor_.senders_.data(), sending_)) sender->commit(task_.call);
    for (Receiver* receiver : std::span(executor_.receivers_.data(), receiving_)) receiver->release();
    return true;
  }

 private:
  bool find_sources() {
    for (const Place& place : from_) {
      if (place.where != Where::peer) {
        if (place.where == Where::input) input_ = sources_;
        executor_.sources_[sources_++] = address_of(place, 0);
        note_user_block(place);
        continue;
      }
      for (int k = 0; k < place.count; ++k) {
        const int peer = place.at(cursor_.repeat, k, ranks_);
        Receiver& receiver = executor_.receiver_from(peer, channel_);
        const Message message = receiver.peek();
        if (!message.call) return held_up_by(peer);
        if (!matches(task_.call, *message.call)) [[unlikely]]
          throw Mismatch{peer, *message.call};
        executor_.sources_[sources_++] = message.data;
        executor_.receivers_[receiving_++] = &receiver;
      }
    }
    return true;
  }

  bool find_destinations() {
    for (const Place& place : to_) note_user_block(place);
    const int last = step_.width - 1;
    const std::size_t message_bytes = last * task_.tiling.pitch(cursor_.tile) + length_of(last);
    for (const Place& place : to_) {
      if (place.where != Where::peer) {
        executor_.destinations_[destinations_++] = address_of(place, 0);
        continue;
      }
      for (int k = 0; k < place.count; ++k) {
        const int peer = place.at(cursor_.repeat, k, ranks_);
        Sender& sender = executor_.sender_to(peer, channel_);
        std::byte* room = sender.reserve(message_bytes);
        if (!room) return held_up_by(peer);
        executor_.destinations_[destinations_++] = room;
        executor_.senders_[sending_++] = &sender;
      }
    }
    return true;
  }

  bool held_up_by(int peer) {
    cursor_.awaited = peer;
    return false;
  }

  void note_user_block(const Place& place) {
    if (!user_block_ && place.where <= Where::output) user_block_ = &place;
  }

  [[nodiscard]] int block_of(const Place& place, int member) const {
    return place.at(cursor_.repeat, step_.offset_of(member), ranks_);
  }

  [[nodiscard]] std::size_t length_of(int member) const {
    return user_block_ ? task_.tiling.length(block_of(*user_block_, member), cursor_.tile)
                       : task_.tiling.longest(cursor_.tile);
  }

  // The verifier proves that input is only read.
  [[nodiscard]] std::byte* address_of(const Place& place, int member) const {
    const int block = block_of(place, member);
    if (place.where == Where::scratch) return executor_.scratch() + block * task_.tiling.tile;
    std::byte* buffer = place.where == Where::input ? const_cast<std::byte*>(task_.input) : task_.output;
    return buffer + task_.tiling.offset(block, cursor_.tile);
  }

  template <typename Pointer>
  void move_to(int member, std::span<const Place> places, Pointer* pointer) const {
    for (const Place& place : places) {
      for (int k = 0; k < place.count; ++k, ++pointer) {
        *pointer = place.where == Where::peer ? *pointer + task_.tiling.pitch(cursor_.tile)
                                              : address_of(place, member);
      }
    }
  }

  void combine(std::size_t bytes) const {
    if (bytes == 0) return;
    const std::span sources(executor_.sources_.data(), sources_);
    const std::span destinations(executor_.destinations_.data(), destinations_);
    if (task_.reduction.scales_input && input_ != kNone) {
      std::byte* scaled = executor_.scratch() + kScratchSlots * executor_.slot_bytes_;
      scale(task_.call.type, task_.reduction.factor, sources[input_], scaled, bytes);
      sources[input_] = scaled;
    }
    if (sources.size() > 1)
      return task_.fold(sources, destinations, bytes, step_.finishes ? task_.reduction.last_divisor : 1);
    for (std::byte* destination : destinations) {
      if (destination != sources[0]) std::memcpy(destination, sources[0], bytes);
    }
  }

  static constexpr std::size_t kNone = -1;

  Executor& executor_;
  const Task& task_;
  const Step& step_;
  const std::span<const Place> from_;
  const std::span<const Place> to_;
  Task::Cursor& cursor_;
  const int channel_;
  const int ranks_;
  const Place* user_block_ = nullptr;
  std::size_t input_ = kNone;
  std::size_t sources_ = 0;
  std::size_t destinations_ = 0;
  std::size_t receiving_ = 0;
  std::size_t sending_ = 0;
};

Executor::Executor(Transport& transport, int rank, int ranks, Preferences preferences)
    : transport_(transport),
      ranks_(ranks),
      slot_bytes_(transport.slot_bytes()),
      plans_(rank, ranks, slot_bytes_, preferences),
      peers_(ranks),
      sources_(ranks + kMaxPlaces),
      destinations_(ranks + kMaxPlaces),
      receivers_(ranks),
      senders_(ranks) {}

const Algorithm* Executor::start(const Operation& operation, Task& task) {
  const Call& call = operation.call;
  const Plan& plan = plans_.plan_for(call);
  task.call = call;
  task.input = operation.input;
  task.output = operation.output;
  task.schedule = plan.schedule;
  task.tiling = plan.tiling;
  task.lanes_left = plan.schedule->lanes.size();
  if (reduces(call.kind)) {
    task.reduction =
        reduction_for(call, operation.premultiplier, ranks_, plan.algorithm->folds_once || ranks_ == 1);
    task.fold = fold_kernel(call.type, task.reduction.fold);
  }
  task.queue = &collectives_;
  if (call.kind == Kind::send) task.queue = &peers_[call.root].sends;
  if (call.kind == Kind::receive) task.queue = &peers_[call.root].receives;
  task.turn = task.queue->started++;
  return plan.algorithm;
}

bool Executor::advance(Task& task) {
  if (task.queue->finished != task.turn) return false;
  bool moved = false;
  Task::Cursor* cursor = task.cursors.data();
  for (const Lane& lane : task.schedule->lanes) moved |= advance_lane(task, lane, *cursor++);
  if (task.done()) ++task.queue->finished;
  return moved;
}

inline bool Executor::advance_lane(Task& task, const Lane& lane, Task::Cursor& cursor) {
  cursor.awaited = Task::kNobody;
  if (cursor.tile == task.tiling.tiles) return false;
  if (lane.after >= 0 && task.cursors[lane.after].tile <= cursor.tile) return false;
  for (bool moved = false;; moved = true) {
    const Step& step = task.schedule->steps[lane.first_step + cursor.step];
    if (!StepRun(*this, task, step, lane.channel, cursor).run()) return moved;
    if (++cursor.repeat < step.repeats) continue;
    cursor.repeat = 0;
    if (++cursor.step < lane.step_count) continue;
    cursor.step = 0;
    if (++cursor.tile == task.tiling.tiles) --task.lanes_left;
    return true;
  }
}

inline Sender& Executor::sender_to(int peer, int channel) {
  std::unique_ptr<Sender>& sender = peers_[peer].senders[channel];
  if (!sender) [[unlikely]]
    sender = transport_.sender_to(peer, channel);
  return *sender;
}

inline Receiver& Executor::receiver_from(int peer, int channel) {
  std::unique_ptr<Receiver>& receiver = peers_[peer].receivers[channel];
  if (!receiver) [[unlikely]]
    receiver = transport_.receiver_from(peer, channel);
  return *receiver;
}

std::byte* Executor::scratch() {
  if (scratch_.empty()) scratch_.resize((kScratchSlots + 1) * slot_bytes_);
  return scratch_.data();
}

}  // namespace tutti::host
