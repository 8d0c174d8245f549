// Describes a call for all its ranks, and works out its inputs and results without the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <vector>

#include "tests/conformance/numbers.hpp"

namespace tutti::conformance {

enum class Kind : std::uint8_t {
  broadcast,
  scatter,
  gather,
  reduce,
  all_gather,
  all_reduce,
  reduce_scatter,
  all_to_all,
  bcast,
  send,
  recv
};
inline constexpr std::array kCollectives{Kind::broadcast,      Kind::scatter,    Kind::gather,
                                         Kind::reduce,         Kind::all_gather, Kind::all_reduce,
                                         Kind::reduce_scatter, Kind::all_to_all};
inline constexpr std::array kReductions{Kind::reduce, Kind::all_reduce, Kind::reduce_scatter};

// What tutti.h says of a kind of call.
struct Shape {
  enum Use : std::uint8_t { nowhere, at_root, everywhere };
  const char* name;
  Use input;
  Use output;
  bool input_per_rank = false;  // the buffer holds `count` elements for each rank
  bool output_per_rank = false;
  bool reduces = false;

  [[nodiscard]] bool has_root() const { return input == at_root || output == at_root; }
};
const Shape& shape_of(Kind kind);

// The first five are tuttiRedOp_t's.
enum class Op : std::uint8_t { sum, prod, max, min, avg, premul_immediate, premul_resident };
inline constexpr std::array kOps{
    Op::sum, Op::prod, Op::max, Op::min, Op::avg, Op::premul_immediate, Op::premul_resident};

// What floats a reduction is given, and how closely its result is known. Integers are always random
// bits, with one right result.
enum class Values : std::uint8_t {
  exact,        // no order of evaluation rounds before the end
  inexact,      // the result lies within the error of rounding at every step
  single_pass,  // inexact inputs; the result is reduced in rank order in float32 or float64, rounded once
  huge,         // as inexact, at the top of the type's range
  with_nan      // as exact, but some elements have a NaN on one rank
};

inline constexpr std::uint64_t kEveryRank = ~std::uint64_t{0};
inline constexpr std::uint64_t kOddRanks = 0xaaaaaaaaaaaaaaaa;

// Kind::send stands for a whole transfer, from `root` to `peer`.
struct Call {
  Kind kind = Kind::all_reduce;
  std::size_t count = 0;
  tuttiDataType_t type = tuttiInt32;
  Op op = Op::sum;
  Values values = Values::exact;
  int root = 0;
  int peer = 0;
  std::uint64_t in_place = 0;  // one bit for each rank
  bool null_if_unused = true;  // otherwise an unused buffer is real, and must stay as it was
  int skew = 0;                // moves each buffer off its alignment, differently on each rank
  bool grouped = false;        // with the call before it
  std::uint32_t seed = 0;

  [[nodiscard]] const Format& format() const { return kFormats.at(type); }
};
std::ostream& operator<<(std::ostream& out, const Call& call);

// A buffer repeats a pattern of prime length, which keeps large calls cheap to check while data that
// lands at a wrong offset still shows.
using Pattern = std::vector<std::byte>;

class Reference {
 public:
  Reference(const Call& call, int ranks);

  [[nodiscard]] const Call& call() const { return call_; }
  [[nodiscard]] int ranks() const { return static_cast<int>(inputs_.size()); }
  [[nodiscard]] const Pattern& input(int rank) const { return inputs_.at(rank); }
  [[nodiscard]] const Pattern& reduced() const { return reduced_; }
  // The rank's multiplier, under the pre-multiplied sums.
  [[nodiscard]] Bits scalar(int rank) const;
  // Whether `actual` may stand for that element of reduced(), though its bits differ.
  [[nodiscard]] bool tolerates(std::size_t index, Bits actual) const;

 private:
  Call call_;
  std::vector<Pattern> inputs_;
  Pattern reduced_;
};

}  // namespace tutti::conformance
