#include "tests/gpu/model/launches.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <mutex>

#include "cuda/kernel/device.hpp"
#include "tests/gpu/model/simulation.hpp"

namespace tutti::cuda {

// The stand-in needs only an address to know the kernel by.
const void* kernel() {
  static const char address = 0;
  return &address;
}

}  // namespace tutti::cuda

namespace tutti::gpu_model {
namespace {

const Program* installed_program = nullptr;
std::mutex gathering_mutex;
std::vector<standin::Launch>* gathered = nullptr;

void gather_into(std::vector<standin::Launch>* launches) {
  const std::lock_guard lock(gathering_mutex);
  gathered = launches;
}

// This runs on a thread of the stand-in, which has no caller to take an exception.
void take_launch(const standin::Launch& launch) {
  const std::lock_guard lock(gathering_mutex);
  if (gathered) return gathered->push_back(launch);
  try {
    simulate(*installed_program, {&launch, 1}, {timing_for("zero", "")});
  } catch (const std::exception& error) {
    fmt::print(stderr, "gpu-model: in a launch outside the timed call: {}\n", error.what());
    std::_Exit(1);
  }
}

}  // namespace

void install_program(const Program& program, int gpus) {
  installed_program = &program;
  standin::Machine machine = standin::machine();
  machine.devices = gpus;
  machine.resident_blocks = kMultiprocessors;
  machine.block_threads = program.max_threads;
  standin::configure(machine);
  standin::register_kernel(cuda::kernel(), "the machine code", program.max_threads, program.parameter_bytes,
                           nullptr);
  standin::divert_launches(take_launch);
}

std::vector<standin::Launch> gather_launches(const std::function<void()>& work) {
  std::vector<standin::Launch> launches;
  gather_into(&launches);
  try {
    work();
  } catch (...) {
    gather_into(nullptr);
    throw;
  }
  gather_into(nullptr);
  return launches;
}

}  // namespace tutti::gpu_model
