// What the checks on each call cost: an 8-byte all-reduce between two processes, with the library as it ships
// and as built without its call history, its comparison of headers and its look for failures.
#include <dlfcn.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <vector>

#include "bench/cell.hpp"
#include "tutti/error.hpp"

namespace tutti {
namespace {

class Library {
 public:
  explicit Library(const char* path) : handle_(dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
    if (!handle_) fail(tuttiSystemError, "{}", dlerror());
    must(find<decltype(tuttiGetUniqueId)>("tuttiGetUniqueId")(&id_));
  }

  // Where a FIFO lies in memory changes its latency, so each round has a communicator of its own.
  double nanoseconds_a_call(int rank) {
    constexpr int kCalls = 4000;
    tuttiComm_t comm = nullptr;
    if (!parent_) must(find<decltype(tuttiCommInitRank)>("tuttiCommInitRank")(&parent_, 2, id_, rank));
    must(find<decltype(tuttiCommSplit)>("tuttiCommSplit")(parent_, 0, 0, &comm, nullptr));
    auto* const all_reduce = find<decltype(tuttiAllReduce)>("tuttiAllReduce");
    const std::array<float, 2> input{};
    std::array<float, 2> output{};
    std::chrono::steady_clock::time_point start;
    for (int call = -kCalls; call < kCalls; ++call) {
      if (call == 0) start = std::chrono::steady_clock::now();
      must(all_reduce(input.data(), output.data(), 2, tuttiFloat, tuttiSum, comm, nullptr));
    }
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    must(find<decltype(tuttiCommDestroy)>("tuttiCommDestroy")(comm));
    return time.count() / kCalls;
  }

 private:
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }
  void must(tuttiResult_t result) const {
    if (result != tuttiSuccess)
      fail(result, "{}", find<decltype(tuttiGetLastError)>("tuttiGetLastError")(nullptr));
  }

  void* handle_;
  tuttiUniqueId id_{};
  tuttiComm_t parent_ = nullptr;
};

void compare(const char* checked_path, const char* unchecked_path) {
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  Library with(checked_path);
  Library without(unchecked_path);
  const int rank = checked(fork(), "start a rank") == 0 ? 1 : 0;
  cpu_set_t core{};
  CPU_SET(rank, &core);
  checked(sched_setaffinity(0, sizeof core, &core), "take a core");
  std::vector<double> times;
  std::vector<double> ratios;
  for (int round = 0; round < 301; ++round) {
    times.push_back(with.nanoseconds_a_call(rank));
    ratios.push_back(times.back() / without.nanoseconds_a_call(rank));
  }
  if (rank == 1) return;
  wait(nullptr);
  fmt::print("{:.0f} ns a call; the checks add {:.1f}%\n", bench::percentile(times, 50),
             100 * (bench::percentile(ratios, 50) - 1));
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: checks_benchmark LIBRARY UNCHECKED-LIBRARY");
  tutti::compare(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
