// Results for the awkward inputs, bit for bit.
#include "tests/conformance/trial.hpp"

namespace tutti::conformance {
namespace {

// Every operator that the type has, on the same inputs.
void add_every_operator(std::vector<Trial>& trials, DataType type, const std::vector<Elements>& inputs) {
  for (const ReduceOp reduce_op : reference::reduce_ops_of(type)) trials.push_back({type, reduce_op, inputs});
  const Bits scalar = is_float(type) ? reference::encode(type, -0.3) : 3;
  trials.push_back({type, ReduceOp::sum, inputs, Kind::all_reduce, scalar});
}

TEST(ReducedBits, AreRightForEveryPairOfFloat8) {
  std::vector<Trial> trials;
  for (const DataType type : {DataType::float8e4m3, DataType::float8e5m2})
    add_every_operator(trials, type, reference::tuples(reference::every_pattern(type), 2));
  expect_defined_bits("direct", trials);
}

TEST(ReducedBits, AreRightForEvery16BitFloat) {
  std::vector<Trial> trials;
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    const Elements patterns = reference::every_pattern(type);
    for (const ReduceOp reduce_op : {ReduceOp::sum, ReduceOp::prod})
      trials.push_back(
          {type, reduce_op, {patterns, reference::random_sources(type, 1, patterns.size(), true)[0]}});
  }
  expect_defined_bits("direct", trials);
}

TEST(ReducedBits, AreRightForEveryPairAndTripleOfExtremeValues) {
  for (int ranks = 2; ranks <= (kSanitized ? 2 : 3); ++ranks) {
    std::vector<Trial> trials;
    for (const DataType type : reference::kTypes)
      add_every_operator(trials, type, reference::tuples(reference::extremes(type), ranks));
    expect_defined_bits("direct", trials);
  }
}

TEST(ReducedBits, OfOneRankAreItsOwnUnlessPreMultiplied) {
  std::vector<Trial> trials;
  for (const DataType type : reference::kTypes) add_every_operator(trials, type, {reference::extremes(type)});
  for (std::size_t i = 0; i < trials.size(); ++i) trials[i].kind = kReductions.at(i / 2 % 3);
  for (const char* algorithm : {"auto", "ring", "tree"}) expect_defined_bits(algorithm, trials);
}

// No order of reducing rounds these before the end, or changes a zero's sign.
TEST(ReducedBits, OfZerosInfinitiesNanAndBitsAreTheSameUnderEveryAlgorithm) {
  std::vector<Trial> trials;
  for (const DataType type : reference::kTypes) {
    Elements values = reference::extremes(type);
    if (is_float(type)) {
      const Bits sign = reference::sign_bit(type);
      const Bits one = reference::encode(type, 1);
      const Bits infinity = reference::largest(type) + 1;  // a NaN in float8e4m3
      values = {0, sign, one, sign | one, infinity, sign | infinity, reference::all_bits(type)};
    }
    for (const ReduceOp reduce_op : reference::reduce_ops_of(type)) {
      if (is_float(type) || reduce_op > ReduceOp::mean)
        trials.push_back(
            {type, reduce_op, reference::tuples(values, 3), kReductions.at(trials.size() / 2 % 3)});
    }
  }
  for (const char* algorithm : {"ring", "tree", "hierarchical"}) expect_defined_bits(algorithm, trials);
}

TEST(Reproducible, GivesTheSameBitsAtAnySizeAndOffsetOnAnyTransportAndMemory) {
  const test::Setting reproducible("TUTTI_REPRODUCIBLE", "1");
  std::vector<Trial> trials;
  for (const DataType type : reference::kFloats) {
    for (const std::size_t count : {1, 67, 5003}) {
      // Floats whose order of summation shows, with extreme values among them.
      std::vector<Elements> inputs = reference::random_sources(type, 4, count, true);
      const Elements extremes = reference::extremes(type);
      for (std::size_t i = 1; i < count; i += 3) inputs[i % 4][i] = extremes[i / 12 % extremes.size()];
      const std::size_t turn = trials.size() / 2;
      Trial trial{type, turn % 2 == 0 ? ReduceOp::sum : ReduceOp::mean, inputs,
                  kReductions.at((turn + turn / 3) % 3)};
      trial.skew = turn % 5;
      trials.push_back(trial);
      trial.ordinary_memory = true;
      trials.push_back(trial);
    }
  }
  expect_defined_bits("auto", trials);
  const test::Setting loopback("TUTTI_SOCKET_IFNAME", "lo");
  const test::Setting tcp("TUTTI_TRANSPORT", "tcp");
  expect_defined_bits("auto", trials);
}

}  // namespace
}  // namespace tutti::conformance
