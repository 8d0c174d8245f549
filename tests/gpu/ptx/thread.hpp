// What a thread of translated PTX asks of the stand-in: memory, barriers and the timer.
#pragma once

#include <initializer_list>

#include "tests/gpu/ptx/integers.hpp"

namespace tutti::ptx {

enum class Space : u8 { generic, global, shared, local, param };

// A shared, local or parameter variable's address holds its number, so that each has bounds of its own.
constexpr int kOffsetBits = 24;
constexpr u64 address_of_variable(u64 number) { return (number + 1) << kOffsetBits; }
// The generic addresses of those variables start here, where the host has no memory.
constexpr u64 kWindow = u64{1} << 62;

struct Memory;
struct Thread {
  int index;
  int count;
  int block;
  int blocks;
  Memory* memory;
};

// Gives a variable an address until the end of its scope.
class Addressable {
 public:
  Addressable(Thread& thread, Space space, u8* data, u32 bytes);
  Addressable(const Addressable&) = delete;
  Addressable& operator=(const Addressable&) = delete;
  ~Addressable();
  explicit operator u64() const { return address_; }

 private:
  Memory* memory_;
  u64 address_;
};

bool add_kernel(const char* name, int max_threads, u32 argument_bytes, void (*body)(const void* argument));
// The kernel whose mangled name contains `name`, for cudaLaunchKernel.
const void* find_kernel(const char* name);
void run_thread(void (*kernel)(Thread&, u8*), const void* argument, std::initializer_list<u32> shared_bytes);

// Every access must be in bounds, and aligned to its size.
const void* to_read(Thread& thread, Space space, u64 address, u32 bytes);
void store(Thread& thread, Space space, u64 address, const void* data, u32 bytes);

struct Pair {
  u64 low;
  u64 high;
};
template <class Word>
Word load_acquire(Thread& thread, u64 address);
template <class Word>
Word load_relaxed(Thread& thread, u64 address);
Pair load_pair(Thread& thread, u64 address);
template <class Word>
void store_release(u64 address, Word value);
template <class Word>
void store_relaxed(u64 address, Word value);
void store_pair(u64 address, u64 low, u64 high);
u32 fetch_add(u64 address, u32 value);
void fence();

// With 0 for `threads`, the whole block meets. All that meet must give the same `line`.
void barrier(u32 number, u32 threads, int line);
bool barrier_and(u32 number, u32 threads, int line, bool vote);
bool barrier_or(u32 number, u32 threads, int line, bool vote);

u64 global_timer();
[[noreturn]] void trap(int line);

}  // namespace tutti::ptx
