// Each test breaks a right schedule, or writes a wrong one, and expects the matching complaint.
#include "algorithms/verifier.hpp"

#include <gtest/gtest.h>

#include <functional>

#include "algorithms/builder.hpp"
#include "tests/algorithms/rows.hpp"

namespace tutti::algorithms {
namespace {

testing::AssertionResult complains(const Claim& claim, std::string_view words) {
  const std::string flaw = find_flaw(claim).value_or("no flaw");
  if (flaw.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "wanted \"" << words << "\", but got: " << flaw;
}

// Five ranks and root 0, with rank 1's schedule changed.
Claim broken(Kind collective, const char* name, const std::function<void(Schedule&)>& change) {
  Claim claim = claim_of(row(collective, name), 5);
  change(claim.schedules[1]);
  return claim;
}

Claim written(Kind collective, int ranks, Shape shape, const std::function<void(Builder&, int)>& write) {
  Claim claim{collective, 0, false, {}, kOverwritesSentInput};
  for (int me = 0; me < ranks; ++me) {
    Builder plan({ranks, me}, shape);
    write(plan, me);
    claim.schedules.push_back(plan.done());
  }
  return claim;
}

// Rank 2 sends only when rank 0 has taken rank 1's first message, which it does not before both have come.
TEST(Verifier, RejectsADeadlockOfRepeatsThatStartTogether) {
  const auto gather = [](bool together) {
    return written(Kind::gather, 3, {.blocks = 3}, [=](Builder& plan, int me) {
      if (me == 0) {
        plan.step(from(input()), to(output(0)));
        for (int k = 0; k < 2 && !together; ++k) plan.step(from(peer(1 + k)), to(output(1 + k)));
        plan.repeat(together ? 2 : 0, from(peer(1 + i)), to(output(1 + i)));
        for (int k = 0; k < kMinFifoDepth; ++k) plan.step(from(peer(1)), to(scratch(0)));
      } else if (me == 1) {
        plan.repeat(kMinFifoDepth + 1, from(input()), to(peer(0)));
        plan.step(from(input()), to(peer(2)));
      } else {
        plan.step(from(peer(1)), to(scratch(0)));
        plan.step(from(input()), to(peer(0)));
      }
    });
  };
  EXPECT_EQ(find_flaw(gather(false)), std::nullopt);
  EXPECT_TRUE(complains(gather(true), "deadlock"));
}

TEST(Verifier, RejectsADamagedRingAllReduce) {
  struct Damage {
    const char* complaint;
    void (*change)(Schedule&);
  };
  const std::vector<Damage> damages = {
      {"rank 1: blocks and widest are 4 and 1, but rank 0 has 5", [](Schedule& s) { s.blocks = 4; }},
      {"blocks and widest are 5 and 2", [](Schedule& s) { s.widest = 2; }},
      {"has 0 lanes", [](Schedule& s) { s.lanes.clear(); }},
      {"has 5 lanes", [](Schedule& s) { s.lanes.resize(5); }},
      {"lane 1 is empty", [](Schedule& s) { s.lanes.emplace_back(); }},
      {"steps that do not exist", [](Schedule& s) { s.steps.pop_back(); }},
      {"not for collectives", [](Schedule& s) { s.lanes[0].channel = kPairChannel; }},
      {"after lane 1, which does not exist", [](Schedule& s) { s.lanes[0].after = 1; }},
      {"rank 1: lane 0, step 2: has 0 places", [](Schedule& s) { s.steps[2].source_count = 0; }},
      {"has 6 repeats", [](Schedule& s) { s.steps[1].repeats = 6; }},
      {"has width 2, but widest is 1", [](Schedule& s) { s.steps[0].width = 2; }},
      {"malformed input place: index 5", [](Schedule& s) { s.steps[0].sources[0].index = 5; }},
      {"malformed peer place", [](Schedule& s) { s.steps[0].destinations[0].count = 0; }},
      {"names input twice", [](Schedule& s) { s.steps[2].sources[0] = input(2); }},
      {"writes to input", [](Schedule& s) { s.steps[4].destinations[0].where = Where::input; }},
      {"names itself", [](Schedule& s) { s.steps[0].destinations[0] = peer(1); }},
      {"names rank 2 twice", [](Schedule& s) { s.steps[2].destinations[0] = peer(2); }},
      {"scratch block 4, but there are only 4", [](Schedule& s) { s.steps[4].destinations[0] = scratch(4); }},
      {"rank 1 leaves a message from rank 0 unread", [](Schedule& s) { --s.lanes[0].step_count; }},
      {"deadlock", [](Schedule& s) { s.lanes[0].channel = 1; }},
      {"is not marked `finishes`", [](Schedule& s) { s.steps[2].finishes = false; }},
      {"does not complete the reduction", [](Schedule& s) { s.steps[1].finishes = true; }},
      {"does not complete the reduction", [](Schedule& s) { s.steps[3].finishes = true; }},
      {"may differ in length", [](Schedule& s) { s.steps[2].destinations[0] = output(2); }},
      {"another length than rank 0 sent", [](Schedule& s) { s.steps[4].destinations[0] = scratch(0); }},
      // In place this would be the input, but read with no pre-multiplication.
      {"reads unwritten output block 0", [](Schedule& s) { s.steps[0].sources[0].where = Where::output; }},
  };
  for (const Damage& damage : damages) {
    EXPECT_TRUE(complains(broken(Kind::all_reduce, "ring", damage.change), damage.complaint));
  }
}

TEST(Verifier, RejectsAClaimThatMakesNoSense) {
  EXPECT_TRUE(complains({Kind::gather, 0, false, {}}, "there are 0 ranks"));
  Claim claim = claim_of(row(Kind::gather, "direct"), 3);
  claim.root = 3;
  EXPECT_TRUE(complains(claim, "rank 3, does not exist"));
  claim.root = 0;
  for (Schedule& schedule : claim.schedules) schedule.blocks = 2;
  EXPECT_TRUE(complains(claim, "into 2 blocks, not 3"));
}

TEST(Verifier, RejectsBuffersThatARankDoesNotHave) {
  EXPECT_TRUE(complains(broken(Kind::broadcast, "ring", [](Schedule& s) { s.steps[0].sources[0] = input(); }),
                        "names input, which is null"));
  EXPECT_TRUE(
      complains(broken(Kind::reduce, "ring", [](Schedule& s) { s.steps[0].destinations[0] = output(); }),
                "names output, which is null"));
  EXPECT_TRUE(
      complains(broken(Kind::all_gather, "ring", [](Schedule& s) { s.steps[0].sources[0] = input(1); }),
                "input block 1, but there are only 1"));
}

TEST(Verifier, RejectsWrongResults) {
  EXPECT_TRUE(
      complains(broken(Kind::all_to_all, "direct", [](Schedule& s) { s.steps[0].sources[0] = input(2); }),
                "rank 0: output block 1 holds block 2 of rank 1, not block 0 of rank 1"));
  EXPECT_TRUE(
      complains(broken(Kind::scatter, "direct", [](Schedule& s) { s.steps[0].destinations[0] = scratch(0); }),
                "rank 1: never writes output block 0"));
  EXPECT_TRUE(
      complains(broken(Kind::reduce_scatter, "ring", [](Schedule& s) { s.steps[2].sources[1] = input(2); }),
                "reduces block 1 with block 2"));
  const Claim alone =
      written(Kind::all_reduce, 2, {}, [](Builder& plan, int) { plan.step(from(input()), to(output())); });
  EXPECT_TRUE(complains(alone, "holds block 0 of rank 0, not block 0 reduced over 2 ranks"));
  const Claim swapped = written(Kind::reduce_scatter, 2, {.blocks = 2}, [](Builder& plan, int me) {
    plan.step(from(input(me)), to(peer(me + 1)));
    plan.finish(from(input(me + 1), peer(me + 1)), to(output()));
  });
  EXPECT_TRUE(complains(swapped, "holds block 1 reduced over 2 ranks, not block 0"));
}

TEST(Verifier, RejectsAContributionCountedTwice) {
  const Claim claim = written(Kind::all_reduce, 2, {}, [](Builder& plan, int me) {
    plan.step(from(input()), to(scratch(0), peer(me + 1)));
    plan.finish(from(input(), scratch(0), peer(me + 1)), to(output()));
  });
  EXPECT_TRUE(complains(claim, "the input of rank 1 twice"));
}

TEST(Verifier, RejectsRanksThatReduceInDifferentOrders) {
  const Claim claim = written(Kind::all_reduce, 3, {}, [](Builder& plan, int me) {
    plan.step(from(input()), to(peers(me + 1, 2)));
    plan.finish(from(input(), peers(me + 1, 2)), to(output()));
  });
  EXPECT_TRUE(complains(claim, "rank 1: output block 0 is reduced in another order than on rank 0"));
}

TEST(Verifier, RejectsAFalseClaimToBeSinglePass) {
  Claim ring = claim_of(row(Kind::all_reduce, "ring"), 3);
  ring.single_pass = true;
  EXPECT_TRUE(complains(ring, "claims to be single-pass"));
  const auto swap = [](Schedule& s) { std::swap(s.steps[1].sources[0], s.steps[1].sources[1]); };
  EXPECT_TRUE(complains(broken(Kind::reduce_scatter, "direct", swap), "claims to be single-pass"));
}

TEST(Verifier, RejectsPropertiesThatARowLacks) {
  const auto with = [](Kind collective, const char* name, int properties) {
    Claim claim = claim_of(row(collective, name), 5);
    claim.properties = properties;
    return claim;
  };
  EXPECT_TRUE(complains(with(Kind::all_reduce, "tree", kSymmetric), "claims to be symmetric"));
  EXPECT_TRUE(complains(with(Kind::all_reduce, "tree", kStriped), "just one lane"));
  EXPECT_TRUE(complains(with(Kind::reduce_scatter, "tree", kUneven), "names no block"));
  EXPECT_TRUE(complains(with(Kind::all_to_all, "ring", kUneven), "several blocks in a message"));
  for (const auto& [collective, name] :
       {std::pair{Kind::all_reduce, "one_shot"}, {Kind::all_to_all, "direct"}})
    EXPECT_TRUE(complains(with(collective, name, kSymmetric), "before a peer has read it"));
}

TEST(Verifier, RejectsOneShotOnTwoHalvesUnlessItsInputIsCopied) {
  Claim claim = written(Kind::all_reduce, 2, {.blocks = 2}, [](Builder& plan, int me) {
    for (const int half : {0, 1}) {
      plan.step(from(input(half)), to(peer(1 - me)));
      plan.finish(me == 0 ? from(input(half), peer(1)) : from(peer(0), input(half)), to(output(half)));
    }
  });
  claim.properties = kSymmetric;
  EXPECT_TRUE(complains(claim, "may overwrite input block 0"));
  claim.properties |= kOverwritesSentInput;
  EXPECT_TRUE(complains(claim, "no flaw"));
}

TEST(Verifier, RejectsAFalseClaimToRoundTwice) {
  for (const auto& [name, group] : {std::pair{"ring", 4}, {"two_level", 2}}) {
    Claim claim = claim_of(row(Kind::all_reduce, name), 5);
    for (Schedule& schedule : claim.schedules) schedule.group = group;
    EXPECT_TRUE(complains(claim, "claims groups of"));
  }
}

TEST(Verifier, RejectsAReductionInACollectiveThatOnlyCopies) {
  Claim claim = claim_of(row(Kind::all_reduce, "ring"), 3);
  claim.collective = Kind::all_to_all;
  EXPECT_TRUE(complains(claim, "does not reduce"));
}

TEST(Verifier, RejectsMessagesOfTheWrongWidth) {
  EXPECT_TRUE(complains(broken(Kind::all_to_all, "ring", [](Schedule& s) { s.steps[0].width = 3; }),
                        "has width 4, but rank 1 sent 3 members"));
  EXPECT_TRUE(complains(broken(Kind::all_to_all, "ring", [](Schedule& s) { s.steps[0].run = 1; }),
                        "members that span over 5 blocks"));
}

TEST(Verifier, RejectsDataCutToAnotherBlocksLength) {
  const Claim claim = written(Kind::broadcast, 2, {.blocks = 2}, [](Builder& plan, int me) {
    if (me == 0) plan.step(from(input(0)), to(scratch(0)));
    plan.step(from(me == 0 ? scratch(0) : peer(0)), to(output(1), me == 0 ? peer(1) : nowhere));
  });
  EXPECT_TRUE(complains(claim, "gives block 0 of rank 0 the length of another block"));
}

TEST(Verifier, FindsRanksThatWaitForEachOther) {
  const Claim claim = written(Kind::all_gather, 2, {.blocks = 2}, [](Builder& plan, int me) {
    plan.step(from(peer(me + 1)), to(output(me + 1)));
    plan.step(from(input()), to(output(me), peer(me + 1)));
  });
  EXPECT_TRUE(
      complains(claim, "deadlock: rank 0: lane 0, step 0, repeat 0, tile 0 waits for a message from rank 1"));
}

TEST(Verifier, FindsADeadlockThatDeeperFifosWouldHide) {
  const auto sending_first = [](int copies) {
    return written(Kind::all_gather, 2, {.blocks = 2}, [&](Builder& plan, int me) {
      for (int k = 0; k < copies; ++k)
        plan.step(from(input()), to(peer(me + 1), k == 0 ? output(me) : nowhere));
      for (int k = 0; k < copies; ++k)
        plan.step(from(peer(me + 1)), to(k == 0 ? output(me + 1) : scratch(0)));
    });
  };
  EXPECT_TRUE(complains(sending_first(kMinFifoDepth), "no flaw"));
  EXPECT_TRUE(complains(sending_first(kMinFifoDepth + 1), "waits for a free slot in the FIFO to rank 1"));
}

TEST(Verifier, FindsLanesThatWaitForEachOther) {
  Claim claim = claim_of(row(Kind::all_reduce, "tree"), 2);
  claim.schedules[0].lanes[0].after = 1;
  EXPECT_TRUE(complains(claim, "waits for another lane"));
}

TEST(Verifier, RejectsLanesThatShareAFifo) {
  Claim claim = claim_of(row(Kind::all_reduce, "tree"), 2);
  for (Schedule& schedule : claim.schedules) {
    for (Lane& lane : schedule.lanes) lane.channel = 0;
  }
  EXPECT_TRUE(complains(claim, "shares channel 0"));
}

TEST(Verifier, FindsInputOverwrittenInPlace) {
  const Claim pairwise = written(Kind::all_to_all, 3, {.blocks = 3}, [](Builder& plan, int me) {
    plan.step(from(input(me)), to(output(me)));
    for (const int distance : {1, 2}) {
      plan.step(from(input(me + distance)), to(peer(me + distance)));
      plan.step(from(peer(me - distance)), to(output(me - distance)));
    }
  });
  EXPECT_TRUE(complains(pairwise, "which a call in place has overwritten"));
}

TEST(Verifier, KnowsWhereTheSmallerBufferLiesInPlace) {
  const auto receiving_in = [](int distance) {
    return written(Kind::all_gather, 2, {.blocks = 2}, [&](Builder& plan, int me) {
      plan.step(from(input()), to(peer(me + 1)));
      plan.step(from(peer(me + 1)), to(output(me + distance)));
      plan.step(from(input()), to(output(me)));
    });
  };
  EXPECT_TRUE(complains(receiving_in(1), "no flaw"));
  EXPECT_TRUE(complains(receiving_in(0), "which a call in place has overwritten"));
}

TEST(Verifier, RejectsAnOutputBlockWrittenTwice) {
  const Claim claim = written(Kind::broadcast, 1, {}, [](Builder& plan, int) {
    plan.step(from(input()), to(output()));
    plan.step(from(input()), to(output()));
  });
  EXPECT_TRUE(complains(claim, "step 1, repeat 0, tile 0: writes output block 0 twice"));
}

TEST(Verifier, FindsInputThatWouldBePreMultipliedTwice) {
  const Claim claim = written(Kind::all_reduce, 1, {}, [](Builder& plan, int) {
    plan.step(from(input()), to(output()));
    plan.step(from(input()), to(output()));
  });
  EXPECT_TRUE(complains(claim, "which a call in place has overwritten"));
}

TEST(Verifier, FindsMembersThatOverwriteEachOther) {
  const Claim claim = written(Kind::all_to_all, 3, {.blocks = 3, .widest = 2},
                              [](Builder& plan, int) { plan.step(from(input(1)), to(output(0)), width(2)); });
  EXPECT_TRUE(complains(claim, "members 0 and 1 collide on output block 1"));
}

TEST(Verifier, FindsScratchReadBeforeItIsWritten) {
  EXPECT_TRUE(complains(broken(Kind::all_to_all, "tree", [](Schedule& s) { s.steps[1].width = 1; }),
                        "reads unwritten scratch block 4"));
}

TEST(Verifier, FindsScratchThatAnotherTileHasReused) {
  const Claim claim = written(Kind::broadcast, 1, {}, [](Builder& plan, int) {
    const int first = plan.lane(0);
    plan.step(from(input()), to(scratch(0)));
    plan.lane(0, first);
    plan.step(from(scratch(0)), to(output()));
  });
  EXPECT_TRUE(complains(claim, "races with lane 0 for scratch block 0"));
}

TEST(Verifier, FindsALaneThatDoesNotWaitForItsData) {
  Claim tree = claim_of(row(Kind::all_reduce, "tree"), 5);
  tree.schedules[0].lanes[1].after = -1;
  EXPECT_TRUE(complains(tree, "rank 0: lane 1, step 0, repeat 0, tile 0: reads unwritten output block 0"));
}

TEST(Verifier, FindsAMessageTakenFromTheNextTile) {
  const Claim claim = written(Kind::broadcast, 2, {}, [](Builder& plan, int me) {
    if (me == 0) plan.step(from(input()), to(output(), peer(1)));
    if (me == 1) plan.repeat(2, from(peer(0)), to(output()));
  });
  EXPECT_TRUE(complains(claim, "gets tile 1 from rank 0"));
}

TEST(Verifier, FindsARaceThatItsOwnOrderOfStepsSurvives) {
  const auto exchange = [](int after) {
    return written(Kind::all_to_all, 2, {.blocks = 2}, [&](Builder& plan, int me) {
      plan.lane(0);
      plan.step(from(input(me + 1)), to(peer(me + 1)));
      plan.step(from(input(me)), to(output(me)));
      plan.lane(0, after);
      plan.step(from(peer(me + 1)), to(output(me + 1)));
    });
  };
  EXPECT_TRUE(complains(exchange(0), "no flaw"));
  EXPECT_TRUE(complains(exchange(-1), "at least in place"));
}

}  // namespace
}  // namespace tutti::algorithms
