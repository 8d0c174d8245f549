// What the parts of gpu_limits share.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>

#include "bench/measure.hpp"

namespace tutti::bench {

inline void require(cudaError_t result) {
  if (result != cudaSuccess) fail(tuttiUnhandledCudaError, "CUDA failed: {}", cudaGetErrorString(result));
}

template <typename Parameter>
void launch_kernel(const void* kernel, int blocks, int threads, Parameter parameter, cudaStream_t stream) {
  std::array<void*, 1> parameters = {&parameter};
  require(cudaLaunchKernel(kernel, dim3(blocks), dim3(threads), parameters.data(), 0, stream));
}

inline double median_of(int runs, const std::function<double()>& run) {
  std::vector<double> values(runs);
  std::ranges::generate(values, run);
  return percentile(values, 50);
}

// The machine, which must have a GPU. Call it before any use of CUDA.
inline Machine survey_with_gpu() {
  Machine machine = survey(true);
  if (machine.gpus.empty()) fail(tuttiInvalidUsage, "{}", machine.why_no_gpu);
  return machine;
}

// The one process of a meter that drives all ranks.
inline Process lone_process() {
  tuttiUniqueId id{};
  check(tuttiGetUniqueId(&id));
  return {.id = id};
}

// Sets TUTTI_GPU_TUNING for later communicators, on top of what the environment had. Make it before any
// thread starts, as it changes the environment.
class GpuTuning {
 public:
  GpuTuning() {
    if (const char* value = std::getenv(kName); value && *value) inherited_ = value;
    unsetenv(kName);
  }

  // Returns the whole setting.
  std::string set(const std::string& parameters) const {  // NOLINT(modernize-use-nodiscard): few need it
    std::string all = inherited_ + (inherited_.empty() || parameters.empty() ? "" : ",") + parameters;
    check(tuttiSetDefault(kName, all.empty() ? nullptr : all.c_str()));
    return all;
  }

 private:
  static constexpr const char* kName = "TUTTI_GPU_TUNING";
  std::string inherited_;
};

}  // namespace tutti::bench
