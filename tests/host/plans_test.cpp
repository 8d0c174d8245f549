// How a rank cuts its calls into tiles.
#include "src/host/plans.hpp"

#include <gtest/gtest.h>

namespace tutti::test {
namespace {

TEST(Plans, EqualizeTilesOnlyWhereAllRanksKnowTheCount) {
  constexpr LinkCost kLink{.slot_bytes = 128 << 10};
  host::Plans plans(0, 2, kLink, kLink, {});
  Call call{.count = 160 << 10, .kind = Kind::all_to_all};
  EXPECT_EQ(plans.plan_for(call, false).tiling.tile, call.count / 2);
  call.counts_digest = kPairwiseDigest;
  for (const bool uneven : {false, true})
    EXPECT_EQ(plans.plan_for(call, uneven).tiling.tile, kLink.slot_bytes);
}

}  // namespace
}  // namespace tutti::test
