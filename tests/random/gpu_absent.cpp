#include <cstdlib>

#include "tests/random/gpu.hpp"

namespace tutti::random_programs::gpu {

bool available() { return false; }

void make_current(int /*device*/) { std::abort(); }
tuttiStream_t new_stream() { std::abort(); }
void* allocate(Memory /*memory*/, std::size_t /*bytes*/) { std::abort(); }
void synchronize(tuttiStream_t /*stream*/) { std::abort(); }
void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, tuttiStream_t /*stream*/) {
  std::abort();
}

}  // namespace tutti::random_programs::gpu
