// Finding driver functions through the runtime.
#include <dlfcn.h>

#include "tests/standin/runtime.hpp"

using namespace tutti::standin;

namespace {

// The newest form that `version` knows, so a caller that asks for the wrong version gets the wrong prototype.
void* find_driver_function(const std::string& name, unsigned version) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(find_driver_function), &self);
  void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  const bool second_form = name == "cuMemGetAddressRange" || (name == "cuCtxGetDevice" && version >= 13000);
  void* function =
      name.starts_with("cuda") ? nullptr : dlsym(library, (second_form ? name + "_v2" : name).c_str());
  dlclose(library);
  return function;
}

}  // namespace

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr, unsigned cudaVersion,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* driverStatus) {
  return runtime_call([&] {
    require(symbol != nullptr && cudaVersion <= CUDA_VERSION);
    out(funcPtr) = find_driver_function(symbol, cudaVersion);
    if (driverStatus)
      *driverStatus = *funcPtr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  });
}
