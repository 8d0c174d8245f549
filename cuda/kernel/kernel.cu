#include "cuda/kernel/interpreter.hpp"

namespace tutti::cuda {

TUTTI_KERNEL(run_schedules, kMaxThreads, Arguments, arguments) { run_block(arguments); }

const void* kernel() { return reinterpret_cast<const void*>(run_schedules); }

}  // namespace tutti::cuda
