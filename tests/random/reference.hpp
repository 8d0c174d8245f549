// Works out what a program's calls give, without the library.
#pragma once

#include <map>
#include <memory>

#include "tests/random/program.hpp"

namespace tutti::random_programs {

using Bytes = std::vector<std::byte>;

// Floats hold integers. Up to this magnitude, the type has them all.
inline int exact_limit(const conformance::Format& format) { return 2 << std::min(format.fraction_bits, 20); }
inline int initial_limit(const conformance::Format& format) {
  return std::clamp(exact_limit(format) / 64, 1, 100);
}

// It runs a changed program too. A call then gives what it would have given, unless it takes data from the
// changed call, directly or through others. If that call differs from its own, it must not succeed.
class Reference {
 public:
  explicit Reference(const Program& program);

  [[nodiscard]] const Bytes& initial(int buffer) const { return *initial_[buffer]; }
  // The whole of the call's output buffer after it, or nullptr if the call must not succeed. `source` is
  // the sender that a receive from any rank reported, and kNone for other calls.
  [[nodiscard]] const Bytes* result(const Call& call, int source) const;

 private:
  // nullptr in a buffer that a call has written which must not succeed.
  using Contents = std::shared_ptr<const Bytes>;

  void run(const std::vector<const Call*>& operation);
  [[nodiscard]] Contents evaluate(const Call& call, const std::vector<const Call*>& operation, int source);

  const Program& program_;
  std::vector<Contents> initial_;
  std::vector<Contents> current_;
  std::map<std::pair<const Call*, int>, Contents> results_;
  // The ranks of an all-reduce fold the same parts, so the last result is kept.
  std::vector<const std::byte*> folded_parts_;
  Bytes folded_;
};

}  // namespace tutti::random_programs
