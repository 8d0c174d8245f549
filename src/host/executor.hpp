// Runs schedules on host memory. It never waits for long: a task goes as far as it can and is resumed later,
// so that one thread can advance a whole group.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "src/host/plans.hpp"
#include "src/host/tag_matcher.hpp"
#include "src/host/trace.hpp"

namespace tutti::host {

class Executor {
 public:
  Executor(Links& links, int rank, const Layout& layout, LinkCost within, LinkCost between,
           Preferences preferences, std::optional<CopyMethod> forced_copy);

  // Returns the call's plan if the fast path has done it all. Otherwise `stop` is where its task must begin.
  [[gnu::always_inline]] const Plan* try_fast_path(const Operation& operation, BriefWait wait,
                                                   FastPath::Stop& stop) {
    const Call& call = operation.call;
    if (call.tagged != 0 && (call.root == TUTTI_ANY_RANK || !tag_matcher_.may_bypass(call))) return nullptr;
    const Plan& plan = plans_.plan_for(call, operation.uneven != nullptr);
    if (!plan.fast_path || queue_of(call).first || (!plan.fast_path->is_compiled() && !compile(plan)))
      return nullptr;
    if (!plan.fast_path->run({operation, plan.tiling, plan.reduction, plan.reduce_kernel, scratch_, wait},
                             stop))
      return nullptr;
    if (call.tagged != 0) {
      tag_matcher_.count(call);
      if (operation.source) *operation.source = call.root;
    }
    return &plan;
  }
  // Fills in a fresh task, which must stay where it is until it has ended. Returns its algorithm, or null for
  // a send or receive.
  const Algorithm* start(const Operation& operation, Task& task, FastPath::Stop stop);
  // Takes each lane at most to the end of a tile, so that lanes and tasks share the thread. It visits only
  // the tasks whose turn has come, so a group costs time in proportion to its size. True if any moved.
  bool advance();
  // The tasks that start() and advance() have ended. The caller clears the list.
  std::vector<Task*>& ended() { return ended_; }

  // Brings the task's cursors, count of moves and loss up to date, for a review of its wait.
  void describe_wait(Task& task) const {
    if (!task.queue) tag_matcher_.describe_wait(task);
  }
  void add_waits(Waits& waits) const;

  // No collective before the one of this number is queued. It is 0 if none is.
  [[nodiscard]] std::uint32_t oldest_queued() const {
    return collectives_.first ? collectives_.first->call.number : 0;
  }

  Planner& planner() { return plans_.planner(); }
  [[nodiscard]] const TagMatcher& tag_matcher() const { return tag_matcher_; }
  // It must outlive all tasks.
  void trace_to(Trace* trace) { trace_ = trace; }

 private:
  // A peer's queues, by whether they are tagged and whether they receive. That of tagged receives stays
  // empty.
  using Queues = std::array<std::array<Queue, 2>, 2>;
  // The tiles of users' buffers that will be read next, to be fetched while results are streamed out.
  struct Lookahead {
    std::array<const std::byte*, 2> tiles{};
    [[nodiscard]] bool empty() const { return !tiles[0]; }
    void add(const std::byte* tile) { tiles = {tile, tiles[0]}; }
    const std::byte* take() { return std::exchange(tiles[0], std::exchange(tiles[1], nullptr)); }
  };
  class StepRun;

  Queue& queue_of(const Call& call) {
    return is_collective(call.kind) ? collectives_
                                    : peers_[call.root][call.tagged][call.kind == Kind::send ? 0 : 1];
  }
  bool compile(const Plan& plan);
  void start_schedule(const Operation& operation, Task& task);
  bool advance(Task& task);
  bool advance_schedule(Task& task);
  bool advance_lane(Task& task, const Lane& lane, int stripe, Task::Cursor& cursor);
  void trace_ended(std::size_t first);

  OpenLinks links_;
  int ranks_;
  Plans plans_;
  TagMatcher tag_matcher_;
  Trace* trace_ = nullptr;
  Queue collectives_;
  std::vector<Queues> peers_;
  std::vector<Queue*> busy_queues_;
  std::vector<Task*> ended_;
  Scratch scratch_;

  CopyChoosers output_choosers_;
  Lookahead lookahead_;

  // The step being run.
  Call header_;  // of its messages, if that is not the task's call
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> destinations_;
  std::vector<Link*> receivers_;
  std::vector<int> zero_copy_senders_;
  std::vector<Queue::Unflushed> senders_;
};

}  // namespace tutti::host
