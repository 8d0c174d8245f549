// The memory under test. Each conformance program links one implementation of this header.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "tutti.h"

namespace tutti::conformance {

// One rank's memory and stream, with a mirror that the host may read and write.
class Arena {
 public:
  virtual ~Arena() = default;

  virtual std::byte* memory() = 0;
  virtual std::byte* mirror() = 0;
  virtual tuttiStream_t stream() = 0;
  // Both copy a range after all work on the stream, and return when it is there.
  virtual void upload(std::size_t offset, std::size_t bytes) = 0;
  virtual void download(std::size_t offset, std::size_t bytes) = 0;
};

// Allocating and freeing can wait for a GPU's kernels, so neither may happen while ranks are in calls.
std::unique_ptr<Arena> make_arena(int rank, std::size_t bytes);
int device_of(int rank);

// Readies the process, or says why it cannot run the suite.
std::optional<std::string> prepare_memory();

// How much of the suite this memory has time for.
struct Effort {
  int most_ranks;
  int thinning;  // a large table of calls keeps one in this many; coprime with 2 and 3
  std::size_t large_bytes;
  int random_sequences;
};
Effort effort();

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

}  // namespace tutti::conformance
