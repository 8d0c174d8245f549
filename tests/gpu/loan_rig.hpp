// Ranks with buffers that are large enough to be lent.
#pragma once

#include <utility>

#include "tests/gpu/rig.hpp"

namespace tutti::test {

inline constexpr std::size_t kLoanBytes = 1 << 20;  // the least that is lent
inline constexpr std::size_t kLoanCount = kLoanBytes / sizeof(int);

struct LoanRig : Rig {
  // `in` and `out` hold `count` numbers, and a few more.
  explicit LoanRig(const std::vector<int>& devices, std::size_t count = kLoanCount,
                   const char* algorithm = "direct", int max_blocks = 0)
      : Rig(devices, [&](int, tuttiConfig_t& config) {
          config.algorithm = algorithm;
          if (max_blocks > 0) config.maxCTAs = max_blocks;
        }) {
    const std::size_t room = count + 256;
    for (Node& node : nodes) {
      void* memory = nullptr;
      EXPECT_CUDA(cudaSetDevice(node.device));
      EXPECT_CUDA(cudaFree(node.in));
      EXPECT_CUDA(cudaMalloc(&memory, 2 * room * sizeof(int)));
      node.in = static_cast<int*>(memory);
      node.out = node.in + room;
    }
  }
};

// Rank 0 aborts an all-reduce when `delay` returns, and its stream then clears its buffers. That must neither
// be undone by rank 1, nor reach rank 1 as a result.
inline void expect_safe_abort(const std::vector<int>& devices, std::size_t count,
                              const std::function<void()>& delay) {
  LoanRig rig(devices, count, "direct", 1);
  rig.fill(count);
  for (const int rank : {1, 0}) ASSERT_OK(rig[rank].all_reduce(count));
  EXPECT_CUDA(cudaSetDevice(rig[0].device));
  for (int* buffer : {rig[0].in, rig[0].out})
    EXPECT_CUDA(cudaMemsetAsync(buffer, 0, count * sizeof(int), rig[0].stream));
  delay();
  ASSERT_OK(tuttiCommAbort(std::exchange(rig[0].comm, nullptr)));
  EXPECT_CUDA(cudaStreamSynchronize(rig[0].stream));

  const Numbers result = rig[1].read(rig[1].out, count);
  tuttiResult_t error = tuttiSuccess;
  EXPECT_OK(tuttiCommGetAsyncError(rig[1].comm, &error));
  EXPECT_TRUE(error == tuttiRemoteError || result == sum_of(2, count));
  EXPECT_TRUE(rig[0].read(rig[0].out, count) == Numbers(count, 0));
}

}  // namespace tutti::test
