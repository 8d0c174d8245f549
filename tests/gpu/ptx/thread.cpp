#include "tests/gpu/ptx/thread.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>

#include "cuda/kernel/device.hpp"

namespace tutti::ptx {

struct Memory {
  struct Variable {
    u8* data;
    u32 bytes;
    Space space;
  };
  struct Poll {
    u64 address;
    u64 value;
    bool operator==(const Poll&) const = default;
  };
  u32 variable_count = 0;
  u32 poll_count = 0;
  std::array<Variable, 16> variables;
  std::array<Poll, 32> polls;  // the latest since the thread last waited
};

namespace {

[[noreturn]] void fault(std::string_view message) {
  fmt::print(stderr, "CUDA stand-in: PTX, block {}, thread {}: {}\n", device::block_index(),
             device::thread_index(), message);
  std::abort();
}

[[noreturn, gnu::noinline]] void refuse(u64 address, u32 bytes, std::string_view why) {
  fault(fmt::format("access of {} bytes at {:#x}: {}", bytes, address, why));
}

auto& kernels() {
  static std::map<std::string_view, const void*> all;
  return all;
}

u64 add_variable(Memory& memory, const Memory::Variable& variable) {
  if (memory.variable_count == memory.variables.size()) fault("too many variables have an address");
  memory.variables[memory.variable_count] = variable;
  return address_of_variable(memory.variable_count++);
}

// The stand-in checks all else about a global address.
template <class T>
T* global(u64 address) {
  if (address == 0) fault("access through a null pointer");
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): registers are integers
}

bool is_global(Space space, u64 address) {
  return space == Space::global || (space == Space::generic && address < kWindow);
}

u8* in_variable(const Memory& memory, Space space, u64 address, u32 bytes, bool writes) {
  // Shared addresses are computed in 32 bits, and wrap there.
  if (space == Space::shared) address = static_cast<u32>(address);
  const u64 number = ((space == Space::generic ? address - kWindow : address) >> kOffsetBits) - 1;
  if (number >= memory.variable_count) refuse(address, bytes, "out of bounds of every variable");
  const Memory::Variable& variable = memory.variables[number];
  const u32 offset = address % address_of_variable(0);
  if (offset + bytes > variable.bytes) refuse(address, bytes, "out of bounds of its variable");
  if (space != Space::generic && (space == Space::shared) != (variable.space == Space::shared))
    refuse(address, bytes, "in another state space");
  if ((offset & (bytes - 1)) != 0) refuse(address, bytes, "not aligned");
  if (writes && variable.space == Space::param) refuse(address, bytes, "a kernel's parameter is read-only");
  return variable.data + offset;
}

u64 digest(u64 word) { return word; }
u64 digest(device::Bytes16 pair) { return pair.low ^ pair.high * 3; }

// device::pause() leaves no instruction in the PTX. So a thread counts as waiting, and lets the others run,
// when it polls a word again and finds it unchanged.
template <class Load>
auto poll(Memory& memory, u64 address, Load load) {
  const auto value = load();
  const Memory::Poll latest{address, digest(value)};
  const auto* end = memory.polls.cbegin() + std::min<std::size_t>(memory.poll_count, memory.polls.size());
  if (std::find(memory.polls.cbegin(), end, latest) == end) {
    memory.polls[memory.poll_count++ % memory.polls.size()] = latest;
    return value;
  }
  memory.poll_count = 0;
  device::pause();
  return load();
}

device::NamedBarrier named(u32 number, u32 threads) {
  return {static_cast<int>(number), static_cast<int>(threads)};
}

}  // namespace

Addressable::Addressable(Thread& thread, Space space, u8* data, u32 bytes)
    : memory_(thread.memory), address_(add_variable(*memory_, {data, bytes, space})) {}

Addressable::~Addressable() { --memory_->variable_count; }

bool add_kernel(const char* name, int max_threads, u32 argument_bytes, void (*body)(const void* argument)) {
  const auto* address = reinterpret_cast<const void*>(body);
  kernels()[name] = address;
  return standin::register_kernel(address, name, max_threads, argument_bytes, body);
}

const void* find_kernel(const char* name) {
  for (const auto& [mangled, address] : kernels())
    if (mangled.find(name) != std::string_view::npos) return address;
  return nullptr;
}

void run_thread(void (*kernel)(Thread&, u8*), const void* argument, std::initializer_list<u32> shared_bytes) {
  static std::array<char, std::tuple_size_v<decltype(Memory::variables)>> keys;
  Memory memory;
  for (const u32 bytes : shared_bytes) {
    void* storage = standin::shared_storage(&keys.at(memory.variable_count), bytes);
    add_variable(memory, {static_cast<u8*>(storage), bytes, Space::shared});
  }
  Thread thread{device::thread_index(), device::thread_count(), device::block_index(), device::block_count(),
                &memory};
  kernel(thread, static_cast<u8*>(const_cast<void*>(argument)));
}

const void* to_read(Thread& thread, Space space, u64 address, u32 bytes) {
  if (!is_global(space, address)) return in_variable(*thread.memory, space, address, bytes, false);
  return standin::resolve(global<void>(address), bytes, bytes, standin::Access::read);
}

void store(Thread& thread, Space space, u64 address, const void* data, u32 bytes) {
  if (!is_global(space, address)) {
    std::memcpy(in_variable(*thread.memory, space, address, bytes, true), data, bytes);
  } else if (bytes == sizeof(device::Bytes16)) {
    device::Bytes16 value{};
    std::memcpy(&value, data, sizeof value);
    device::store16(global<void>(address), value);
  } else {
    std::memcpy(standin::resolve(global<void>(address), bytes, bytes, standin::Access::read_write), data,
                bytes);
  }
}

template <class Word>
Word load_acquire(Thread& thread, u64 address) {
  return poll(*thread.memory, address, [=] { return device::load_acquire(global<Word>(address)); });
}
template u32 load_acquire(Thread&, u64);
template u64 load_acquire(Thread&, u64);

template <class Word>
Word load_relaxed(Thread& thread, u64 address) {
  return poll(*thread.memory, address, [=] { return device::load_relaxed(global<Word>(address)); });
}
template u32 load_relaxed(Thread&, u64);
template u64 load_relaxed(Thread&, u64);

Pair load_pair(Thread& thread, u64 address) {
  const auto pair =
      poll(*thread.memory, address, [=] { return device::load_pair_relaxed(global<void>(address)); });
  return {pair.low, pair.high};
}

template <class Word>
void store_release(u64 address, Word value) {
  device::store_release(global<Word>(address), value);
}
template void store_release(u64, u32);
template void store_release(u64, u64);

template <class Word>
void store_relaxed(u64 address, Word value) {
  device::store_relaxed(global<Word>(address), value);
}
template void store_relaxed(u64, u32);
template void store_relaxed(u64, u64);

void store_pair(u64 address, u64 low, u64 high) {
  device::store_pair_relaxed(global<void>(address), {low, high});
}
u32 fetch_add(u64 address, u32 value) { return device::fetch_add(global<u32>(address), value); }
void fence() { device::fence(); }

void barrier(u32 number, u32 threads, int line) { device::barrier(named(number, threads), "PTX", line); }
bool barrier_and(u32 number, u32 threads, int line, bool vote) {
  return device::barrier_and(named(number, threads), vote, "PTX", line);
}
bool barrier_or(u32 number, u32 threads, int line, bool vote) {
  return device::barrier_or(named(number, threads), vote, "PTX", line);
}

u64 global_timer() { return device::nanoseconds(); }

void trap(int line) { fault(fmt::format("trap at line {}", line)); }

}  // namespace tutti::ptx
