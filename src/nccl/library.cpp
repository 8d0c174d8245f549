#include "src/nccl/library.hpp"

#include <dlfcn.h>

#include <cstdio>

namespace tutti::nccl {
namespace {

thread_local std::array<char, 1024> last_load_failure;

// RTLD_LOCAL keeps the symbols of its dependencies from the program's libraries.
void* load_library() {
  // A process has one Tutti, so a copy that the program has loaded comes first.
  if (void* loaded = dlopen(TUTTI_LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) return loaded;
  // A RUNPATH would not do, as the dlopen of a sanitizer or a profiler hides who has called it.
  Dl_info unused{};
  void* self = nullptr;
  std::array<char, PATH_MAX> folder{};
  if (dladdr1(reinterpret_cast<void*>(load_library), &unused, &self, RTLD_DL_LINKMAP) == 0 ||
      dlinfo(self, RTLD_DI_ORIGIN, folder.data()) != 0)
    return nullptr;
  std::array<char, PATH_MAX + sizeof "/../" TUTTI_LIBRARY> path{};
  std::snprintf(path.data(), path.size(), "%s/../" TUTTI_LIBRARY, folder.data());
  return dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

void* find_function(const char* name) noexcept {
  void* library = load_library();
  void* function = library ? dlsym(library, name) : nullptr;
  if (!function) {
    std::snprintf(last_load_failure.data(), last_load_failure.size(),
                  "libnccl.so.2 cannot load Tutti: %s. It needs the " TUTTI_LIBRARY
                  " of the same release, in the folder above its own.",
                  dlerror());
  }
  return function;
}

const char* load_failure() noexcept { return last_load_failure.data(); }

}  // namespace tutti::nccl
