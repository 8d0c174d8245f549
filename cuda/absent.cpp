// The GPU path of a build without the CUDA Toolkit.
#include "cuda/engine.hpp"

namespace tutti::cuda {
namespace {

[[noreturn]] void refuse() {
  fail(tuttiInvalidUsage,
       "this build of Tutti has no GPU support. Install the CUDA Toolkit and build it again.");
}

}  // namespace

bool driver_installed() { return false; }
Location locate(const void* /*pointer*/) { return {}; }
bool reaches_pageable_memory(int /*device*/) { return false; }
std::optional<int> current_device() { return std::nullopt; }
int device_count() { return 0; }
std::string pci_bus_id(int /*device*/) { return {}; }
std::shared_ptr<std::byte> allocate(std::size_t /*bytes*/, int /*device*/) { refuse(); }
std::unique_ptr<Engine> make_engine(Oob& /*oob*/, const EngineOptions& /*options*/) { refuse(); }
bool enqueue(std::span<const Request> /*requests*/) { refuse(); }

}  // namespace tutti::cuda
