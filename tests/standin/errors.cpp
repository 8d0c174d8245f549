// The last error, and the errors' names.
#include <algorithm>
#include <array>
#include <utility>

#include "tests/standin/runtime.hpp"

using namespace tutti::standin;

namespace {

struct Description {
  int error;
  const char* runtime_name;
  const char* driver_name;
  const char* text;
};

#define BOTH(runtime_name, driver_name, text) \
  Description { runtime_name, #runtime_name, #driver_name, text }
constexpr std::array descriptions{
    BOTH(cudaSuccess, CUDA_SUCCESS, "no error"),
    BOTH(cudaErrorInvalidValue, CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    BOTH(cudaErrorMemoryAllocation, CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    BOTH(cudaErrorInitializationError, CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    BOTH(cudaErrorInvalidConfiguration, CUDA_ERROR_INVALID_VALUE, "bad grid or block size"),
    BOTH(cudaErrorInsufficientDriver, CUDA_ERROR_UNKNOWN, "the driver is missing or too old"),
    BOTH(cudaErrorInvalidDeviceFunction, CUDA_ERROR_INVALID_HANDLE, "not a kernel"),
    BOTH(cudaErrorNoDevice, CUDA_ERROR_NO_DEVICE, "no GPU"),
    BOTH(cudaErrorInvalidDevice, CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    BOTH(cudaErrorDeviceUninitialized, CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    BOTH(cudaErrorNoKernelImageForDevice, CUDA_ERROR_NO_BINARY_FOR_GPU, "no code for this GPU"),
    BOTH(cudaErrorPeerAccessUnsupported, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
         "no peer access between these GPUs"),
    BOTH(cudaErrorOperatingSystem, CUDA_ERROR_OPERATING_SYSTEM, "a system call failed"),
    BOTH(cudaErrorInvalidResourceHandle, CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    BOTH(cudaErrorIllegalState, CUDA_ERROR_ILLEGAL_STATE, "not allowed in this state"),
    BOTH(cudaErrorSymbolNotFound, CUDA_ERROR_NOT_FOUND, "not found"),
    BOTH(cudaErrorNotReady, CUDA_ERROR_NOT_READY, "not ready"),
    BOTH(cudaErrorIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    BOTH(cudaErrorLaunchOutOfResources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the launch asks for too much"),
    BOTH(cudaErrorPeerAccessAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
         "peer access is already on"),
    BOTH(cudaErrorPeerAccessNotEnabled, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not on"),
    BOTH(cudaErrorHostMemoryAlreadyRegistered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
         "already registered"),
    BOTH(cudaErrorHostMemoryNotRegistered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "not registered"),
    BOTH(cudaErrorLaunchFailure, CUDA_ERROR_LAUNCH_FAILED, "launch failure"),
    BOTH(cudaErrorNotPermitted, CUDA_ERROR_NOT_PERMITTED, "not permitted"),
    BOTH(cudaErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    BOTH(cudaErrorStreamCaptureUnsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
         "not allowed during capture"),
    BOTH(cudaErrorStreamCaptureInvalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
         "an error spoilt the capture"),
    BOTH(cudaErrorStreamCaptureMerge, CUDA_ERROR_STREAM_CAPTURE_MERGE, "would merge two captures"),
    BOTH(cudaErrorStreamCaptureUnmatched, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
         "another stream began the capture"),
    BOTH(cudaErrorStreamCaptureUnjoined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    BOTH(cudaErrorStreamCaptureIsolation, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "depends on uncaptured work"),
    BOTH(cudaErrorStreamCaptureImplicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
         "a blocking stream is capturing"),
    BOTH(cudaErrorCapturedEvent, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture"),
    BOTH(cudaErrorStreamCaptureWrongThread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
         "another thread began the capture"),
    BOTH(cudaErrorUnknown, CUDA_ERROR_UNKNOWN, "unknown error")};
#undef BOTH

const Description& describe(int error) {
  const auto* found = std::ranges::find(descriptions, error, &Description::error);
  return found == descriptions.end() ? descriptions.back() : *found;
}

}  // namespace

cudaError_t cudaGetLastError() { return std::exchange(this_thread().last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return this_thread().last_error; }
const char* cudaGetErrorName(cudaError_t error) { return describe(error).runtime_name; }
const char* cudaGetErrorString(cudaError_t error) { return describe(error).text; }

CUresult cuGetErrorName(CUresult error, const char** pStr) {
  *pStr = describe(error).driver_name;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  *pStr = describe(error).text;
  return CUDA_SUCCESS;
}
