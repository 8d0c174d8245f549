// The ranks of one communicator, each on a GPU of its own, which make calls and check their results.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/api.hpp"
#include "bench/workspace.hpp"
#include "tests/gpu/model/simulation.hpp"

namespace tutti::gpu_model {

// How the ranks exchange their data. Transfers are checked as the all-to-all or the broadcast that they
// equal. An uneven collective is given equal counts.
enum class Exchange : std::uint8_t { collective, uneven_collective, sendrecv, all_to_all_by_sends };

struct Case {
  Exchange exchange = Exchange::collective;
  bench::Cell cell;
  int offset = 0;  // of each buffer from an aligned address, in elements
};

struct Outcome {
  double microseconds = 0;
  std::string algorithm;
  int blocks = 0;           // the most that a launch had
  std::uint64_t wrong = 0;  // elements, over all ranks
};

class Job {
 public:
  // An empty algorithm and no limit on blocks leave the choice to the library.
  Job(const Program& program, int ranks, const std::string& algorithm, std::optional<int> max_blocks);

  // Makes one call on fresh data.
  Outcome run(const Case& wanted, Conditions conditions);

 private:
  const Program& program_;
  std::vector<int> gpus_;
  std::vector<bench::Communicator> communicators_;
  std::uint64_t calls_ = 0;
};

}  // namespace tutti::gpu_model
