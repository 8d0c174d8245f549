// A build without CUDA refuses a machine with a GPU. It would take a program's device pointers for host
// memory, and crash.
#include <dlfcn.h>

#include "src/nccl/gpu.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::nccl {

void take_current_gpu() {
  static const bool machine_has_gpu = [] {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    const auto start = reinterpret_cast<int (*)(unsigned)>(driver ? dlsym(driver, "cuInit") : nullptr);
    return start && start(0) == 0;
  }();
  if (!machine_has_gpu) return;
  fail(
      tuttiInvalidUsage,
      "this machine has a GPU, but Tutti was built without CUDA. Build it with the CUDA Toolkit or, for host "
      "buffers alone, set CUDA_VISIBLE_DEVICES=-1.");
}

}  // namespace tutti::nccl
