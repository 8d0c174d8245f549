// The uneven collectives beside their even forms, on host memory, with a process for each rank.
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <vector>

#include "bench/api.hpp"
#include "bench/cell.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti {
namespace {

using bench::check;

// With `differing` counts every other block has one element more.
enum class Form : std::uint8_t { even, equal, differing };
constexpr std::array kForms{Form::even, Form::equal, Form::differing};

class Caller {
 public:
  Caller(tuttiComm_t comm, int rank, int ranks, Kind kind, std::size_t count)
      : comm_(comm),
        kind_(kind),
        equal_(ranks, count),
        differing_(equal_),
        input_(ranks * (count + 1)),
        output_(input_) {
    for (int peer = 0; peer < ranks; ++peer)
      differing_[peer] += (peer + (kind == Kind::all_to_all ? rank : 0)) % 2;
  }

  double microseconds(Form form, int calls) {
    check(call(form));
    check(tuttiBarrier(comm_));
    const auto start = std::chrono::steady_clock::now();
    for (int k = 0; k < calls; ++k) check(call(form));
    check(tuttiBarrier(comm_));
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
           calls;
  }

 private:
  tuttiResult_t call(Form form) {
    const float* in = input_.data();
    float* out = output_.data();
    const std::size_t* counts = (form == Form::differing ? differing_ : equal_).data();
    const bool even = form == Form::even;
    if (kind_ == Kind::all_gather)
      return even ? tuttiAllGather(in, out, *counts, tuttiFloat, comm_, nullptr)
                  : tuttiAllGatherV(in, out, counts, tuttiFloat, comm_, nullptr);
    if (kind_ == Kind::reduce_scatter)
      return even ? tuttiReduceScatter(in, out, *counts, tuttiFloat, tuttiSum, comm_, nullptr)
                  : tuttiReduceScatterV(in, out, counts, tuttiFloat, tuttiSum, comm_, nullptr);
    return even ? tuttiAlltoAll(in, out, *counts, tuttiFloat, comm_, nullptr)
                : tuttiAlltoAllV(in, counts, out, counts, tuttiFloat, comm_, nullptr);
  }

  tuttiComm_t comm_;
  Kind kind_;
  std::vector<std::size_t> equal_;
  std::vector<std::size_t> differing_;
  std::vector<float> input_;
  std::vector<float> output_;
};

// The forms take turns, so that a change in the machine's state touches all alike.
void compare(tuttiComm_t comm, int rank, int ranks) {
  for (const Kind kind : {Kind::all_gather, Kind::reduce_scatter, Kind::all_to_all}) {
    for (std::size_t count = 2; count * ranks * ranks <= std::size_t{1} << 25; count *= 32) {
      Caller caller(comm, rank, ranks, kind, count);
      const auto calls =
          static_cast<int>(std::max<std::size_t>(4'000'000 / (ranks * ranks * (count + 200)), 3));
      std::array<std::vector<double>, kForms.size()> times;
      for (int round = 0; round < 15; ++round) {
        const double even = times[0].emplace_back(caller.microseconds(Form::even, calls));
        for (std::size_t k = 1; k < kForms.size(); ++k)
          times.at(k).push_back(caller.microseconds(kForms.at(k), calls) / even);
      }
      if (rank != 0) continue;
      fmt::print(
          "{:15} {:>8} B a block: even {:10.2f} us; equal counts {:.2f} times that, differing counts "
          "{:.2f}\n",
          name_of(kind), count * sizeof(float), bench::percentile(times[0], 50),
          bench::percentile(times[1], 50), bench::percentile(times[2], 50));
    }
  }
  check(tuttiCommDestroy(comm));
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: uneven_benchmark RANKS");
  const int ranks = std::stoi(argv[1]);
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  tuttiUniqueId id;
  tutti::bench::check(tuttiGetUniqueId(&id));
  int rank = ranks - 1;
  while (rank > 0 && tutti::checked(fork(), "start a rank") != 0) --rank;
  tuttiComm_t comm = nullptr;
  tutti::bench::check(tuttiCommInitRank(&comm, ranks, id, rank));
  tutti::compare(comm, rank, ranks);
  while (wait(nullptr) > 0) continue;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
