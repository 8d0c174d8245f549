// Work in flight: a graph of operations that one thread runs for all devices, in any order that it allows.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <vector>

#include "cuda/kernel/device.hpp"
#include "tests/standin/runtime.hpp"

namespace tutti::standin {

using Clock = std::chrono::steady_clock;

struct Kernel {
  const char* name;
  int max_threads;
  std::size_t argument_bytes;
  KernelBody body;
  std::map<int, int> loaded_in{};  // by device, the configuration in which it was loaded
};

// A kernel launch, an action, or neither: a mere point in a stream.
struct Work {
  const char* what = "";
  int device = 0;
  const Kernel* kernel = nullptr;
  int blocks = 0;
  int threads = 0;
  std::vector<std::byte> arguments{};
  std::function<void()> action{};
  bool callback = false;  // the action is the user's, so it runs on another thread, without the mutex
};

struct Operation;
using OperationPtr = std::shared_ptr<Operation>;

struct Operation {
  Work work;
  std::uint64_t id = 0;
  std::uintptr_t stream = 0;
  int obstacles = 0;
  std::vector<OperationPtr> after_start;
  std::vector<OperationPtr> after_end;
  std::vector<int> blocks_to_start;
  int blocks_to_end = 0;
  bool started = false;
  bool done = false;
  bool awaited = false;
  Clock::time_point time;  // of its issue, then of its end
};

// Null entries of `after` are skipped. Stream 0 is for work that belongs to no device.
OperationPtr submit(Work work, std::uintptr_t stream, const std::vector<OperationPtr>& after);
bool finished(const OperationPtr& operation);

// These release the mutex while they wait.
void await(const OperationPtr& operation);
void synchronise_device(int device);
void await_running_kernels();  // on all devices

}  // namespace tutti::standin
