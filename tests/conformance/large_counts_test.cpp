// Buffers past 4 GiB. Every byte is moved, but only the stretches on both sides of each 512 MiB line hold
// data; the rest is zero. Built for host memory, and with ON_GPU for a real GPU.
#include <sys/mman.h>

#include <cstring>

#include "tests/conformance/workspace.hpp"
#include "tutti/detail/os/descriptor.hpp"

#ifdef ON_GPU
#include <cuda_runtime_api.h>
#endif

namespace tutti::conformance {
namespace {

constexpr std::size_t kStretch = 2 << 20;
constexpr std::size_t k4GiB = std::size_t{1} << 32;
constexpr std::size_t kCount = k4GiB + kStretch / 2 + 13;
constexpr std::uint8_t kUnwritten = 0xc7;

using Stretch = std::vector<std::uint8_t>;

bool holds_data(std::size_t offset) { return (offset / kStretch + 1) % 256 < 2; }

// Differs between offsets that are a power of two apart.
std::uint8_t input_at(int rank, std::size_t offset) {
  return holds_data(offset) ? offset % 251 * (rank + 1) + 1 : 0;
}

enum class Use : std::uint8_t { input, output };

#ifdef ON_GPU
// The GPU's own memory, all of it real.
std::shared_ptr<std::byte> allocate(std::size_t bytes, Use use) {
  void* start = nullptr;
  if (cudaMalloc(&start, bytes) != cudaSuccess) return nullptr;
  EXPECT_EQ(cudaMemset(start, use == Use::input ? 0 : kUnwritten, bytes), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  return {static_cast<std::byte*>(start), cudaFree};
}
#else
// An input's zeros are never written, so they cost nothing. An output's all land in one stretch.
std::shared_ptr<std::byte> allocate(std::size_t bytes, Use use) {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  void* mapped = mmap(nullptr, bytes, kAccess, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  checked(mapped == MAP_FAILED ? -1 : 0, "map a large buffer");
  auto* start = static_cast<std::byte*>(mapped);
  madvise(start, bytes, MADV_HUGEPAGE);
  const Descriptor sink = anonymous_memory(kStretch);
  for (std::size_t at = 0; use == Use::output && at < bytes; at += kStretch) {
    if (!holds_data(at)) {
      mapped = mmap(start + at, kStretch, kAccess, MAP_SHARED | MAP_FIXED | MAP_POPULATE, sink.get(), 0);
      checked(mapped == MAP_FAILED ? -1 : 0, "alias a stretch");
    }
    if (holds_data(at) || at == kStretch) std::memset(start + at, kUnwritten, kStretch);
  }
  return Mapping(start, Unmap{bytes});
}
#endif

void copy(void* to, const void* from) {
#ifdef ON_GPU
  EXPECT_EQ(cudaMemcpy(to, from, kStretch, cudaMemcpyDefault), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
#else
  std::memcpy(to, from, kStretch);
#endif
}

class LargeCounts : public testing::Test {
 protected:
  // Null if the GPU has no room. Made and freed while no rank is in a call.
  std::byte* add(int rank, std::size_t bytes, Use use) {
#ifdef ON_GPU
    EXPECT_EQ(cudaSetDevice(device_of(rank)), cudaSuccess);
#endif
    std::byte* start =
        buffers_.emplace_back(allocate((bytes + kStretch - 1) / kStretch * kStretch, use)).get();
    short_of_memory |= start == nullptr;
    Stretch stretch(kStretch);
    for (std::size_t at = 0; start && use == Use::input && at < bytes; at += kStretch) {
      if (!holds_data(at)) continue;
      for (std::size_t i = 0; i < kStretch; ++i) stretch[i] = input_at(rank, at + i);
      copy(start + at, stretch.data());
    }
    return start;
  }

  static void run(int ranks, const std::function<tuttiResult_t(test::Member&, tuttiStream_t)>& call) {
    with_each_rank({ranks}, [&](test::Member& me, Workspace& workspace) {
      EXPECT_OK(call(me, workspace.stream()));
      workspace.download();
    });
  }

  // Looks at the stretches with data, at one without, and past the end.
  template <typename Expected>
  static void expect_output(const std::byte* output, std::size_t bytes, Expected expected_at) {
    Stretch stretch(kStretch);
    for (std::size_t at = 0; at < bytes; at += kStretch) {
      if (!holds_data(at) && at != kStretch) continue;
      copy(stretch.data(), output + at);
      for (std::size_t i = 0; i < kStretch; ++i) {
        const std::uint8_t expected = at + i < bytes ? expected_at(at + i) : kUnwritten;
        if (stretch[i] != expected)
          FAIL() << "byte " << at + i << " is " << +stretch[i] << ", not " << +expected;
      }
    }
  }

  bool short_of_memory = false;

 private:
  std::vector<std::shared_ptr<std::byte>> buffers_;
};

TEST_F(LargeCounts, AreReduced) {
  const std::array inputs{add(0, kCount, Use::input), add(1, kCount, Use::input)};
  const std::array outputs{add(0, kCount, Use::output), add(1, kCount, Use::output)};
  if (short_of_memory) GTEST_SKIP() << "this needs 17 GiB of GPU memory";
  run(2, [&](test::Member& me, tuttiStream_t stream) {
    return tuttiAllReduce(inputs.at(me.rank), outputs.at(me.rank), kCount, tuttiUint8, tuttiSum, me.comm,
                          stream);
  });
  for (const std::byte* output : outputs)
    expect_output(output, kCount, [](std::size_t at) { return input_at(0, at) + input_at(1, at); });
}

TEST_F(LargeCounts, AreSent) {
  const std::byte* input = add(0, kCount, Use::input);
  std::byte* output = add(1, kCount, Use::output);
  if (short_of_memory) GTEST_SKIP() << "this needs 9 GiB of GPU memory";
  run(2, [&](test::Member& me, tuttiStream_t stream) {
    return me.rank == 0 ? tuttiSend(input, kCount, tuttiUint8, 1, me.comm, stream)
                        : tuttiRecv(output, kCount, tuttiUint8, 0, me.comm, stream);
  });
  expect_output(output, kCount, [](std::size_t at) { return input_at(0, at); });
}

TEST_F(LargeCounts, AreGatheredIntoBlocksThatStartPast4GiB) {
  constexpr std::size_t kBlock = k4GiB / 2;
  const std::array inputs{add(0, kBlock, Use::input), add(1, kBlock, Use::input), add(2, kBlock, Use::input)};
  std::byte* output = add(0, 3 * kBlock, Use::output);
  if (short_of_memory) GTEST_SKIP() << "this needs 13 GiB of GPU memory";
  run(3, [&](test::Member& me, tuttiStream_t stream) {
    return tuttiGather(inputs.at(me.rank), me.rank == 0 ? output : nullptr, kBlock / 4, tuttiInt32, 0,
                       me.comm, stream);
  });
  expect_output(output, 3 * kBlock,
                [](std::size_t at) { return input_at(static_cast<int>(at / kBlock), at % kBlock); });
}

}  // namespace
}  // namespace tutti::conformance
