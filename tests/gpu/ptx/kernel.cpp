// Gives the library the translated kernel, in place of cuda/kernel/kernel.cu.
#include "cuda/kernel/records.hpp"
#include "tests/gpu/ptx/thread.hpp"

const void* tutti::cuda::kernel() {
  static const void* const translated = ptx::find_kernel("run_schedules");
  return translated;
}
