// cuda/kernel/device.hpp for the host compiler. Memory is touched here, inline, so that sanitizers see each
// access as the kernel's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cuda/kernel/device.hpp"

#pragma GCC visibility push(default)
namespace tutti::standin {

using KernelBody = void (*)(const void* arguments);
bool register_kernel(const void* address, const char* name, int max_threads, std::size_t argument_bytes,
                     KernelBody body);

struct Position {
  int block;
  int blocks;
  int thread;
  int threads;
};
const Position& position();

enum class Vote : std::uint8_t { none, any, all };
bool meet(Vote kind, bool vote, const char* file, int line, device::NamedBarrier at = {});  // or all threads
void* shared_storage(const void* key, std::size_t bytes);

enum class Access : std::uint8_t {
  read,
  read_write,  // through a plain pointer
  poll,
  write,  // 16 bytes of data
  signal  // a flag
};
void* resolve(const void* pointer, std::size_t bytes, std::size_t alignment, Access access);
std::uint64_t damage();  // the bits that the link flips in the write just resolved
bool tear();             // whether this pair's halves arrive apart
void give_way();
void spin();
std::uint64_t clock_nanoseconds();

}  // namespace tutti::standin
#pragma GCC visibility pop

#define TUTTI_DEVICE inline
#define TUTTI_DEVICE_OUTLINED __attribute__((noinline)) inline

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define TUTTI_KERNEL(name, max_threads, Arguments, parameter)                               \
  void name(const Arguments& parameter);                                                    \
  static_assert(std::is_trivially_copyable_v<Arguments> && sizeof(Arguments) <= 32764);     \
  [[maybe_unused]] static const bool name##_registered = ::tutti::standin::register_kernel( \
      reinterpret_cast<const void*>(name), #name, max_threads, sizeof(Arguments),           \
      [](const void* bytes) { name(*static_cast<const Arguments*>(bytes)); });              \
  void name(const Arguments& parameter)
// NOLINTEND(bugprone-macro-parentheses)

namespace tutti::device {

inline int block_index() { return standin::position().block; }
inline int block_count() { return standin::position().blocks; }
inline int thread_index() { return standin::position().thread; }
inline int thread_count() { return standin::position().threads; }

inline void barrier(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  standin::meet(standin::Vote::none, false, file, line);
}
inline bool barrier_or(bool vote, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return standin::meet(standin::Vote::any, vote, file, line);
}
inline bool barrier_and(bool vote, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return standin::meet(standin::Vote::all, vote, file, line);
}

inline void barrier(NamedBarrier at, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  standin::meet(standin::Vote::none, false, file, line, at);
}
inline bool barrier_or(NamedBarrier at, bool vote, const char* file = __builtin_FILE(),
                       int line = __builtin_LINE()) {
  return standin::meet(standin::Vote::any, vote, file, line, at);
}
inline bool barrier_and(NamedBarrier at, bool vote, const char* file = __builtin_FILE(),
                        int line = __builtin_LINE()) {
  return standin::meet(standin::Vote::all, vote, file, line, at);
}

template <class T>
T& shared() {
  static_assert(alignof(T) <= 64);
  static char key;
  return *static_cast<T*>(standin::shared_storage(&key, sizeof(T)));
}

template <class T>
T* global(T* pointer, std::size_t count = 1) {
  const auto access = std::is_const_v<T> ? standin::Access::read : standin::Access::read_write;
  return static_cast<T*>(standin::resolve(pointer, count * sizeof(T), alignof(T), access));
}

template <class Record>
Record load_record(const Record& from) {
  return from;
}
template <class Record>
void store_record(Record& to, Record record) {
  to = record;
}

inline Bytes16 load16(const void* from) {
  Bytes16 value;
  std::memcpy(&value, standin::resolve(from, 16, 16, standin::Access::read), 16);
  return value;
}
inline void store16(void* to, Bytes16 value) {
  void* target = standin::resolve(to, 16, 16, standin::Access::write);
  value.low ^= standin::damage();
  std::memcpy(target, &value, 16);
}

namespace on_cpu {
template <int order, class T>
T load(const T* from) {
  return __atomic_load_n(static_cast<T*>(standin::resolve(from, sizeof(T), sizeof(T), standin::Access::poll)),
                         order);
}
template <int order, class T>
void store(T* to, T value) {
  __atomic_store_n(static_cast<T*>(standin::resolve(to, sizeof(T), sizeof(T), standin::Access::signal)),
                   value, order);
  standin::give_way();  // the reader may act on a flag before its writer does anything more
}
}  // namespace on_cpu

inline std::uint32_t load_acquire(const std::uint32_t* from) { return on_cpu::load<__ATOMIC_ACQUIRE>(from); }
inline std::uint64_t load_acquire(const std::uint64_t* from) { return on_cpu::load<__ATOMIC_ACQUIRE>(from); }
inline std::uint32_t load_relaxed(const std::uint32_t* from) { return on_cpu::load<__ATOMIC_RELAXED>(from); }
inline std::uint64_t load_relaxed(const std::uint64_t* from) { return on_cpu::load<__ATOMIC_RELAXED>(from); }
inline void store_release(std::uint32_t* to, std::uint32_t value) {
  on_cpu::store<__ATOMIC_RELEASE>(to, value);
}
inline void store_release(std::uint64_t* to, std::uint64_t value) {
  on_cpu::store<__ATOMIC_RELEASE>(to, value);
}
inline void store_relaxed(std::uint32_t* to, std::uint32_t value) {
  on_cpu::store<__ATOMIC_RELAXED>(to, value);
}
inline void store_relaxed(std::uint64_t* to, std::uint64_t value) {
  on_cpu::store<__ATOMIC_RELAXED>(to, value);
}

inline void store_after_reads(std::uint64_t* to, std::uint64_t value) { store_release(to, value); }

// ThreadSanitizer ignores fences, so here the addition carries the order. It is not inlined, because GCC 12
// then loses `value` in `value + fetch_add(to, value)`.
[[gnu::noinline]] inline std::uint32_t fetch_add(std::uint32_t* to, std::uint32_t value) {
  void* word = standin::resolve(to, sizeof value, sizeof value, standin::Access::signal);
  const std::uint32_t old = __atomic_fetch_add(static_cast<std::uint32_t*>(word), value, __ATOMIC_ACQ_REL);
  standin::give_way();
  return old;
}
inline void fence() {}

inline Bytes16 load_pair_relaxed(const void* from) {
  const auto* pair = static_cast<Bytes16*>(standin::resolve(from, 16, 16, standin::Access::poll));
  return {__atomic_load_n(&pair->low, __ATOMIC_RELAXED), __atomic_load_n(&pair->high, __ATOMIC_RELAXED)};
}
inline void store_pair_relaxed(void* to, Bytes16 value) {
  auto* pair = static_cast<Bytes16*>(standin::resolve(to, 16, 16, standin::Access::write));
  value.low ^= standin::damage();
  const bool high_first = standin::tear();
  if (high_first) {
    __atomic_store_n(&pair->high, value.high, __ATOMIC_RELAXED);
    standin::give_way();
  }
  __atomic_store_n(&pair->low, value.low, __ATOMIC_RELAXED);
  if (high_first) return;
  if (standin::tear()) standin::give_way();
  __atomic_store_n(&pair->high, value.high, __ATOMIC_RELAXED);
}

inline void pause() { standin::spin(); }
inline std::uint64_t nanoseconds() { return standin::clock_nanoseconds(); }
inline std::uint64_t cycles() { return standin::clock_nanoseconds(); }  // a clock of 1 GHz

}  // namespace tutti::device
