#include "tests/gpu/model/warp.hpp"

#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {

Warp::Warp(int index_in_block, Mask lanes, int register_count)
    : index(index_in_block), registers(kFirstUniformRegister), active_(lanes), alive_(lanes) {
  Lanes poison;
  poison.fill(0xa5a5a5a5);
  registers.resize(register_count, poison);
  predicates[kTruePredicate] = kAllLanes;
}

void Warp::jump(Mask lanes, int target) {
  if (lanes == active_) {
    pc_ = target;
    return;
  }
  suspend({lanes, target});
  resume();
}

void Warp::jump_each(Mask lanes, const Lanes& targets) {
  while (lanes != 0) {
    const std::uint32_t target = targets[std::countr_zero(lanes)];
    Mask together = 0;
    for_each_lane(lanes, [&](int lane) { together |= targets[lane] == target ? 1U << lane : 0; });
    if (together == active_ && suspended_.empty()) return jump(together, target);
    suspend({together, static_cast<int>(target)});
    lanes &= ~together;
  }
  resume();
}

// A lane that spins must not starve the others, which may have the store that it waits for.
void Warp::yield() {
  if (!suspended_.empty()) resume(std::countr_zero(active_) + 1);
}

void Warp::exit(Mask lanes) {
  alive_ &= ~lanes;
  active_ &= ~lanes;
  resume();
}

void Warp::wait_for_convergence(Mask lanes, int barrier_register) {
  if (lanes == active_ && (registers[barrier_register][std::countr_zero(lanes)] & ~lanes) == 0) return;
  suspend({lanes, pc_, Wait::convergence, static_cast<std::uint32_t>(barrier_register)});
  resume();
}

void Warp::wait_for_lanes(Mask lanes, Mask expected) {
  if (lanes == alive_) return;
  suspend({lanes, pc_, Wait::lanes, expected});
  resume();
}

void Warp::wait_at_barrier(Mask lanes, const Arrival& wanted) {
  const bool joins = std::ranges::count(suspended_, Wait::barrier, &Path::wait) > 0;
  if (joins && arrival.barrier != wanted.barrier)
    fail(tuttiInternalError, "lanes of one warp wait at barriers {} and {}", arrival.barrier, wanted.barrier);
  const Mask earlier_votes = joins ? arrival.votes : 0;
  arrival = wanted;
  arrival.votes |= earlier_votes;
  suspend({lanes, pc_, Wait::barrier});
  resume();
}

void Warp::leave_barrier() {
  for (Path& path : suspended_) path.wait = Wait::nothing;
  status_ = Status::running;
  resume();
}

void Warp::suspend(const Path& path) {
  active_ &= ~path.lanes;
  suspended_.push_back(path);
}

// nvcc may use one convergence barrier at two depths of nesting, so its members also tell meetings apart.
void Warp::release_converged() {
  const auto members = [this](const Path& path) {
    return path.wait == Wait::lanes ? path.detail : registers[path.detail][std::countr_zero(path.lanes)];
  };
  for (const Path path : suspended_) {
    if (path.wait != Wait::convergence && path.wait != Wait::lanes) continue;
    const Mask expected = (members(path) | path.lanes) & alive_;
    Mask waiting = 0;
    for (const Path& other : suspended_)
      if (other.wait == path.wait && other.detail == path.detail && members(other) == members(path))
        waiting |= other.lanes;
    if ((expected & ~waiting) != 0) continue;
    for (Path& other : suspended_)
      if ((other.lanes & expected) != 0) other.wait = Wait::nothing;
  }
}

// Takes the runnable path whose lowest lane comes first from `first_lane` on, and all others at its
// instruction.
void Warp::resume(int first_lane) {
  if (active_ != 0) suspend({active_, pc_});
  release_converged();
  Mask leaders = 0;
  for (const Path& path : suspended_)
    if (path.wait == Wait::nothing) leaders |= path.lanes & -path.lanes;
  if (leaders == 0) {
    if (std::ranges::count(suspended_, Wait::barrier, &Path::wait) != std::ssize(suspended_))
      fail(tuttiInternalError, "the lanes of a warp wait for each other at different places");
    status_ = alive_ == 0 ? Status::exited : Status::at_barrier;
    return;
  }
  const int leader = (first_lane + std::countr_zero(std::rotr(leaders, first_lane))) % kLanes;
  pc_ = std::ranges::find_if(suspended_, [&](const Path& path) { return path.lanes >> leader & 1; })->pc;
  for (const Path& path : suspended_)
    if (path.wait == Wait::nothing && path.pc == pc_) active_ |= path.lanes;
  std::erase_if(suspended_, [this](const Path& path) { return (path.lanes & active_) != 0; });
}

}  // namespace tutti::gpu_model
