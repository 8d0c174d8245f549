#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define TUTTI_X86_COPIES
#include <emmintrin.h>
#endif

namespace tutti {

inline constexpr std::size_t kLeastToCopyOut = 2048;

inline void prefetch_to_write(const void* line) {
#ifdef TUTTI_X86_COPIES
  asm volatile("prefetchw (%0)" : : "r"(line));  // the built-in would need a compiler flag for this
#else
  __builtin_prefetch(line, 1);
#endif
}

// Copies to a destination whose cache lines are in another core's cache, or in none. On x86 a string move
// overwrites whole lines without fetching them first, which between distant cores is three times as fast as
// vector stores.
inline void copy_out(std::byte* to, const std::byte* from, std::size_t bytes) {
#ifdef TUTTI_X86_COPIES
  if (bytes >= kLeastToCopyOut) {
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
    return;
  }
#endif
  if (bytes > 0) std::memcpy(to, from, bytes);  // an empty message may come from null
}

// Copies with non-temporal stores, for a destination that will not be read soon. Such stores leave the path
// from memory idle, so as many bytes are meanwhile prefetched from `ahead`, which may be null or invalid.
inline void stream_out(std::byte* to, const std::byte* from, std::size_t bytes,
                       [[maybe_unused]] const std::byte* ahead = nullptr) {
#ifdef TUTTI_X86_COPIES
  if (bytes >= kLeastToCopyOut) {
    constexpr std::size_t kLine = 64;
    std::size_t at = -reinterpret_cast<std::uintptr_t>(to) % kLine;
    std::memcpy(to, from, at);
    for (; bytes - at >= kLine; at += kLine) {
      if (ahead) _mm_prefetch(reinterpret_cast<const char*>(ahead + at), _MM_HINT_T1);
#pragma GCC unroll 4
      for (std::size_t part = 0; part < kLine; part += sizeof(__m128i))
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at + part),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at + part)));
    }
    _mm_sfence();
    std::memcpy(to + at, from + at, bytes - at);
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace tutti
