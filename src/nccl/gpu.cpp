#include "src/nccl/gpu.hpp"

#include <cuda_runtime_api.h>

#include "tutti/detail/core/error.hpp"

namespace tutti::nccl {

void take_current_gpu() {
  int driver_version = 0;
  if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0) return;
  // The call may come while another stream is being captured.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t result = cudaFree(nullptr);  // binds a context, unless the thread has one
  cudaThreadExchangeStreamCaptureMode(&mode);
  if (result == cudaSuccess) return;
  cudaGetLastError();
  if (result == cudaErrorNoDevice || result == cudaErrorStubLibrary) return;
  fail(tuttiUnhandledCudaError,
       "cannot use the GPU: {}. For host buffers alone, set CUDA_VISIBLE_DEVICES=-1.",
       cudaGetErrorString(result));
}

}  // namespace tutti::nccl
