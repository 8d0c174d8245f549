// The GPU kernel on buffers of 10 GiB. The stand-in is too slow to move them whole, so the launch has the
// first of very many stripes, and takes one tile in every GiB.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "cuda/program.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::cuda {
namespace {

constexpr std::size_t kGiB = 1 << 30;
constexpr std::uint32_t kTile = 256 << 10;
constexpr int kStripes = kGiB / kTile;
constexpr std::size_t kLastTile = 1003;
constexpr std::size_t kBlock = 5 * kGiB + kLastTile;

// Zeroed, within the kernel's reach, and costing only what is touched.
template <typename T>
T* pinned(std::size_t count) {
  void* start = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  checked(start == MAP_FAILED ? -1 : 0, "map a buffer");
  EXPECT_EQ(cudaHostRegister(start, count * sizeof(T), cudaHostRegisterDefault), cudaSuccess);
  return static_cast<T*>(start);
}

template <typename T>
T* pinned_copy(const T& value) {
  return new (pinned<T>(1)) T(value);
}

// Adds the two input blocks into the second output block.
void add_blocks(const std::byte* input, std::byte* output) {
  const Step step{.sources = {{.where = Where::input, .index = 0}, {.where = Where::input, .index = 1}},
                  .destinations = {{.where = Where::output, .index = 1}},
                  .source_count = 2,
                  .destination_count = 1};
  ProgramTable table(2);
  const Program program = table.add({.steps = {step}, .lanes = {{.step_count = 1}}}, Kind::all_to_all);
  const std::vector<std::uint64_t> words = table.words();
  auto* uploaded = pinned<std::uint64_t>(words.size());
  std::ranges::copy(words, uploaded);

  Arguments arguments;
  arguments.task_count = arguments.jobs = 1;
  arguments.team_shift = 5;
  Task& task = arguments.tasks[0];
  task.tiling = tiling_for({.count = kBlock, .kind = Kind::all_to_all, .type = DataType::uint8}, 2, 1, kTile);
  task.lanes[0] = program.lanes[0];
  task.input = input;
  task.output = output;
  task.program = uploaded;
  task.queue = pinned<Queue>(1);
  task.comm = pinned_copy(DeviceComm{.stop = pinned<std::uint32_t>(1), .statuses = pinned<KernelStatus>(1)});
  task.jobs = task.lane_count = 1;
  task.stripes = kStripes;
  task.ranks = 2;
  task.operands = program.operands;
  task.type = DataType::uint8;
  task.last = true;
  void* parameter = &arguments;
  ASSERT_EQ(cudaLaunchKernel(kernel(), dim3(1), dim3(kWarpThreads), &parameter, 0, nullptr), cudaSuccess);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
}

TEST(Kernel, ReachesTilesAndBlocksPast4GiB) {
  auto* input = pinned<std::byte>(2 * kBlock);
  auto* output = pinned<std::byte>(2 * kBlock + 1);
  const auto length_at = [](int gib) { return gib < 5 ? kTile : kLastTile; };
  for (int gib = 0; gib <= 5; ++gib) {
    std::memset(input + gib * kGiB, 1 + gib, length_at(gib));
    std::memset(input + kBlock + gib * kGiB, 10 * (1 + gib), length_at(gib));
  }
  add_blocks(input, output);
  for (int gib = 0; gib <= 5; ++gib) {
    const std::byte* tile = output + kBlock + gib * kGiB;
    EXPECT_EQ(std::count(tile, tile + length_at(gib), static_cast<std::byte>(11 * (1 + gib))), length_at(gib))
        << gib;
    EXPECT_EQ(tile[length_at(gib)], std::byte{0}) << gib;
  }
}

}  // namespace
}  // namespace tutti::cuda
