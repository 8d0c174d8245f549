#include "tests/standin/fiber.hpp"

#include <sys/mman.h>

#include "tests/standin/runtime.hpp"
#include "tests/standin/sanitizers.hpp"

#ifdef __x86_64__
// swapcontext makes a system call for the signal mask, and a barrier takes two switches a thread.
extern "C" void standin_swap_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .type standin_swap_stacks, @function
standin_swap_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .size standin_swap_stacks, . - standin_swap_stacks
  .popsection
)");
#endif

namespace tutti::standin {
namespace {

constexpr std::size_t stack_bytes = 256 << 10;
constexpr std::size_t guard_bytes = 64 << 10;
constexpr unsigned without_ordering = 1;

Fiber* resumed = nullptr;

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body) {
  void* memory = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, guard_bytes, PROT_NONE) != 0)
    fault("cannot map a thread's stack");
  std::byte* stack = static_cast<std::byte*>(memory) + guard_bytes;
  own_.stack = stack;
  own_.stack_bytes = stack_bytes;
  if (__tsan_create_fiber) {
    own_.race_detector = __tsan_create_fiber(0);
    executor_.race_detector = __tsan_get_current_fiber();
  }
#ifdef __x86_64__
  static std::size_t made = 0;
  const std::size_t stagger = made++ % 64 * 192;  // keeps the stacks' tops out of one cache set
  void** frame = reinterpret_cast<void**>(stack + stack_bytes - stagger) - 8;
  frame[6] = reinterpret_cast<void*>(enter);  // above six saved registers, below a null return address
  own_.registers = frame;
#else
  getcontext(&own_.registers);
  own_.registers.uc_stack.ss_sp = stack;
  own_.registers.uc_stack.ss_size = stack_bytes;
  makecontext(&own_.registers, enter, 0);
#endif
}

void Fiber::enter() {
  Context& executor = resumed->executor_;
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(nullptr, &executor.stack, &executor.stack_bytes);
  resumed->body_();
}

void Fiber::jump(Context& from, Context& to) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(to.race_detector, without_ordering);
#ifdef __x86_64__
  standin_swap_stacks(&from.registers, to.registers);
#else
  swapcontext(&from.registers, &to.registers);
#endif
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void Fiber::resume() {
  resumed = this;
  jump(executor_, own_);
}

void Fiber::suspend() { jump(own_, executor_); }

bool Fiber::on_stack(const void* pointer) const {
  if (number(pointer) - number(own_.stack) < own_.stack_bytes) return true;
  // AddressSanitizer may move locals to a stack of its own.
  return __asan_get_current_fake_stack != nullptr &&
         __asan_addr_is_in_fake_stack(__asan_get_current_fake_stack(), pointer, nullptr, nullptr) != nullptr;
}

}  // namespace tutti::standin
