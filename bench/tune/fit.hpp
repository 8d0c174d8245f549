// Fits the cost model to measured times.
#pragma once

#include <span>
#include <string>

#include "bench/cell.hpp"
#include "src/settings/profile.hpp"

namespace tutti::bench {

// The default of --max-error.
inline constexpr int kMaxErrorPercent = 35;

struct Fit {
  Profile profile;
  double median_error = 0;  // as a share of the measured time
};

// The constants that best explain results on host memory, by least squares on the relative error. All are
// positive. within_host is left out if the network hides it.
Fit fit_profile(std::span<const Result> results, const Layout& layout, LinkCost within);
// Like fit_profile(), for results on GPU memory. Only between_gpus is kept, as between_hosts also steers host
// memory.
Fit fit_gpu_profile(std::span<const Result> results, const Layout& layout, std::uint64_t slot_bytes);

// The constants in µs and GB/s, a line for each section.
std::string summary_of(const Fit& fit);
// Throws if the fit's median error is above `max_error_percent`.
void refuse_poor_fit(const Fit& fit, int max_error_percent);

// Says in how many calls "auto" came within 10% of the best forced algorithm. Empty if there is nothing to
// compare.
std::string verdict_on_auto(std::span<const Result> results);

}  // namespace tutti::bench
