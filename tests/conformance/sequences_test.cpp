// Random sequences of calls match the reference. A failure shrinks to a short sequence.
#include <gtest/gtest-spi.h>
#include <rapidcheck.h>

#include <sstream>

#include "tests/conformance/algorithms.hpp"
#include "tests/conformance/script.hpp"

namespace tutti::conformance {
namespace {

// Any number in [0, end), shrinking towards 0.
rc::Gen<int> below(int end) { return rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, end)); }

Call pick_call(int ranks) {
  Call call;
  // Picks past the last collective all become transfers, about a quarter of the calls.
  call.kind = static_cast<Kind>(std::min(*below(12), static_cast<int>(Kind::send)));
  call.count = *below(1 << *below(16));
  call.type = static_cast<tuttiDataType_t>(*below(tuttiNumTypes));
  call.op = static_cast<Op>(*below(kOps.size()));
  call.root = *below(ranks);
  call.peer = *below(ranks);
  call.in_place = *below(1 << ranks);
  call.null_if_unused = *below(2) == 0;
  call.skew = *below(16);
  call.grouped = *below(2) == 1;
  call.seed = 1 + *rc::gen::noShrink(below(1 << 30));
  return call;
}

// The first failure on any thread, held back from GoogleTest so that only the shrunk one is reported.
std::string first_failure(const World& world, const Script& script) {
  testing::TestPartResultArray failures;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(
        testing::ScopedFakeTestPartResultReporter::INTERCEPT_ALL_THREADS, &failures);
    play(world, script);
  }
  return failures.size() == 0 ? "" : failures.GetTestPartResult(0).message();
}

class RandomSequences : public testing::TestWithParam<test::Layout> {};
INSTANTIATE_TEST_SUITE_P(, RandomSequences, testing::Values(test::Layout::threads, test::Layout::one_thread),
                         testing::PrintToStringParamName());

TEST_P(RandomSequences, MatchTheReference) {
  // RapidCheck prints its parameters. Of two with one name it takes the later, so the user's win.
  std::ostringstream parameters;
  parameters << "seed=1111 max_size=30 max_success=" << effort().random_sequences;
  if (const char* given = std::getenv("RC_PARAMS")) parameters << ' ' << given;
  const test::Setting setting("RC_PARAMS", parameters.str().c_str());

  EXPECT_TRUE(rc::check([] {
    const std::vector<const char*> algorithms = algorithm_choices();
    const int ranks = 1 + *below(std::min(8, effort().most_ranks));
    const World world{ranks, GetParam(), algorithms.at(*below(algorithms.size()))};
    const Script script =
        *rc::gen::nonEmpty(rc::gen::container<Script>(rc::gen::exec([ranks] { return pick_call(ranks); })));
    if (const std::string failure = first_failure(world, script); !failure.empty()) RC_FAIL(failure);
  }));
}

}  // namespace
}  // namespace tutti::conformance
