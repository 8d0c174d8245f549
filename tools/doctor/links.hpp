#pragma once

#include "bench/job_comm.hpp"
#include "tools/doctor/slowness.hpp"

namespace tutti::tools::doctor {

// Times one pair of ranks after another, while the others wait. Every rank calls, and gets all the results.
std::vector<LinkSpeed> measure_links(bench::JobComm& job_comm);

}  // namespace tutti::tools::doctor
