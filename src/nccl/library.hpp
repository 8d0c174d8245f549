// Calls into libtutti.so, which is loaded at the first of them. A preload that linked it would load the
// system's hwloc into every process, and so hide a program's own.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <type_traits>

#include "tutti.h"

// The function of the C API with that name, as in TUTTI_API(tuttiCommCount)(comm, &count).
#define TUTTI_API(name) (tutti::nccl::Import<decltype(name), #name>::pointer.load(std::memory_order_acquire))

namespace tutti::nccl {

// Null if libtutti.so does not load or lacks the function. Then load_failure() says why, on this thread.
void* find_function(const char* name) noexcept;
const char* load_failure() noexcept;

template <std::size_t size>
struct FunctionName {
  // NOLINTNEXTLINE(*-c-arrays): a string literal becomes a template's argument
  constexpr FunctionName(const char (&literal)[size]) { std::copy_n(literal, size, text.data()); }
  std::array<char, size> text{};
};

template <typename Signature, FunctionName name>
struct Import;

// An import works as a PLT entry does, and at the same cost: the first call replaces the pointer.
template <typename Result, typename... Arguments, FunctionName name>
struct Import<Result(Arguments...), name> {
  static Result bind_and_call(Arguments... arguments) {
    if (const auto function = reinterpret_cast<Result (*)(Arguments...)>(find_function(name.text.data()))) {
      pointer.store(function, std::memory_order_release);
      return function(arguments...);
    }
    if constexpr (std::is_same_v<Result, tuttiResult_t>) return tuttiSystemError;
    if constexpr (std::is_same_v<Result, const char*>) return load_failure();
    return {};
  }

  // Release/acquire: the library's constructors precede its use.
  static inline std::atomic<Result (*)(Arguments...)> pointer = bind_and_call;
};

}  // namespace tutti::nccl
