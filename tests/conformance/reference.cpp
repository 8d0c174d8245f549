#include "tests/conformance/reference.hpp"

#include <random>

namespace tutti::conformance {
namespace {

constexpr std::size_t kPeriod = 251;

// One element from each rank.
using Column = std::vector<Bits>;
using Random = std::mt19937_64;

bool premultiplies(Op op) { return op >= Op::premul_immediate; }

// 1, -1, 2, -2, up to -4.
int multiplier(int rank) { return (rank / 2 % 4 + 1) * (rank % 2 == 0 ? 1 : -1); }

// Integers whose magnitudes add up to no more than the type counts exactly.
void draw_exact_terms(const Call& call, Random& random, Column& column) {
  const int ranks = static_cast<int>(column.size());
  const int budget = 2 << std::min(call.format().fraction_bits, 20);
  int left = budget;
  const int first = static_cast<int>(random() % ranks);
  for (int turn = 0; turn < ranks; ++turn) {
    const int rank = (first + turn) % ranks;
    const int weight = premultiplies(call.op) ? std::abs(multiplier(rank)) : 1;
    const int bound = std::min(left / weight, 2 * budget / ranks / weight + 1);
    const int value = static_cast<int>(random() % (2 * bound + 1)) - bound;
    left -= std::abs(value) * weight;
    column[rank] = call.format().encode(value);
  }
}

// Signs, but for a 3 and a few powers of two.
void draw_exact_factors(const Format& format, Random& random, Column& column) {
  for (Bits& bits : column) bits = format.encode(random() % 2 == 0 ? 1 : -1);
  for (const double factor : {3.0, 2.0, -2.0, 0.5}) column[random() % column.size()] = format.encode(factor);
}

// Any float whose magnitude is in [low, high], with a random sign.
Bits draw_between(const Format& format, double low, double high, Random& random) {
  const Bits first = format.encode(low);
  const Bits magnitude = first + random() % (format.encode(high) - first + 1);
  return random() % 2 == 0 ? magnitude : magnitude | format.sign_bit();
}

void draw_floats(const Call& call, Random& random, Column& column) {
  const Format& format = call.format();
  const auto draw_each = [&](double low, double high) {
    for (Bits& bits : column) bits = draw_between(format, low, high, random);
  };
  if (call.values == Values::huge) {
    draw_each(format.largest / 2, format.largest);
    if (random() % 2 == 0)
      std::ranges::fill(column, draw_between(format, format.largest, format.largest, random));
  } else if (call.op == Op::min || call.op == Op::max) {
    draw_each(format.decode(1), format.largest);
  } else if (call.values == Values::inexact || call.values == Values::single_pass) {
    const double spread = call.op == Op::prod ? 1.5 : 4;
    draw_each(1 / spread, spread);
  } else if (call.op == Op::prod) {
    draw_exact_factors(format, random, column);
  } else {
    draw_exact_terms(call, random, column);
  }
  if (call.values == Values::with_nan && random() % 2 == 0)
    column[random() % column.size()] = format.nan() | (random() & format.sign_bit());
}

void draw(const Call& call, Random& random, Column& column) {
  if (call.format().is_float() && shape_of(call.kind).reduces) return draw_floats(call, random, column);
  // Even factors would soon make every product zero.
  for (Bits& bits : column) bits = (random() | (call.op == Op::prod ? 1 : 0)) & call.format().mask();
}

// Wraps around. An average is the wrapped sum, divided towards zero.
Bits reduce_integers(const Reference& reference, const Column& column) {
  const Op op = reference.call().op;
  const Format& format = reference.call().format();
  const auto less = [&](Bits a, Bits b) {
    return format.is_signed ? format.sign_extended(a) < format.sign_extended(b) : a < b;
  };
  if (op == Op::min) return std::ranges::min(column, less);
  if (op == Op::max) return std::ranges::max(column, less);
  Bits total = op == Op::prod ? 1 : 0;
  for (int rank = 0; rank < reference.ranks(); ++rank) {
    const Bits term = column[rank] * (premultiplies(op) ? reference.scalar(rank) : 1);
    total = (op == Op::prod ? total * term : total + term) & format.mask();
  }
  if (op != Op::avg) return total;
  return format.is_signed ? format.sign_extended(total) / reference.ranks() : total / column.size();
}

template <class Number>
Number combine(Op op, Number a, Number b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  if (op == Op::min) return std::min(a, b);
  if (op == Op::max) return std::max(a, b);
  return op == Op::prod ? a * b : a + b;
}

// From left to right, in `Number`. A pre-multiplied input is first rounded to the element type.
template <class Number>
Number reduce_floats(const Reference& reference, const Column& column, bool magnitudes = false) {
  const Op op = reference.call().op;
  const Format& format = reference.call().format();
  Number total = 0;
  for (int rank = 0; rank < reference.ranks(); ++rank) {
    double term = format.decode(column[rank]);
    if (premultiplies(op)) term = format.rounded(term * format.decode(reference.scalar(rank)));
    if (magnitudes) term = std::fabs(term);
    total = rank == 0 ? static_cast<Number>(term) : combine<Number>(op, total, term);
  }
  return op == Op::avg ? total / reference.ranks() : total;
}

Bits reduce_column(const Reference& reference, const Column& column) {
  const Format& format = reference.call().format();
  if (!format.is_float()) return reduce_integers(reference, column);
  if (reference.call().values == Values::huge)
    return format.encode(static_cast<double>(reduce_floats<long double>(reference, column)));
  return format.encode(format.size == 8 ? reduce_floats<double>(reference, column)
                                        : reduce_floats<float>(reference, column));
}

}  // namespace

const Shape& shape_of(Kind kind) {
  using enum Shape::Use;
  static constexpr std::array<Shape, 11> kShapes{{
      {"tuttiBroadcast", at_root, everywhere},
      {"tuttiScatter", at_root, everywhere, true, false},
      {"tuttiGather", everywhere, at_root, false, true},
      {"tuttiReduce", everywhere, at_root, false, false, true},
      {"tuttiAllGather", everywhere, everywhere, false, true},
      {"tuttiAllReduce", everywhere, everywhere, false, false, true},
      {"tuttiReduceScatter", everywhere, everywhere, true, false, true},
      {"tuttiAlltoAll", everywhere, everywhere, true, true},
      {"tuttiBcast", at_root, everywhere},
      {"tuttiSend", everywhere, nowhere},
      {"tuttiRecv", nowhere, everywhere},
  }};
  return kShapes.at(static_cast<std::size_t>(kind));
}

std::ostream& operator<<(std::ostream& out, const Call& call) {
  constexpr std::array kOpNames{
      "sum", "prod", "max", "min", "avg", "premul (immediate)", "premul (resident)"};
  const Shape& shape = shape_of(call.kind);
  out << (call.grouped ? "with " : "") << shape.name << " of " << call.count << ' ' << call.format().name;
  if (shape.reduces) out << ", " << kOpNames.at(static_cast<std::size_t>(call.op));
  if (shape.has_root()) out << ", root " << call.root;
  if (call.kind == Kind::send) out << ", from " << call.root << " to " << call.peer;
  return out << ", in place 0x" << std::hex << call.in_place << std::dec << ", skew " << call.skew
             << ", seed " << call.seed;
}

Reference::Reference(const Call& call, int ranks) : call_(call), inputs_(ranks) {
  const Shape& shape = shape_of(call.kind);
  const std::size_t size = call.format().size;
  const std::size_t length = std::min(kPeriod, call.count * (shape.input_per_rank ? ranks : 1));
  for (Pattern& input : inputs_) input.resize(length * size);
  if (shape.reduces) reduced_.resize(length * size);
  Random random(call.seed);
  Column column(ranks);
  for (std::size_t index = 0; index < length; ++index) {
    draw(call, random, column);
    for (int rank = 0; rank < ranks; ++rank) std::memcpy(&inputs_[rank][index * size], &column[rank], size);
    if (!shape.reduces) continue;
    const Bits result = reduce_column(*this, column);
    std::memcpy(&reduced_[index * size], &result, size);
  }
}

Bits Reference::scalar(int rank) const {
  const Format& format = call_.format();
  if (!format.is_float()) return static_cast<Bits>(3 * multiplier(rank)) & format.mask();
  const bool whole = call_.values == Values::exact || call_.values == Values::with_nan;
  return format.encode(multiplier(rank) * (whole ? 1 : 0.3));
}

bool Reference::tolerates(std::size_t index, Bits actual) const {
  const Format& format = call_.format();
  if (!format.is_float()) return false;
  Column column;
  for (const Pattern& pattern : inputs_) column.push_back(format.load(&pattern.at(index * format.size)));
  const auto ideal = reduce_floats<long double>(*this, column);
  if (std::isnan(ideal)) return format.is_nan(actual);
  if (call_.values != Values::inexact && call_.values != Values::huge) return false;
  if (call_.op == Op::min || call_.op == Op::max) return false;
  const long double growth = std::pow(1 + std::ldexp(1.0L, -format.fraction_bits - 1), ranks()) - 1;
  return std::fabs(format.decode(actual) - ideal) <= growth * reduce_floats<long double>(*this, column, true);
}

}  // namespace tutti::conformance
