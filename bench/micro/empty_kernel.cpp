// What the GPU benchmark compares a small call with. nvcc compiles it, or the host compiler for the stand-in.
#include "cuda/kernel/device.hpp"

namespace tutti::bench {

TUTTI_KERNEL(do_nothing, 32, int, unused) { static_cast<void>(unused); }

const void* empty_kernel() { return reinterpret_cast<const void*>(do_nothing); }

}  // namespace tutti::bench
