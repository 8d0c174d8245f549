// All that a kernel may ask of the GPU. Kernels written against this header compile with nvcc and, in
// the tests, with the host compiler. Grids and blocks have one dimension.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace tutti::device {

struct alignas(16) Bytes16 {
  std::uint64_t low;
  std::uint64_t high;
};

// One of a block's 16 hardware barriers, and how many threads meet at it: whole warps. Number 0 is the one
// that the whole block uses.
struct NamedBarrier {
  int number;
  int threads;
};

}  // namespace tutti::device

#ifndef __CUDACC__
#include <device_on_cpu.hpp>  // the same names, supplied by the tests' build
#else

#define TUTTI_DEVICE __device__ __forceinline__
#define TUTTI_DEVICE_OUTLINED __device__ __noinline__

// Defines a kernel, as in TUTTI_KERNEL(fill, 512, FillArguments, arguments) { ... }. Launch it with
// cudaLaunchKernel(reinterpret_cast<const void*>(fill), ...).
#define TUTTI_KERNEL(name, max_threads, Arguments, parameter) \
  __global__ void __launch_bounds__(max_threads, 1) name(const __grid_constant__ Arguments parameter)

namespace tutti::device {

TUTTI_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
TUTTI_DEVICE int block_count() { return static_cast<int>(gridDim.x); }
TUTTI_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
TUTTI_DEVICE int thread_count() { return static_cast<int>(blockDim.x); }

// Every thread of the block must reach the same barrier, on the same source line.
TUTTI_DEVICE void barrier() { __syncthreads(); }
TUTTI_DEVICE bool barrier_or(bool vote) { return __syncthreads_or(vote) != 0; }
TUTTI_DEVICE bool barrier_and(bool vote) { return __syncthreads_and(vote) != 0; }

// Barriers among only some of the block's warps. With `bar` a warp converges first. With `barrier` its
// threads could arrive apart, which compute-sanitizer reports as an error.
TUTTI_DEVICE void barrier(NamedBarrier at) {
  asm volatile("bar.sync %0, %1;" ::"r"(at.number), "r"(at.threads) : "memory");
}
#define TUTTI_VOTE(name)                                                         \
  TUTTI_DEVICE bool barrier_##name(NamedBarrier at, bool vote) {                 \
    int outcome;                                                                 \
    asm volatile("{\n.reg .pred vote;\nsetp.ne.s32 vote, %3, 0;\nbar.red." #name \
                 ".pred vote, %1, %2, vote;\nselp.s32 %0, 1, 0, vote;\n}"        \
                 : "=r"(outcome)                                                 \
                 : "r"(at.number), "r"(at.threads), "r"(static_cast<int>(vote))  \
                 : "memory");                                                    \
    return outcome != 0;                                                         \
  }
TUTTI_VOTE(or)
TUTTI_VOTE(and)
#undef TUTTI_VOTE

// The block's instance of T in shared memory, uninitialised.
template <class T>
TUTTI_DEVICE T& shared() {
  __shared__ __align__(alignof(T)) unsigned char storage[sizeof(T)];
  return *reinterpret_cast<T*>(storage);
}

// A pointer to `count` elements of device, pinned or managed memory passes through here before it is
// dereferenced. Passing twice is harmless, and the loads and stores below do it themselves.
template <class T>
TUTTI_DEVICE T* global(T* pointer, std::size_t /*count*/ = 1) {
  __builtin_assume(__isGlobal(pointer));  // spares each access the test of its address space
  return pointer;
}

// load_record() and store_record() copy a record in the widest words that its alignment allows, and not field
// by field. They access it as another type, so only a barrier orders them with accesses to its fields.
template <class Record>
struct WordsOf {
  using Word = std::conditional_t<alignof(Record) == 16, ulonglong2, unsigned long long>;
  Word at[sizeof(Record) / sizeof(Word)];
};
template <class Record>
TUTTI_DEVICE Record load_record(const Record& from) {
  const WordsOf<Record> words = reinterpret_cast<const WordsOf<Record>&>(from);
  Record record;
  memcpy(&record, &words, sizeof record);
  return record;
}
template <class Record>
TUTTI_DEVICE void store_record(Record& to, Record record) {
  WordsOf<Record> words;
  memcpy(&words, &record, sizeof record);
  reinterpret_cast<WordsOf<Record>&>(to) = words;
}

// Plain accesses of 16 aligned bytes. A built-in vector type keeps each in one instruction.
TUTTI_DEVICE Bytes16 load16(const void* from) {
  const ulonglong2 value = *global(static_cast<const ulonglong2*>(from));
  return {value.x, value.y};
}
TUTTI_DEVICE void store16(void* to, Bytes16 value) {
  *global(static_cast<ulonglong2*>(to)) = make_ulonglong2(value.low, value.high);
}

// These macros define load_acquire, load_relaxed, store_release and store_relaxed, of std::uint32_t and
// std::uint64_t. They have system scope, so other GPUs and the host take part.
#define TUTTI_LOAD(order, bits, reg)                                               \
  TUTTI_DEVICE std::uint##bits##_t load_##order(const std::uint##bits##_t* from) { \
    std::uint##bits##_t value;                                                     \
    asm volatile("ld." #order ".sys.global.u" #bits " %0, [%1];"                   \
                 : "=" reg(value)                                                  \
                 : "l"(__cvta_generic_to_global(from))                             \
                 : "memory");                                                      \
    return value;                                                                  \
  }
#define TUTTI_STORE(order, bits, reg)                                                                 \
  TUTTI_DEVICE void store_##order(std::uint##bits##_t* to, std::uint##bits##_t value) {               \
    asm volatile("st." #order ".sys.global.u" #bits " [%0], %1;" ::"l"(__cvta_generic_to_global(to)), \
                 reg(value)                                                                           \
                 : "memory");                                                                         \
  }
TUTTI_LOAD(acquire, 32, "r")
TUTTI_LOAD(acquire, 64, "l")
TUTTI_LOAD(relaxed, 32, "r")
TUTTI_LOAD(relaxed, 64, "l")
TUTTI_STORE(release, 32, "r")
TUTTI_STORE(release, 64, "l")
TUTTI_STORE(relaxed, 32, "r")
TUTTI_STORE(relaxed, 64, "l")
#undef TUTTI_LOAD
#undef TUTTI_STORE

// Tells another GPU that memory may be overwritten, after a barrier that follows the last reads of it. Those
// reads have delivered their values by then, so the store needs no fence.
TUTTI_DEVICE void store_after_reads(std::uint64_t* to, std::uint64_t value) { store_relaxed(to, value); }

// Adds to a word of this GPU's own memory, and returns its old value. Only a fence beside it orders anything.
TUTTI_DEVICE std::uint32_t fetch_add(std::uint32_t* to, std::uint32_t value) {
  std::uint32_t old;
  asm volatile("atom.relaxed.sys.global.add.u32 %0, [%1], %2;"
               : "=r"(old)
               : "l"(__cvta_generic_to_global(to)), "r"(value)
               : "memory");
  return old;
}
TUTTI_DEVICE void fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

// Two relaxed 8-byte accesses in one instruction. Each half is atomic; the halves may arrive apart, so
// each needs a flag of its own.
TUTTI_DEVICE Bytes16 load_pair_relaxed(const void* from) {
  Bytes16 value;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(value.low), "=l"(value.high)
               : "l"(__cvta_generic_to_global(from))
               : "memory");
  return value;
}
TUTTI_DEVICE void store_pair_relaxed(void* to, Bytes16 value) {
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(to)),
               "l"(value.low), "l"(value.high)
               : "memory");
}

// Call this in every turn of a spin loop. It is empty on a GPU, where a poll already takes a trip to L2.
TUTTI_DEVICE void pause() {}

// The GPU's clock, which may advance in steps of a microsecond or more.
TUTTI_DEVICE std::uint64_t nanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// This SM's count of clock cycles, for measurements. No memory access moves across it.
TUTTI_DEVICE std::uint64_t cycles() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(now)::"memory");
  return now;
}

}  // namespace tutti::device

#endif
