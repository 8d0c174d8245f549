// Takes the place of gpu.cpp in a build without CUDA.
#include "bench/workspace.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::bench {
namespace {

[[noreturn]] void refuse() {
  fail(tuttiInvalidUsage, "this build has no GPU support (install the CUDA Toolkit and build again)");
}

}  // namespace

std::unique_ptr<Workspace> gpu_workspace(std::span<const int>, std::size_t, std::size_t, bool) { refuse(); }
std::vector<Gpu> list_gpus() { refuse(); }

}  // namespace tutti::bench
