// Programs and FIFOs at rank counts that are too large to run.
#include <gtest/gtest.h>

#include "algorithms/catalogue.hpp"
#include "cuda/memory/geometry.hpp"
#include "cuda/program.hpp"

namespace tutti::cuda {
namespace {

constexpr std::size_t kMiB = 1 << 20;

// Throws if a program has more operands or words than the kernel can hold.
std::size_t bytes_of_programs(const Layout& layout, int rank) {
  ProgramTable table(layout.ranks());
  for (const Algorithm& algorithm : all_algorithms()) {
    for (int root = 0; root < (has_root(algorithm.collective) ? layout.ranks() : 1); ++root)
      table.add(schedule_for(algorithm, layout, rank, root), algorithm.collective);
  }
  return table.words().size() * sizeof(std::uint64_t);
}

TEST(Sizes, EveryProgramFitsTheKernelAtTheMostRanks) {
  for (const int per_host : {1, 8, kMaxRanks - 1}) {
    std::vector<int> hosts(kMaxRanks);
    for (int rank = 0; rank < kMaxRanks; ++rank) hosts[rank] = rank / per_host;
    for (const int rank : {0, kMaxRanks - 1})
      EXPECT_NO_THROW(bytes_of_programs(Layout(hosts), rank)) << per_host;
  }
}

TEST(Sizes, GpuMemoryStaysUnder64MiBWithTheRoundingOfAnyKindOfLink) {
  constexpr std::size_t kTables = 3 * kMiB / 2;  // of tasks, cursors and the FIFOs' ends
  for (const int ranks : {2, 3, 4, 5, 6, 7, 8, 9, 16, 32, 64, 65, 72, 128, 256, kMaxRanks}) {
    const Geometry geometry = geometry_for(ranks, ranks - 1, 48, {});
    const std::size_t inboxes = round_up((ranks - 1) * round_up(geometry.inbox_bytes(), 64 << 10), 2 * kMiB);
    const std::size_t all =
        inboxes + geometry.stripes * geometry.scratch_bytes() + bytes_of_programs(ranks, 0) + kTables;
    EXPECT_LT(all, std::min<std::size_t>(64, 32 * (ranks - 1)) * kMiB) << ranks;
    for (int channel = 0; channel < kPairChannel; ++channel)
      EXPECT_GE(geometry.shapes.at(channel).slot_bytes, ranks * kMemberAlignment) << ranks;
  }
}

TEST(Sizes, PinnedMemoryStaysWithinItsBudget) {
  for (const std::size_t ranks : {2, 16, 64, 128, 256, kMaxRanks}) {
    const Geometry geometry = geometry_for(ranks, std::min<std::size_t>(7, ranks - 2), 48, {});
    EXPECT_LE(2 * (ranks - 1) * geometry.inbox_bytes(), std::min<std::size_t>(256, 6 * (ranks - 1)) * kMiB)
        << ranks;
  }
}

}  // namespace
}  // namespace tutti::cuda
