// A stack of its own that the executor's thread can run on. Switches order nothing for ThreadSanitizer.
#pragma once

#include <cstddef>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace tutti::standin {

// Never destroyed: fibers are costly to make under the sanitizers, so they are reused.
class Fiber {
 public:
  explicit Fiber(void (*body)());  // which never returns
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = delete;

  void resume();   // from the executor
  void suspend();  // from the fiber
  [[nodiscard]] bool on_stack(const void* pointer) const;

 private:
#ifdef __x86_64__
  using Registers = void*;
#else
  using Registers = ucontext_t;
#endif
  struct Context {
    Registers registers{};
    const void* stack = nullptr;
    std::size_t stack_bytes = 0;
    void* race_detector = nullptr;
  };
  static void jump(Context& from, Context& to);
  static void enter();

  void (*body_)();
  Context own_;
  Context executor_;
};

}  // namespace tutti::standin
