#include "src/host/executor.hpp"

#include <algorithm>

#include "src/host/step_run.hpp"

namespace tutti::host {
namespace {

constexpr std::size_t kLargerThanCache = 8 << 20;

}  // namespace

void Executor::add_waits(const Task& task, Waits& waits) const {
  if (task.done()) return;
  if (task.tag_request) return tag_matcher_.add_waits(task, waits);
  if (task.queue->finished != task.turn) return;
  for (const Task::Cursor& cursor : task.cursors) {
    if (cursor.awaited != Task::kNobody && cursor.link) cursor.link->add_waits(waits, cursor.receiving);
  }
  for (const Queue::Unflushed& to : task.queue->unflushed) to.link->add_waits(waits, false);
}

Executor::Executor(Links& links, int rank, const Layout& layout, LinkCost within, LinkCost between,
                   Preferences preferences)
    : links_(links),
      ranks_(layout.ranks()),
      slot_bytes_(links.slot_bytes()),
      plans_(rank, layout, within, between, preferences),
      tag_matcher_(links, rank, ranks_),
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
    tag_matcher_.start(operation, task);
    return nullptr;
  }
  const Plan& plan = plans_.plan_for(call, operation.uneven != nullptr);
  task.algorithm = plan.algorithm;
  task.input = operation.input;
  task.output = operation.output;
  task.schedule = plan.schedule;
  task.tiling = plan.tiling;
  task.stable_input = !operation.in_place || !plan.algorithm->has(kOverwritesSentInput);
  task.in_place = operation.in_place;
  task.uneven = operation.uneven;
  task.outgrows_cache =
      std::max(operation.input_bytes(ranks_), operation.output_bytes(ranks_)) >= kLargerThanCache;
  task.lanes_left = plan.schedule->lanes.size();
  if (reduces(call.kind)) {
    task.reduction = reduction_for(call, operation.premultiplier, ranks_, plan.schedule->group);
    task.reduce_kernel = find_reduce_kernel(call.type, task.reduction.reduce_op);
  }
  task.queue = &collectives_;
  if (call.kind == Kind::send) task.queue = &peers_[call.root].sends;
  if (call.kind == Kind::receive) task.queue = &peers_[call.root].receives;
  if (task.queue == &collectives_ && oldest_queued() == 0) oldest_collective_ = call.number;
  task.turn = task.queue->started++;
  // The call before this one has ended, so the links that it took are there.
  if (task.turn == task.queue->finished && !trace_ && !task.uneven) {
    fast_paths_[static_cast<std::size_t>(call.kind)].learn(
        plan, task.reduction, ranks_, [this](int peer, int channel) { return peers_[peer].links[channel]; });
  }
  return plan.algorithm;
}

bool Executor::advance_traced(Task& task) {
  if (task.tag_request || task.queue->finished == task.turn) trace_->resume(task);
  const bool moved = advance_plainly(task);
  if (task.done()) trace_->finish(task);
  return moved;
}

bool Executor::advance_plainly(Task& task) {
  if (task.tag_request) [[unlikely]]
    return tag_matcher_.advance(task);
  if (task.queue->finished != task.turn) return false;
  if (task.queue == &collectives_) oldest_collective_ = task.call.number;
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
    task.cursors[0].receiving = false;
    task.cursors[0].link = unflushed.front().link;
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
    if (!pass_repeat(cursor, step, lane)) continue;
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
