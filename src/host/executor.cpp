#include "src/host/executor.hpp"

#include <algorithm>
#include <cstring>
#include <span>

namespace tutti::host {
namespace {

constexpr std::size_t kLargerThanCache = 16 << 20;

// Whether, in place, no block of input is overwritten before the peer that was sent it has read it.
bool leaves_sent_input_alone(const Plan& plan) {
  const Kind kind = plan.call.kind;
  // Here a block that was sent comes back only as the result, for which the peer had to read it.
  if (kind == Kind::all_reduce) return plan.algorithm->symmetric && plan.schedule->blocks > 1;
  if (kind == Kind::reduce_scatter) return plan.algorithm->folds_once;
  return kind != Kind::reduce && kind != Kind::all_to_all;
}

}  // namespace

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
    for (const Place& place : from_) note_user_block(place);
    for (const Place& place : to_) note_user_block(place);
    if (!find_sources() || !find_destinations()) return false;
    if (sources_ == 1 && step_.width == 1 && !(task_.reduction.scales_input && input_ != kNone)) {
      pass_on(executor_.sources_[0],
              input_ != kNone ? task_.steady_input : executor_.sources_[0] == user_address());
    } else if (step_.width == 1 && length_of(0) >= kLeastToCopyOut && sending_ > 0) {
      combine_and_pass_on();
    } else {
      for (int member = 0;;) {
        combine({executor_.destinations_.data(), destinations_}, length_of(member));
        if (++member == step_.width) break;
        move_to(member, from_, executor_.sources_.data());
        move_to(member, to_, executor_.destinations_.data());
      }
      for (const Queue::Unflushed& to : senders()) note_commit(to, to.link->commit(task_.call));
    }
    for (Link* receiver : std::span(executor_.receivers_.data(), receiving_)) receiver->release();
    return true;
  }

 private:
  bool find_sources() {
    for (const Place& place : from_) {
      if (place.where != Where::peer) {
        if (place.where == Where::input) input_ = sources_;
        executor_.sources_[sources_++] = address_of(place, 0);
        continue;
      }
      for (int k = 0; k < place.count; ++k) {
        const int peer = task_.schedule->rank_at(place.at(cursor_.repeat, k, ranks_));
        Link* link = executor_.link_to(peer, channel_);
        const Message message = link ? link->peek(landing()) : Message{};
        if (!message.call) return held_up_by(peer, link, true);
        if (!matches(task_.call, *message.call)) [[unlikely]]
          throw Mismatch{peer, *message.call};
        executor_.sources_[sources_++] = message.data;
        executor_.receivers_[receiving_++] = link;
      }
    }
    return true;
  }

  bool find_destinations() {
    const int last = step_.width - 1;
    const std::size_t message_bytes = last * task_.tiling.pitch(cursor_.tile) + length_of(last);
    for (const Place& place : to_) {
      if (place.where != Where::peer) {
        executor_.destinations_[destinations_++] = address_of(place, 0);
        continue;
      }
      for (int k = 0; k < place.count; ++k) {
        const int peer = task_.schedule->rank_at(place.at(cursor_.repeat, k, ranks_));
        Link* link = executor_.link_to(peer, channel_);
        std::byte* room = link ? link->reserve(message_bytes) : nullptr;
        if (!room) return held_up_by(peer, link, false);
        executor_.destinations_[destinations_++] = room;
        executor_.senders_[sending_++] = {link, peer};
      }
    }
    return true;
  }

  // A large message that is only copied to the output may as well arrive there.
  [[nodiscard]] Landing landing() const {
    if (task_.tiling.block < kLeastToLand || from_.size() > 1 || from_[0].count > 1 || step_.width > 1 ||
        !user_block_)
      return {};
    return {&task_.call, address_of(*user_block_, 0), length_of(0)};
  }

  // A plain copy, which a link may send from where it lies.
  void pass_on(const std::byte* source, bool steady) {
    std::byte* shared_copy = nullptr;
    for (const Queue::Unflushed& to : senders()) {
      note_commit(to, sending_ > 1 ? to.link->commit_among_others(task_.call, source, steady, shared_copy)
                                   : to.link->commit_from(task_.call, source, steady));
    }
    std::byte* const* destination = executor_.destinations_.data();
    for (const Place& place : to_) {
      const auto copy = place.where == Where::output && task_.outgrows_cache ? stream_out : copy_out;
      if (place.where != Where::peer && *destination != source) copy(*destination, source, length_of(0));
      destination += place.count;
    }
  }

  // Folds into memory that this core has in its cache, and copies from there.
  void combine_and_pass_on() {
    std::byte* result = executor_.scratch() + (kScratchSlots + 1) * executor_.slot_bytes_;
    const auto output = std::ranges::find(to_, Where::output, &Place::where);
    const bool into_output = output != to_.end();
    if (into_output) result = address_of(*output, 0);
    combine({&result, 1}, length_of(0));
    pass_on(result, into_output && step_.finishes);
  }

  [[nodiscard]] const std::byte* user_address() const {
    return user_block_ ? address_of(*user_block_, 0) : nullptr;
  }

  [[nodiscard]] std::span<const Queue::Unflushed> senders() const {
    return {executor_.senders_.data(), sending_};
  }

  void note_commit(const Queue::Unflushed& to, bool flushed) const {
    std::vector<Queue::Unflushed>& unflushed = task_.queue->unflushed;
    if (!flushed && std::ranges::find(unflushed, to) == unflushed.end()) unflushed.push_back(to);
  }

  bool held_up_by(int peer, Link* link, bool receiving) {
    cursor_.awaited = peer;
    cursor_.link = link;
    cursor_.receiving = receiving;
    return false;
  }

  void note_user_block(const Place& place) {
    if (!user_block_ && place.where <= Where::output) user_block_ = &place;
  }

  [[nodiscard]] int block_of(const Place& place, int member) const {
    return task_.schedule->block_at(task_.call.kind, place.where,
                                    place.at(cursor_.repeat, step_.offset_of(member), ranks_));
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

  void combine(std::span<std::byte*> destinations, std::size_t bytes) const {
    if (bytes == 0) return;
    const std::span sources(executor_.sources_.data(), sources_);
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
  static constexpr std::size_t kLeastToLand = 4096;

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

void Executor::add_waits(const Task& task, Waits& waits) const {
  if (task.done()) return;
  if (task.letter) return mailroom_.add_waits(task, waits);
  if (task.queue->finished != task.turn) return;
  for (const Task::Cursor& cursor : task.cursors) {
    if (cursor.awaited != Task::kNobody && cursor.link) cursor.link->add_waits(waits, cursor.receiving);
  }
  for (const Queue::Unflushed& to : task.queue->unflushed) to.link->add_waits(waits, false);
}

Executor::Executor(Links& links, int rank, const Layout& layout, Fabric within, Fabric between,
                   Preferences preferences)
    : links_(links),
      ranks_(layout.ranks()),
      slot_bytes_(links.slot_bytes()),
      plans_(rank, layout, within, between, preferences),
      mailroom_(links, rank, ranks_),
      peers_(ranks_),
      sources_(ranks_ + kMaxPlaces),
      destinations_(ranks_ + kMaxPlaces),
      receivers_(ranks_),
      senders_(ranks_) {}

const Algorithm* Executor::start(const Operation& operation, Task& task) {
  const Call& call = operation.call;
  task.call = call;
  task.running = true;
  if (call.tagged != 0) [[unlikely]] {
    mailroom_.start(operation, task);
    return nullptr;
  }
  const Plan& plan = plans_.plan_for(call);
  task.algorithm = plan.algorithm;
  task.input = operation.input;
  task.output = operation.output;
  task.schedule = plan.schedule;
  task.tiling = plan.tiling;
  task.steady_input = !operation.in_place || leaves_sent_input_alone(plan);
  task.outgrows_cache = plan.tiling.total >= kLargerThanCache;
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
  // The call before this one has ended, so the links that it took are there.
  if (task.turn == task.queue->finished && !trace_) {
    shortcuts_[static_cast<std::size_t>(call.kind)].learn(
        plan, task.reduction, ranks_, [this](int peer, int channel) { return peers_[peer].links[channel]; });
  }
  return plan.algorithm;
}

bool Executor::advance_traced(Task& task) {
  if (task.letter || task.queue->finished == task.turn) trace_->resume(task);
  const bool moved = advance_plainly(task);
  if (task.done()) trace_->finish(task);
  return moved;
}

bool Executor::advance_plainly(Task& task) {
  if (task.letter) [[unlikely]]
    return mailroom_.advance(task);
  if (task.queue->finished != task.turn) return false;
  bool moved = false;
  Task::Cursor* cursor = task.cursors.data();
  for (const Lane& lane : task.schedule->lanes) moved |= advance_lane(task, lane, *cursor++);
  std::vector<Queue::Unflushed>& unflushed = task.queue->unflushed;
  if (!unflushed.empty())
    moved |= std::erase_if(unflushed, [](const Queue::Unflushed& to) { return to.link->flush(); }) > 0;
  if (task.lanes_left > 0) return moved;
  if (unflushed.empty()) {
    task.running = false;
    ++task.queue->finished;
  } else {
    task.cursors[0].awaited = unflushed.front().peer;
    task.cursors[0].link = nullptr;
  }
  return moved;
}

inline bool Executor::advance_lane(Task& task, const Lane& lane, Task::Cursor& cursor) {
  cursor.awaited = Task::kNobody;
  if (cursor.tile == task.tiling.tiles) return false;
  if (lane.after >= 0 && task.cursors[lane.after].tile <= cursor.tile) return false;
  for (bool moved = false;; moved = true) {
    const Step& step = task.schedule->steps[lane.first_step + cursor.step];
    const bool ran = StepRun(*this, task, step, lane.channel, cursor).run();
    if (trace_) [[unlikely]]
      trace_->tried(task, cursor, step, ran);
    if (!ran) return moved;
    if (++cursor.repeat < step.repeats) continue;
    cursor.repeat = 0;
    if (++cursor.step < lane.step_count) continue;
    cursor.step = 0;
    if (++cursor.tile == task.tiling.tiles) --task.lanes_left;
    return true;
  }
}

inline Link* Executor::link_to(int peer, int channel) {
  Link*& link = peers_[peer].links[channel];
  if (!link) [[unlikely]]
    link = links_.link(peer, channel);
  return link;
}

std::byte* Executor::scratch() {
  if (scratch_.empty()) scratch_.resize((kScratchSlots + 2) * slot_bytes_);
  return scratch_.data();
}

}  // namespace tutti::host
