#pragma once

#include <sched.h>

#include <chrono>
#include <cstdint>

namespace tutti::host {

// How scarce CPU time is, which decides whether a waiting rank spins, yields or sleeps.
enum class CpuPressure : std::uint8_t {
  dedicated,       // each rank has a core, so spinning costs nothing
  oversubscribed,  // the awaited rank may need this very core
  throttled        // the CPU quota is short, and all ranks are frozen once it is spent
};

// One communicator's view of its machine, which has `ranks` of its ranks that may run on `cores` cores. A
// small communicator is as crowded as any other that the process has when it is made, such as the one it is
// split from.
class Crowding {
 public:
  Crowding(int ranks, int cores);
  Crowding(const Crowding&) = delete;
  ~Crowding();

  [[nodiscard]] CpuPressure pressure() const { return pressure_; }

 private:
  bool outnumbers_cores_;
  CpuPressure pressure_;
};

// Another job's ranks may need the core too. So each thread also learns from its yields whether some other
// thread was waiting.
bool shares_core();
inline bool is_crowded(CpuPressure pressure) {
  return pressure == CpuPressure::oversubscribed || (pressure == CpuPressure::dedicated && shares_core());
}
void yield_and_learn();
inline void yield_core(CpuPressure pressure) {
  pressure == CpuPressure::oversubscribed ? static_cast<void>(sched_yield()) : yield_and_learn();
}
// A peer on this core soon yields it back, but another program keeps it for a whole time slice. After that,
// sleeping is better for a while, since a sleeper gets the core as soon as it wakes.
bool yielding_pays(std::chrono::steady_clock::time_point now);

}  // namespace tutti::host
