// What the benchmarks on two ranks of one host share.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "bench/api.hpp"
#include "bench/cell.hpp"
#include "bench/launch.hpp"
#include "bench/machine.hpp"

namespace tutti::bench {

// Runs `body` in two processes, each pinned to a core. Returns the program's exit status.
inline int on_two_ranks(const std::function<void(tuttiComm_t comm, int rank)>& body) try {
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  const Machine machine = survey(false);
  fmt::print("{}\n", machine.processor);
  std::fflush(stdout);
  launch(2, machine.cpus, [&](const Process& process) {
    tuttiComm_t comm = nullptr;
    check(tuttiCommInitRank(&comm, 2, process.id.value_or(tuttiUniqueId{}), process.index));
    body(comm, process.index);
    check(tuttiCommDestroy(comm));
    std::fflush(stdout);
  });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

template <typename Body>
double microseconds_of(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

// The time of an 8-byte exchange, which tells near cores from far ones.
inline double exchange_nanoseconds(tuttiComm_t comm) {
  constexpr int kCalls = 200;
  double value = 0;
  check(tuttiBarrier(comm));
  return microseconds_of([&] {
           for (int call = 0; call < kCalls; ++call)
             check(tuttiAllReduce(&value, &value, 1, tuttiDouble, tuttiSum, comm, nullptr));
         }) *
         1e3 / kCalls;
}

// Runs each batch in turn, again and again, so that a change in the machine's state touches all alike. A
// batch returns its time for one call. This returns the first one's median time, and then each other one's
// median ratio to the first.
inline std::vector<double> compare_batches(const std::vector<std::function<double()>>& batches) {
  constexpr int kRounds = 11;
  std::vector<std::vector<double>> figures(batches.size());
  for (int round = 0; round < kRounds; ++round) {
    const double first = figures[0].emplace_back(batches[0]());
    for (std::size_t k = 1; k < batches.size(); ++k) figures[k].push_back(batches[k]() / first);
  }
  std::vector<double> medians(figures.size());
  std::ranges::transform(figures, medians.begin(), [](auto& each) { return percentile(each, 50); });
  return medians;
}

}  // namespace tutti::bench
