// A program that opens NVIDIA's library by its path gets this one. Otherwise it would get half of each, since
// NVIDIA's library calls its own functions by their public names.
#include <dlfcn.h>
#include <fnmatch.h>

#include <cstring>

namespace {

// The second pattern is the name that auditwheel gives a wheel's own copy. NCCL's plugins match neither.
bool is_nccl(const char* file) {
  const char* name = basename(file);
  return fnmatch("libnccl.so*", name, 0) == 0 ||
         fnmatch("libnccl-[0-9a-f][0-9a-f][0-9a-f][0-9a-f]????.so*", name, 0) == 0;
}

}  // namespace

// The real dlopen takes RUNPATH and $ORIGIN from the library that its return address lies in. So it has to be
// reached by a tail call, for which this file is always optimised.
extern "C" [[gnu::visibility("default")]] void* dlopen(const char* file, int mode) noexcept {
  const auto next = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"));
  return next(file && is_nccl(file) ? "libnccl.so.2" : file, mode);
}
