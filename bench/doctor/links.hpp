#pragma once

#include "bench/crew.hpp"
#include "bench/doctor/slowness.hpp"

namespace tutti::bench::doctor {

// Times one pair of ranks after another, while the others wait. Every rank calls, and gets all the results.
std::vector<LinkSpeed> measure_links(Crew& crew);

}  // namespace tutti::bench::doctor
