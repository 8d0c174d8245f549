// Registering, loading and launching kernels.
#include <algorithm>
#include <cstring>
#include <span>

#include "tests/standin/streams.hpp"

using namespace tutti::standin;

namespace {

// Filled while libraries load, so it needs no mutex.
auto& kernels() { return immortal<std::map<const void*, Kernel>>(); }

// Loading is lazy, and waits for all that the device is running.
const Kernel& load(const void* function) {
  const auto found = kernels().find(function);
  require(found != kernels().end(), cudaErrorInvalidDeviceFunction);
  int& configuration = found->second.loaded_in[this_thread().device];
  if (configuration != runtime().configuration) {
    synchronise_device(this_thread().device);
    configuration = runtime().configuration;
  }
  return found->second;
}

int most_threads(const Kernel& kernel) {
  return std::min(kernel.max_threads, runtime().machine.block_threads);
}

void launch(const void* func, dim3 gridDim, dim3 blockDim, void** args, size_t sharedMem,
            cudaStream_t stream) {
  const auto target = find_stream(stream);
  require(target->device == this_thread().device, cudaErrorInvalidResourceHandle);
  const Kernel& kernel = load(func);
  if (gridDim.y * gridDim.z * blockDim.y * blockDim.z > 1 || sharedMem != 0)
    fault("only one-dimensional launches without dynamic shared memory are modelled");
  require(gridDim.x > 0 && gridDim.x <= INT32_MAX && blockDim.x > 0 &&
              blockDim.x <= static_cast<unsigned>(most_threads(kernel)),
          cudaErrorInvalidConfiguration);
  const auto* arguments = static_cast<const std::byte*>(out(args));
  runtime().last_arguments.assign(arguments, arguments + kernel.argument_bytes);
  enqueue(*target, {kernel.name, target->device, &kernel, static_cast<int>(gridDim.x),
                    static_cast<int>(blockDim.x), runtime().last_arguments});
}

bool asks_for_remote_domain(const cudaLaunchConfig_t& config) {
  require(config.attrs != nullptr || config.numAttrs == 0);
  bool remote = false;
  for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id == cudaLaunchAttributeIgnore) continue;
    if (attribute.id != cudaLaunchAttributeMemSyncDomain)
      fault("launch attribute " + std::to_string(attribute.id) + " is not modelled; add it to kernels.cpp");
    unsigned domain = 0;  // the enum cannot hold a wrong value
    std::memcpy(&domain, &attribute.val.memSyncDomain, sizeof domain);
    remote = domain == cudaLaunchMemSyncDomainRemote;
    require(remote || domain == cudaLaunchMemSyncDomainDefault);
  }
  return remote;
}

}  // namespace

bool tutti::standin::register_kernel(const void* address, const char* name, int max_threads,
                                     std::size_t argument_bytes, KernelBody body) {
  kernels().insert_or_assign(address, Kernel{name, max_threads, argument_bytes, body});
  return true;
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args, size_t sharedMem,
                             cudaStream_t stream) {
  return runtime_call([&] { launch(func, gridDim, blockDim, args, sharedMem, stream); });
}

// Code from nvcc 13, such as PyTorch's, launches through this. Its kernels cannot run here, and must not seem
// to. NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] cudaError_t __cudaLaunchKernel() {
  return runtime_call([] { require(false, cudaErrorInvalidDeviceFunction); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* func, void** args) {
  return runtime_call([&] {
    const bool remote = asks_for_remote_domain(out(config));
    launch(func, config->gridDim, config->blockDim, args, config->dynamicSmemBytes, config->stream);
    if (remote) ++runtime().remote_launches;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* func) {
  return runtime_call([&] { (out(attr) = {}).maxThreadsPerBlock = most_threads(load(func)); });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* numBlocks, const void* func, int blockSize,
                                                          size_t /*dynamicSMemSize*/) {
  return runtime_call([&] {
    require(blockSize > 0);
    out(numBlocks) = blockSize <= most_threads(load(func)) ? 1 : 0;
  });
}
