// Holds each algorithm to the error bounds of docs/arithmetic.md, under the names that they have there.
#include <set>

#include "tests/conformance/trial.hpp"

namespace tutti::conformance {
namespace {

using Exact = long double;

struct Placement {
  const char* algorithm;
  const char* hosts;  // a letter for each rank
};

int most_roundings(std::string_view algorithm, std::string_view hosts) {
  const std::set<char> names(hosts.begin(), hosts.end());
  std::size_t most_on_a_host = 0;
  for (const char name : names)
    most_on_a_host = std::max<std::size_t>(most_on_a_host, std::ranges::count(hosts, name));
  if (algorithm == "ring") return static_cast<int>(hosts.size()) - 1;
  if (algorithm == "two_level") return 2;
  if (algorithm == "tree") return std::bit_width(names.size() - 1) + std::bit_width(most_on_a_host - 1);
  if (algorithm == "recursive_doubling" || algorithm == "halving_doubling")
    return std::bit_width(hosts.size() - 1);
  if (algorithm == "hierarchical_one_shot")  // A rank that is alone on its host rounds nothing there.
    return (most_on_a_host > 1 ? 1 : 0) + static_cast<int>(names.size() + 1) / 3;
  return algorithm == "hierarchical" ? static_cast<int>(names.size()) : 1;
}

Exact roundoff(DataType type) { return std::ldexp(1.0L, -1 - reference::mantissa_bits(type)); }

// The error of that element, as a share of its bound.
Exact share_of_bound(const Trial& trial, std::size_t index, Bits result, bool direct, int d) {
  const DataType type = trial.type;
  const auto n = static_cast<Exact>(trial.inputs.size());
  const Exact u = roundoff(type);
  const Exact w = roundoff(type == DataType::float64 ? type : DataType::float32);
  const Exact t = reference::decode(type, 1);
  Exact sum = 0;
  Exact magnitudes = 0;
  Exact product = 1;
  for (const Elements& input : trial.inputs) {
    const Exact term = Exact{reference::decode(type, input[index])} *
                       (trial.scalar ? reference::decode(type, *trial.scalar) : 1);
    sum += term;
    magnitudes += std::fabs(term);
    product *= term;
  }
  Exact exact = sum;
  Exact bound = (direct ? u * std::fabs(sum) : d * u * magnitudes) + (n - 1) * w * magnitudes;
  if (trial.scalar) bound += u * magnitudes + n * t / 2;
  if (trial.reduce_op == ReduceOp::mean) {
    exact = sum / n;
    bound = bound / n + w * std::fabs(exact) + t + (direct ? 0 : std::bit_ceil(trial.inputs.size()) * t / 2);
  } else if (trial.reduce_op == ReduceOp::prod) {
    exact = product;
    bound = ((direct ? 1 : n - 1) * u + (n - 1) * w) * std::fabs(product);
  }
  return std::fabs(reference::decode(type, result) - exact) / bound;
}

// A 1 on each rank in turn, with every choice of the others holding a term that a rounding loses. Then random
// terms of both signs, and then the smallest ones.
std::vector<Elements> hard_terms(DataType type, int ranks) {
  const auto lost =
      reference::tuples({0, reference::encode(type, static_cast<double>(roundoff(type)))}, ranks - 1);
  std::vector<Elements> terms = reference::random_sources(type, ranks, 100, true);
  for (int rank = 0; rank < ranks; ++rank) {
    for (int holder = 0; holder < ranks; ++holder) {
      const Elements part = rank == holder ? Elements(lost[0].size(), reference::encode(type, 1))
                                           : lost[rank < holder ? rank : rank - 1];
      terms[rank].insert(terms[rank].end(), part.begin(), part.end());
    }
    for (Bits bits = 1; bits < 20; ++bits) terms[rank].push_back(bits + rank % 2);
  }
  return terms;
}

std::vector<Elements> factors_near_one(DataType type, int ranks) {
  std::vector<Elements> factors = reference::random_sources(type, ranks, 200, true);
  for (Elements& own : factors) {
    for (Bits& bits : own) bits = reference::encode(type, 1 + std::sin(reference::decode(type, bits)) / 4);
  }
  return factors;
}

// The first three are sums of bfloat16, one of each kind.
std::vector<Trial> trials_of_error(int ranks) {
  std::vector<Trial> trials;
  trials.reserve(kReductions.size());
  for (const Kind kind : kReductions)
    trials.push_back({DataType::bfloat16, ReduceOp::sum, hard_terms(DataType::bfloat16, ranks), kind});
  int turn = 0;
  for (const DataType type : reference::kFloats) {
    const std::vector<Elements> terms = hard_terms(type, ranks);
    for (Trial trial : {Trial{type, ReduceOp::sum, terms}, Trial{type, ReduceOp::mean, terms},
                        Trial{type, ReduceOp::sum, terms, {}, reference::encode(type, 0.3)},
                        Trial{type, ReduceOp::prod, factors_near_one(type, ranks)}}) {
      for (const Kind kind : kReductions) {
        trial.kind = kind;
        if (turn++ % effort().thinning == 0) trials.push_back(trial);
      }
    }
  }
  return trials;
}

class ReducedError : public testing::TestWithParam<Placement> {};
INSTANTIATE_TEST_SUITE_P(
    , ReducedError,
    testing::Values(Placement{"direct", "aaaaaaa"}, Placement{"ring", "aaaaaaa"},
                    Placement{"tree", "aaaaaaa"}, Placement{"tree", "abbbbcd"},
                    Placement{"hierarchical", "aabaaba"}, Placement{"hierarchical", "abcdeab"},
                    Placement{"hierarchical_one_shot", "abcdeab"}, Placement{"recursive_doubling", "aaaaaaa"},
                    Placement{"halving_doubling", "aabbccd"}, Placement{"two_level", "abcdeab"}),
    [](const auto& test) { return std::string(test.param.algorithm) + "_on_" + test.param.hosts; });

TEST_P(ReducedError, StaysWithinItsBoundAndCanComeNearIt) {
  const std::string_view algorithm = GetParam().algorithm;
  const std::string hosts = std::string(GetParam().hosts).substr(0, effort().most_ranks);
  const test::Setting loopback("TUTTI_SOCKET_IFNAME", "lo");
  const test::Setting placed("TUTTI_TEST_HOSTS", hosts.c_str());
  const int roundings = most_roundings(algorithm, hosts);
  const std::vector<Trial> trials = trials_of_error(static_cast<int>(hosts.size()));
  const std::vector<Elements> results = results_of(GetParam().algorithm, trials);
  Exact nearest = 0;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    for (std::size_t index = 0; index < results[i].size(); ++index) {
      const Exact share =
          share_of_bound(trials[i], index, results[i][index], algorithm == "direct", roundings);
      ASSERT_LE(share, 1) << trials[i] << ", element " << index;
      if (i < kReductions.size()) nearest = std::max(nearest, share);
    }
  }
  RecordProperty("nearest", std::to_string(nearest));
  EXPECT_GT(nearest, 0.5) << "the bound is loose, or the inputs are easy";
}

// Each value from the smallest up, as long as the sum is in range; of 16-bit floats, every so many.
Elements equal_terms(DataType type, int ranks) {
  Elements terms;
  const double most = reference::decode(type, reference::largest(type)) / ranks;
  for (Bits bits = 1; reference::decode(type, bits) <= most; bits += size_of(type) == 1 ? 1 : 37)
    terms.push_back(bits);
  return terms;
}

class ReducedBetweenHosts : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, ReducedBetweenHosts,
                         testing::Values("abcdefghijklmnopqrstuvwxyzABCDEFGHI",
                                         "aabbccddeeffgghhiijjkkllmmnnooppq", "aabbccd"),
                         [](const auto& test) { return test.param; });

TEST_P(ReducedBetweenHosts, EqualNarrowFloatsComeOutWithinTwoUnitsInTheLastPlace) {
  // Above 32 ranks the planner leaves out the direct algorithms, and a GPU's suite has no time for so many.
  const std::string hosts =
      std::string(GetParam()).substr(0, effort().thinning == 1 ? std::string::npos : effort().most_ranks);
  const auto ranks = static_cast<int>(hosts.size());
  const test::Setting loopback("TUTTI_SOCKET_IFNAME", "lo");
  const test::Setting placed("TUTTI_TEST_HOSTS", hosts.c_str());
  std::vector<Trial> trials;
  for (const DataType type :
       {DataType::float16, DataType::bfloat16, DataType::float8e4m3, DataType::float8e5m2}) {
    for (const Kind kind : kReductions) {
      for (const ReduceOp reduce_op : {ReduceOp::sum, ReduceOp::mean})
        trials.push_back({type, reduce_op, std::vector(ranks, equal_terms(type, ranks)), kind});
    }
  }
  const std::vector<Elements> results = results_of("auto", trials);
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const Trial& trial = trials[i];
    for (std::size_t k = 0; k < results[i].size(); ++k) {
      const double term = reference::decode(trial.type, trial.inputs[0][k]);
      const Bits right =
          reference::encode(trial.type, trial.reduce_op == ReduceOp::sum ? ranks * term : term);
      ASSERT_LE(std::max(right, results[i][k]) - std::min(right, results[i][k]), 2U)
          << trial << ", of " << term;
    }
  }
}

}  // namespace
}  // namespace tutti::conformance
