#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>

namespace tutti {

// Returns this thread's instance of T. At thread exit it is replaced by a new T rather than destroyed, since
// exit handlers run later and may call the library. So a new T must own no memory.
template <typename T>
T& per_thread() {
  // Each access to a library's thread-local variable is a call, so later uses make only this one.
  thread_local constinit T* instance = nullptr;
  if (instance) return *instance;
  alignas(T) thread_local std::array<std::byte, sizeof(T)> storage;
  struct Keeper {
    Keeper() { new (storage.data()) T; }
    ~Keeper() {
      std::destroy_at(std::launder(reinterpret_cast<T*>(storage.data())));
      new (storage.data()) T;
    }
  };
  thread_local const Keeper keeper;
  instance = std::launder(reinterpret_cast<T*>(storage.data()));
  return *instance;
}

}  // namespace tutti
