#pragma once

#include <optional>

#include "tools/simulate/simulator/closed_form.hpp"

namespace tutti::tools {

inline constexpr int kMostStepwiseRanks = 1024;
inline constexpr std::uint64_t kFinestSlot = 1024;                     // about a packet
inline constexpr std::uint64_t kWholeBlocks = std::uint64_t{1} << 62;  // a slot that holds any message

// The most that the library puts in one message of host memory.
std::uint64_t library_slot_bytes(const Cluster& cluster);

// One algorithm on one cluster. `bytes` is the larger buffer, and `slot` the most that a message holds.
class Predictor {
 public:
  // Throws tuttiInvalidArgument for an algorithm that is too large to simulate.
  Predictor(const Algorithm& algorithm, Cluster cluster, const Layout& layout, int root = 0);

  [[nodiscard]] const Algorithm& algorithm() const { return *algorithm_; }
  [[nodiscard]] const ClosedForm& closed_form() const { return closed_form_; }
  [[nodiscard]] Pipeline pipeline(double bytes, std::uint64_t slot) const;

  [[nodiscard]] double in_closed_form(double bytes, std::uint64_t slot) const {
    return closed_form_.seconds(pipeline(bytes, slot));
  }
  // Simulates each message, for up to kMostStepwiseRanks. Once it has followed about `messages`, it adds the
  // other tiles in closed form.
  [[nodiscard]] double step_by_step(double bytes, std::uint64_t slot, std::int64_t messages = 1 << 21) const;

 private:
  const Algorithm* algorithm_;
  Cluster cluster_;
  int blocks_;
  int widest_;
  std::optional<Traffic> traffic_;
  ClosedForm closed_form_;
};

}  // namespace tutti::tools
