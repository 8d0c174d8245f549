// A program whose operator new cannot be mixed with another's operator delete, as with AddressSanitizer.
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cstdlib>

#include "tutti.h"

namespace {

constexpr std::size_t kHeaderBytes = alignof(std::max_align_t);
std::atomic<std::size_t> calls = 0;  // orders nothing

}  // namespace

[[gnu::visibility("default")]] void* operator new(std::size_t bytes) {
  ++calls;
  auto* const header = static_cast<char*>(std::malloc(kHeaderBytes + bytes));
  return header + kHeaderBytes;
}
[[gnu::visibility("default")]] void operator delete(void* start) noexcept {
  ++calls;
  if (start) std::free(static_cast<char*>(start) - kHeaderBytes);
}
[[gnu::visibility("default")]] void operator delete(void* start, std::size_t /*bytes*/) noexcept {
  operator delete(start);
}

TEST(AProgramsOperatorNew, IsNeverCalledByTheLibrary) {
  tuttiUniqueId id;
  tuttiComm_t comm = nullptr;
  const std::size_t before = calls;
  const std::array results{tuttiGetUniqueId(&id), tuttiCommInitRank(&comm, 1, id, 0), tuttiCommDestroy(comm)};
  const tuttiResult_t refused = tuttiCommInitRank(&comm, 1, id, 5);
  const std::size_t after = calls;
  for (const tuttiResult_t result : results) EXPECT_EQ(result, tuttiSuccess);
  EXPECT_EQ(refused, tuttiInvalidArgument);
  EXPECT_EQ(after, before);
}
