#include "tests/gpu/model/simulation.hpp"

#include <deque>
#include <map>

#include "tests/gpu/model/multiprocessor.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {
namespace {

// Multiprocessors take turns of this many cycles, so one sees another's store at most this early or late.
constexpr Cycle kTurnCycles = 128;

// A kernel may remember a reading of the GPUs' timer, so it must not go back between simulations.
std::uint64_t timer_nanoseconds = std::uint64_t{1} << 60;
constexpr std::uint64_t kIdleNanoseconds = 1'000'000'000;

struct Gpu {
  std::deque<const standin::Launch*> queue;
  std::deque<Multiprocessor> blocks;  // of the launch that is running
  Cycle end = 0;                      // of the launch before
};

class Simulation {
 public:
  Simulation(const Program& program, std::span<const standin::Launch> launches, const Conditions& conditions)
      : program_(program), conditions_(conditions), memory_(conditions.timing, conditions.uncached) {
    for (const standin::Launch& launch : launches) gpus_[launch.device].queue.push_back(&launch);
  }

  Cycle run() {
    const Timing& timing = conditions_.timing;
    const Cycle patience =
        cycles_in(100 + 10 * (timing.one_way + timing.round_trip + timing.fence + timing.pcie)) +
        static_cast<Cycle>(100 * (timing.l2 + timing.dram));
    bool busy = true;
    for (Cycle now = 0; busy; now += kTurnCycles) {
      if (now - last_progress_ > patience) report_hang(now);
      memory_.deliver_until(now + kTurnCycles / 2);
      busy = false;
      for (auto& [number, gpu] : gpus_) busy = take_turn(gpu, now + kTurnCycles) || busy;
    }
    memory_.deliver_until(std::numeric_limits<Cycle>::max());
    Cycle end = 0;
    for (const auto& [number, gpu] : gpus_) end = std::max(end, gpu.end);
    return end;
  }

 private:
  void start(Gpu& gpu, const standin::Launch& launch) {
    if (launch.blocks > kMultiprocessors)
      fail(tuttiInternalError, "a launch has {} blocks, and a GPU holds {}", launch.blocks, kMultiprocessors);
    for (int block = 0; block < launch.blocks; ++block)
      gpu.blocks.emplace_back(program_, memory_, launch, block, gpu.end, timer_nanoseconds);
    const std::optional<WarpName>& traced = conditions_.traced;
    if (traced && traced->gpu == launch.device && traced->block < launch.blocks)
      gpu.blocks[traced->block].trace(traced->warp);
  }

  // Returns whether the GPU has work left.
  bool take_turn(Gpu& gpu, Cycle end) {
    for (;;) {
      for (Multiprocessor& block : gpu.blocks) {
        block.run_until(end);
        last_progress_ = std::max(last_progress_, block.last_progress());
      }
      if (!std::ranges::all_of(gpu.blocks, &Multiprocessor::finished)) return true;
      for (const Multiprocessor& block : gpu.blocks) gpu.end = std::max(gpu.end, block.last_exit());
      gpu.blocks.clear();
      if (gpu.queue.empty()) return false;
      start(gpu, *gpu.queue.front());
      gpu.queue.pop_front();
    }
  }

  [[noreturn]] void report_hang(Cycle now) const {
    std::string places;
    for (const auto& [number, gpu] : gpus_) {
      const auto stuck = std::ranges::find(gpu.blocks, false, &Multiprocessor::finished);
      if (stuck != gpu.blocks.end()) places += "\n  " + stuck->describe();
    }
    fail(tuttiInternalError, "the kernel hangs: no warp has stored or exited from cycle {} to cycle {}{}",
         last_progress_, now, places);
  }

  const Program& program_;
  const Conditions& conditions_;
  GlobalMemory memory_;
  std::map<int, Gpu> gpus_;
  Cycle last_progress_ = 0;
};

}  // namespace

double simulate(const Program& program, std::span<const standin::Launch> launches,
                const Conditions& conditions) {
  if (!conditions.follows_at_once) timer_nanoseconds += kIdleNanoseconds;
  const Cycle cycles = Simulation(program, launches, conditions).run();
  timer_nanoseconds += nanoseconds_in(cycles);
  return static_cast<double>(cycles) / kCyclesPerMicrosecond;
}

}  // namespace tutti::gpu_model
