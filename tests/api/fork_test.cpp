// tuttiMemAlloc's memory, as the program's own fork handlers see it.
#include <gtest/gtest.h>
#include <pthread.h>

#include "tests/faults/child.hpp"

namespace tutti::test {
namespace {

using faults::Child;
using faults::require;

char* memory = nullptr;

char* allocated() {
  void* start = nullptr;
  require(tuttiMemAlloc(&start, 1 << 20));
  return static_cast<char*>(start);
}

// Runs `check` in a process that registers the handlers before its first allocation, which starts with a 1.
bool holds_with_handlers(void (*before)(), void (*in_child)(), bool (*check)()) {
  Child process([&] {
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    pthread_atfork(before, nullptr, in_child);
    require(tuttiMemFree(allocated()));
    memory = allocated();
    *memory = 1;
    return check() ? 0 : 1;
  });
  return faults::eventually([&] { return process.end().has_value(); }) && process.wait() == 0;
}

bool child_sees(char value) {
  return Child([&] { return *memory == value ? 0 : 1; }).wait() == 0;
}

TEST(AForkHandler, ThatPreparesHasItsWritesCopiedForTheChild) {
  EXPECT_TRUE(holds_with_handlers([] { *memory = 2; }, nullptr, [] { return child_sees(2); }));
}

TEST(AForkHandler, InTheChildWritesOnlyToTheChildsCopy) {
  EXPECT_TRUE(holds_with_handlers(
      nullptr, [] { *memory = 2; }, [] { return child_sees(2) && *memory == 1; }));
}

TEST(AForkHandler, MayAllocateAndFree) {
  const auto handler = [] { require(tuttiMemFree(allocated())); };
  EXPECT_TRUE(holds_with_handlers(handler, handler, [] { return child_sees(1); }));
}

}  // namespace
}  // namespace tutti::test
