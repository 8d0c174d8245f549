// What all parts of the stand-in share. One mutex guards everything but the running blocks.
#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "tests/standin/control.hpp"

namespace tutti::standin {

constexpr int most_devices = 16;
constexpr int poison = 0xA5;
constexpr std::size_t shared_bytes_per_block = 48 << 10;
using Devices = std::bitset<most_devices>;

struct Runtime {
  std::mutex mutex;
  Machine machine;
  Live live;
  Devices contexts;
  std::map<int, Devices> peers_enabled;  // by accessing device
  int stalled_device = -1;
  std::int64_t stalled_after = 0;
  std::int64_t launches = 0;
  std::int64_t remote_launches = 0;
  std::int64_t launched_blocks = 0;
  std::vector<std::byte> last_arguments;
  std::int64_t synchronisations = 0;
  std::uintptr_t last_handle = 0x1000;
  int configuration = 1;  // grows with each configure()
};
Runtime& runtime();

struct ThisThread {
  int device = 0;
  bool has_context = false;
  bool in_callback = false;
  std::string_view function;  // the call in progress
  std::int64_t calls = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
};
ThisThread& this_thread();

// Never destroyed, because the stand-in's threads outlive main().
template <class T>
T& immortal() {
  static T* const value = new T;
  return *value;
}

// Ends the call in progress with a cudaError_t or a CUresult, whose numbers agree.
struct Refusal {
  int error;
};
inline void require(bool condition, int error = cudaErrorInvalidValue) {
  if (!condition) throw Refusal{error};
}

// For what CUDA leaves undefined.
[[noreturn]] void fault(const std::string& message);

void require_device(int device);
void make_current(int device);
int gpu_of(int device);
Link link_between(int accessing_gpu, int owning_gpu);

enum class Needs : std::uint8_t { nothing, started_driver, driver, context };
void enter(std::string_view function, Needs needs);

// The frame of every exported function. The body throws a Refusal, and may return a status that is no error.
template <class Result, class Body>
Result guarded(std::string_view function, Needs needs, const Body& body) {
  const std::lock_guard lock(runtime().mutex);
  try {
    enter(function, needs);
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Result{};
    } else {
      return body();
    }
  } catch (const Refusal& refusal) {
    if constexpr (std::is_same_v<Result, cudaError_t>) this_thread().last_error = Result(refusal.error);
    return Result(refusal.error);
  }
}
template <class Body>
cudaError_t runtime_call(const Body& body, Needs needs = Needs::context,
                         const char* function = __builtin_FUNCTION()) {
  return guarded<cudaError_t>(function, needs, body);
}
template <class Body>
CUresult driver_call(const Body& body, Needs needs = Needs::started_driver,
                     const char* function = __builtin_FUNCTION()) {
  return guarded<CUresult>(function, needs, body);
}

template <class T>
T& out(T* parameter) {
  require(parameter != nullptr);
  return *parameter;
}

inline std::uintptr_t number(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
template <class Pointer = void*>
Pointer pointer_from(std::uintptr_t value) {
  return reinterpret_cast<Pointer>(value);  // NOLINT(performance-no-int-to-ptr): handles and device addresses
}

// Handles are never reused, so a stale one is always refused. PyTorch needs a stream's to be aligned.
template <class Handle, class Object, int Live::*count>
class Table {
 public:
  Handle add(std::shared_ptr<Object> object) {
    Handle handle;
    if constexpr (std::is_pointer_v<Handle>)
      handle = pointer_from<Handle>(++runtime().last_handle * 64);
    else
      handle = ++runtime().last_handle;
    objects_.emplace(handle, std::move(object));
    ++(runtime().live.*count);
    return handle;
  }
  [[nodiscard]] std::shared_ptr<Object> at(Handle handle) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), cudaErrorInvalidResourceHandle);
    return found->second;
  }
  void remove(Handle handle) {
    require(objects_.erase(handle) == 1, cudaErrorInvalidResourceHandle);
    --(runtime().live.*count);
  }

 private:
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

}  // namespace tutti::standin
