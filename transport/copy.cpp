// The copy loops. Highway compiles this file once for each target.
#include "transport/copy.hpp"

#include "tutti/detail/os/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transport/copy.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kLine = 64;

template <bool streams>
HWY_INLINE void copy_line(std::byte* to, const std::byte* from, const std::byte* ahead, std::size_t at) {
  using Tag = hn::CappedTag<std::uint32_t, kLine / sizeof(std::uint32_t)>;
  constexpr std::size_t kVectorBytes = hn::MaxLanes(Tag()) * sizeof(std::uint32_t);
  if (streams && ahead) __builtin_prefetch(ahead + at, 0, 2);
  // All loads come first, since a load just after a store to the same place in another page must wait for it.
  hn::Vec<Tag> vectors[kLine / kVectorBytes];  // NOLINT(modernize-avoid-c-arrays): as in reduce.cpp
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kLine / kVectorBytes; ++i)
    vectors[i] = LoadU(Tag(), reinterpret_cast<const std::uint32_t*>(from + at + i * kVectorBytes));
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kLine / kVectorBytes; ++i) {
    auto* place = reinterpret_cast<std::uint32_t*>(to + at + i * kVectorBytes);
    streams ? Stream(vectors[i], Tag(), place) : Store(vectors[i], Tag(), place);
  }
}

template <bool streams>
void copy_lines(std::byte* to, const std::byte* from, std::size_t bytes, const std::byte* ahead) {
  std::size_t at = -reinterpret_cast<std::uintptr_t>(to) % kLine;
  if (at > 0) std::memcpy(to, from, at);
  for (; bytes - at >= kLine; at += kLine) copy_line<streams>(to, from, ahead, at);
  if (at < bytes) std::memcpy(to + at, from + at, bytes - at);
  if (streams) hwy::FlushStream();
}

void copy_by_vectors(bool streams, std::byte* to, const std::byte* from, std::size_t bytes,
                     const std::byte* ahead) {
#if HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR
  streams = false;  // these targets have no such stores
#endif
  streams ? copy_lines<true>(to, from, bytes, ahead) : copy_lines<false>(to, from, bytes, ahead);
}

}  // namespace
}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti {

void copy_large([[maybe_unused]] CopyMethod method, std::byte* to, const std::byte* from, std::size_t bytes,
                [[maybe_unused]] const std::byte* ahead) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  std::memcpy(to, from, bytes);  // the sanitizers see neither string moves nor non-temporal stores
#else
#ifdef __x86_64__
  // A string move can be many times slower if the destination lies just past the source, modulo a page. That
  // is where malloc puts a large block, and a chooser cannot tell one buffer from another.
  const std::uintptr_t past = (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from));
  if (method == CopyMethod::string && (past - 1) % 4096 >= 63) {
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
    return;
  }
#endif
  static const auto copy = TUTTI_BEST_VERSION(copy_by_vectors, supported_targets());
  copy(method == CopyMethod::stream, to, from, bytes, ahead);
#endif
}

void load_into_cache(const std::byte* from, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 64)
    [[maybe_unused]] const std::byte first = *static_cast<const volatile std::byte*>(from + at);
}

}  // namespace tutti
#endif
