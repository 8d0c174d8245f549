#include "src/host/executor.hpp"

#include <algorithm>

#include "src/host/step_run.hpp"

namespace tutti::host {
namespace {

// A smaller output may still be in a cache when the program reads it, which no timing of the call would show.
constexpr std::size_t kLeastToStreamOut = 8 << 20;

// Ends the timing of a task's last tile, and chooses how its next one is written to the output.
void choose_output_copy(Task& task) {
  Task::OutputCopy& copy = task.output_copy;
  if (copy.choice.timed) copy.chooser->record(copy.choice.method, std::exchange(copy.time, {}), copy.bytes);
  copy.choice.timed = false;
  const std::uint64_t tile = task.cursors[0].tile;
  if (tile >= task.tiling.tiles) return;
  copy.bytes = task.tiling.longest(tile) * task.stripes;
  copy.choice = copy.chooser->next(copy.bytes, task.tiling.block);
}

}  // namespace

Executor::Executor(Links& links, int rank, const Layout& layout, LinkCost within, LinkCost between,
                   Preferences preferences, std::optional<CopyMethod> forced_copy)
    : links_(links, layout.ranks()),
      ranks_(layout.ranks()),
      plans_(rank, layout, within, between, preferences),
      tag_matcher_(links_, rank, ranks_),
      peers_(ranks_),
      scratch_(links.slot_bytes()),
      output_choosers_(forced_copy, kCachedCopies),
      sources_(ranks_ + kMaxPlaces),
      destinations_(ranks_ + kMaxPlaces),
      receivers_(ranks_),
      zero_copy_senders_(ranks_),
      senders_(ranks_) {}

bool Executor::compile(const Plan& plan) {
  if (trace_ || !plan.fast_path->wants_compiling()) return false;
  plan.fast_path->compile(*plan.schedule, plan.call.kind, ranks_,
                          [this](int peer, int channel) { return links_.if_open(peer, channel); });
  return plan.fast_path->is_compiled();
}

const Algorithm* Executor::start(const Operation& operation, Task& task, FastPath::Stop stop) {
  const Call& call = operation.call;
  task.call = call;
  task.input = operation.input;
  task.output = operation.output;
  task.running = true;
  if (call.tagged == 0) {
    start_schedule(operation, task);
    task.cursors[0].step = stop.step;
    task.cursors[0].repeat = stop.repeat;
  } else {
    task.tagged.source = operation.source;
    const std::size_t earlier = ended_.size();
    tag_matcher_.start(task, ended_);
    if (call.kind == Kind::receive) {
      if (trace_) trace_->resume(task);
      trace_ended(earlier);
      return nullptr;
    }
  }
  Queue& queue = *(task.queue = &queue_of(call));
  if (!queue.first) busy_queues_.push_back(&queue);
  (queue.first ? queue.last->next : queue.first) = &task;
  queue.last = &task;
  return task.algorithm;
}

void Executor::start_schedule(const Operation& operation, Task& task) {
  const Call& call = operation.call;
  const Plan& plan = plans_.plan_for(call, operation.uneven != nullptr);
  task.algorithm = plan.algorithm;
  task.schedule = plan.schedule;
  task.tiling = plan.tiling;
  task.stable_input = !operation.in_place || !plan.algorithm || !plan.algorithm->has(kOverwritesSentInput);
  task.in_place = operation.in_place;
  task.uneven = operation.uneven;
  task.stripes = static_cast<int>(std::min<std::uint64_t>(plan.schedule->stripes, task.tiling.tiles));
  for (int stripe = 1; stripe < task.stripes; ++stripe) task.cursors[stripe].tile = stripe;
  task.lanes_left = plan.schedule->lanes.size() * task.stripes;
  task.reduction = plan.reduction;
  if (call.op == Operator::premul_sum) task.reduction.factor = operation.premultiplier;
  task.reduce_kernel = plan.reduce_kernel;
  if (!task.output || task.tiling.block <= shm::kZeroCopyThreshold) return;
  const std::uint64_t bytes = std::max(operation.input_bytes(ranks_), operation.output_bytes(ranks_));
  task.output_copy.chooser = &output_choosers_.chooser_for(
      call.kind, bytes, kCachedCopies | (bytes >= kLeastToStreamOut ? bit_of(CopyMethod::stream) : 0));
}

bool Executor::advance() {
  bool moved = false;
  for (std::size_t i = 0; i < busy_queues_.size();) {
    Queue& queue = *busy_queues_[i];
    while (queue.first && advance(*queue.first)) {
      moved = true;
      if (queue.first->running) break;
      ended_.push_back(queue.first);
      if (trace_) trace_->finish(*queue.first);
      queue.first = queue.first->next;
    }
    if (queue.first) {
      ++i;
    } else {
      busy_queues_[i] = busy_queues_.back();
      busy_queues_.pop_back();
    }
  }
  const std::size_t earlier = ended_.size();
  moved |= tag_matcher_.pull(ended_);
  trace_ended(earlier);
  return moved;
}

// Notes the tagged receives that have just ended.
void Executor::trace_ended(std::size_t first) {
  for (; trace_ && first < ended_.size(); ++first) {
    trace_->resume(*ended_[first]);
    trace_->finish(*ended_[first]);
  }
}

bool Executor::advance(Task& task) try {
  if (task.loss) return false;
  if (trace_) [[unlikely]]
    trace_->resume(task);
  const bool moved = task.schedule ? advance_schedule(task) : tag_matcher_.push(task);
  task.moves += moved ? 1 : 0;
  return moved;
} catch (const LinkLost& loss) {
  // This counts as a move, so that the sleeps start short again. The notice that explains it is near.
  task.loss = loss;
  ++task.moves;
  return true;
}

inline bool Executor::advance_schedule(Task& task) {
  if (task.output_copy.chooser && task.output_copy.bytes == 0) choose_output_copy(task);
  bool moved = false;
  Task::Cursor* cursor = task.cursors.data();
  for (int stripe = 0; stripe < task.stripes; ++stripe) {
    for (const Lane& lane : task.schedule->lanes) moved |= advance_lane(task, lane, stripe, *cursor++);
  }
  std::vector<Queue::Unflushed>& unflushed = task.queue->unflushed;
  if (!unflushed.empty())
    moved |= std::erase_if(unflushed, [](const Queue::Unflushed& to) { return to.link->flush(); }) > 0;
  if (task.lanes_left > 0) return moved;
  if (unflushed.empty()) {
    task.running = false;
    return true;
  }
  task.cursors[0].awaited = unflushed.front().peer;
  task.cursors[0].receiving = false;
  task.cursors[0].link = unflushed.front().link;
  return moved;
}

inline bool Executor::advance_lane(Task& task, const Lane& lane, int stripe, Task::Cursor& cursor) {
  cursor.awaited = Task::kNobody;
  if (cursor.tile >= task.tiling.tiles) return false;
  if (lane.after >= 0 && task.cursors[lane.after].tile <= cursor.tile) return false;
  for (bool moved = false;; moved = true) {
    const Step& step = task.schedule->steps[lane.first_step + cursor.step];
    std::optional<CopyTimer> timer;
    if (task.output_copy.choice.timed) timer.emplace();
    const bool ran = StepRun(*this, task, step, lane.channel, stripe, cursor).run();
    if (ran && timer) task.output_copy.time += timer->elapsed();
    if (trace_) [[unlikely]]
      trace_->tried(task, cursor, step, ran);
    if (!ran) return moved;
    if (!pass_repeat(cursor, step, lane)) continue;
    cursor.tile += task.stripes;
    if (cursor.tile >= task.tiling.tiles) --task.lanes_left;
    if (task.output_copy.chooser && &cursor == task.cursors.data()) choose_output_copy(task);
    return true;
  }
}

void Executor::add_waits(Waits& waits) const {
  for (const Queue* queue : busy_queues_) {
    if (queue->first->loss) continue;
    for (const Task::Cursor& cursor : queue->first->cursors) {
      if (cursor.awaited != Task::kNobody && cursor.link) cursor.link->add_waits(waits, cursor.receiving);
    }
    for (const Queue::Unflushed& to : queue->unflushed) to.link->add_waits(waits, false);
  }
  tag_matcher_.add_waits(waits);
}

}  // namespace tutti::host
