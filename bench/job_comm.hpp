// A communicator of the job's processes, over which they combine their results with Tutti's host collectives.
#pragma once

#include <span>
#include <vector>

#include "bench/api.hpp"
#include "bench/launch.hpp"

namespace tutti::bench {

// All processes make the same calls. Each call is also a barrier, but for `from_first`.
class JobComm {
 public:
  explicit JobComm(const Process& process) : index_(process.index), count_(process.count) {
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.device = TUTTI_NO_DEVICE;
    config.algorithm = "auto";
    tuttiComm_t comm = nullptr;
    check(process.id ? tuttiCommInitRankConfig(&comm, count_, *process.id, index_, &config)
                     : tuttiCommInitFromEnv(&comm, &config));
    comm_.reset(comm);
  }

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] tuttiComm_t comm() const { return comm_.get(); }
  [[nodiscard]] int host() const {
    int host = 0;
    check(tuttiCommHostIndex(comm(), &host));
    return host;
  }

  double largest(double value) {
    check(tuttiAllReduce(&value, &value, 1, tuttiFloat64, tuttiMax, comm_.get(), nullptr));
    return value;
  }

  void barrier() { largest(0); }

  // The sum over all processes. It is gathered rather than reduced, so that a broken reduction cannot hide
  // its own wrong elements.
  std::uint64_t total(std::uint64_t value) {
    std::uint64_t sum = 0;
    for (const std::uint64_t part : gather(std::vector{value})) sum += part;
    return sum;
  }

  template <typename Plain>
  Plain from_first(Plain value) {
    check(tuttiBcast(&value, sizeof value, tuttiUint8, 0, comm_.get(), nullptr));
    return value;
  }

  template <typename Plain>
  std::vector<Plain> gather(const std::vector<Plain>& mine) {
    std::vector<Plain> all(mine.size() * count_);
    check(tuttiAllGather(mine.data(), all.data(), mine.size() * sizeof(Plain), tuttiUint8, comm_.get(),
                         nullptr));
    return all;
  }

  // An id for a further communicator.
  tuttiUniqueId new_id() {
    tuttiUniqueId id{};
    if (index_ == 0) check(tuttiGetUniqueId(&id));
    return from_first(id);
  }

 private:
  int index_;
  int count_;
  Communicator comm_;
};

}  // namespace tutti::bench
