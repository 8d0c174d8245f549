// Picks among the versions of a function that Highway has compiled, one for each instruction set. Highway's
// own dispatch would need its shared library.
#pragma once

#include <hwy/detect_targets.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <cstdint>

// The version of `function` for the best of `targets`, which is a mask of Highway's bits such as HWY_AVX2.
#define TUTTI_BEST_VERSION(function, targets)                                                   \
  tutti::best_version<decltype(HWY_CHOOSE_FALLBACK(function))>(                                 \
      targets, HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_NEON(function), \
      HWY_CHOOSE_FALLBACK(function))

namespace tutti {

// A version that was not compiled is null.
template <typename Function>
Function best_version(std::int64_t targets, Function avx3, Function avx2, Function neon, Function fallback) {
  if ((targets & HWY_AVX3) != 0 && avx3) return avx3;
  if ((targets & HWY_AVX2) != 0 && avx2) return avx2;
  return (targets & HWY_NEON) != 0 && neon ? neon : fallback;
}

// The targets that this processor can run. The features checked here are those that Highway lets the compiler
// use for each.
inline std::int64_t supported_targets() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Clang 14's __builtin_cpu_supports does not know F16C.
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  const bool avx2 = (features & bit_F16C) != 0 && __builtin_cpu_supports("avx2") &&
                    __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("aes") &&
                    __builtin_cpu_supports("pclmul");
  if (!avx2) return 0;
  const bool avx3 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512cd");
  return avx3 ? HWY_AVX3 | HWY_AVX2 : HWY_AVX2;
#elif defined(__aarch64__)
  return HWY_NEON;
#else
  return 0;
#endif
}

}  // namespace tutti
