// The ways in which a core can copy bytes. They all give the same result, and which is fastest depends on the
// processor and on where the cache lines are, so a CopyChooser measures them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace tutti {

enum class CopyMethod : std::uint8_t {
  vector,  // vector stores, which first fetch each line of the destination
  string,  // x86's string move, which some processors let overwrite whole lines without fetching them
  stream,  // non-temporal stores, which leave the destination in main memory
  single,  // the kernel reads another process's buffer, so no copy passes through shared memory
  swap,    // a string move into a buffer that a link's two ends pass back and forth
};
inline constexpr std::array<std::string_view, 5> kCopyMethodNames{"vector", "string", "stream", "single",
                                                                  "swap"};

// Below this size the method makes no difference.
inline constexpr std::size_t kLeastToChooseCopy = 512;

void copy_large(CopyMethod method, std::byte* to, const std::byte* from, std::size_t bytes,
                const std::byte* ahead);

// Copies within this process, where `single` and `swap` mean `vector`. Non-temporal stores leave the path
// from memory idle, so `stream` meanwhile prefetches as many bytes from `ahead`, which may be null or
// invalid.
inline void copy_bytes(CopyMethod method, std::byte* to, const std::byte* from, std::size_t bytes,
                       const std::byte* ahead = nullptr) {
  if (bytes >= kLeastToChooseCopy) return copy_large(method, to, from, bytes, ahead);
  if (bytes > 0) std::memcpy(to, from, bytes);  // an empty message may come from null
}

// Brings the bytes into this core's cache, and returns when they are there.
void load_into_cache(const std::byte* from, std::size_t bytes);

inline void prefetch_to_write(const void* line) {
#ifdef __x86_64__
  asm volatile("prefetchw (%0)" : : "r"(line));  // the built-in would need a compiler flag for this
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace tutti
