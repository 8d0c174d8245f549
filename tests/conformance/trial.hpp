// Reductions of given elements, held to the reference of tests/arithmetic.
#pragma once

#include <optional>

#include "tests/arithmetic/inputs.hpp"
#include "tests/conformance/script.hpp"

namespace tutti::conformance {

using reference::Elements;

struct Trial {
  DataType type;
  ReduceOp reduce_op;
  std::vector<Elements> inputs;  // by rank, all of one length
  Kind kind = Kind::all_reduce;
  std::optional<Bits> scalar{};  // makes a sum pre-multiplied
  std::size_t skew = 0;          // in elements
  bool ordinary_memory = false;  // whatever the memory under test
};
std::ostream& operator<<(std::ostream& out, const Trial& trial);

// Each trial's result, put together from the ranks that have it. All that have an element must agree on it.
std::vector<Elements> results_of(const char* algorithm, const std::vector<Trial>& trials);

// Every result must have the bits of one reduction in rank order.
void expect_defined_bits(const char* algorithm, const std::vector<Trial>& trials);

}  // namespace tutti::conformance
