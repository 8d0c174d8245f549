// What the sanitizers must be told about fibers. The symbols are weak, so they are null in other builds.
#pragma once

#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers' own names
extern "C" {
#define WEAK __attribute__((weak, visibility("default")))
WEAK void __tsan_acquire(const void* address);
WEAK void __tsan_release(const void* address);
WEAK void* __tsan_get_current_fiber();
WEAK void* __tsan_create_fiber(unsigned flags);
WEAK void __tsan_switch_to_fiber(void* fiber, unsigned flags);
WEAK void AnnotateIgnoreWritesBegin(const char* file, int line);  // reads too
WEAK void AnnotateIgnoreWritesEnd(const char* file, int line);
WEAK void AnnotateIgnoreSyncBegin(const char* file, int line);
WEAK void AnnotateIgnoreSyncEnd(const char* file, int line);
WEAK void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, std::size_t bytes);
WEAK void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom, std::size_t* old_bytes);
WEAK void* __asan_get_current_fake_stack();
WEAK void* __asan_addr_is_in_fake_stack(void* fake_stack, const void* address, void** begin, void** end);
#undef WEAK
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tutti::standin::sanitizers {

inline void acquire(const void* address) {
  if (__tsan_acquire) __tsan_acquire(address);
}
inline void release(const void* address) {
  if (__tsan_release) __tsan_release(address);
}

// Hides the stand-in's own bookkeeping, whose locking would order kernels that CUDA leaves unordered.
struct Unobserved {
  Unobserved() {
    if (!AnnotateIgnoreSyncBegin) return;
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
  }
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;
  ~Unobserved() {
    if (!AnnotateIgnoreSyncEnd) return;
    AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  }
};

}  // namespace tutti::standin::sanitizers
