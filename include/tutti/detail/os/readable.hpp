#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace tutti {

// Whether a load from that address would succeed. Requeueing no waiters makes Linux read the word and do
// nothing else, and a fault becomes an error code.
inline bool cpu_can_read(const void* pointer) {
  const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(pointer) & ~std::uintptr_t{3};
  return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, 0) >= 0 || errno != EFAULT;
}

}  // namespace tutti
