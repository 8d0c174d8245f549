// Times Tutti beside an MPI library in the same processes and on the same buffers. Batches of the two
// alternate, since a machine's speed can change within a run.
#include <fmt/core.h>
#include <mpi.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "bench/cell.hpp"
#include "bench/parse.hpp"
#include "tutti.h"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

constexpr int kRounds = 9;
constexpr double kBatchSeconds = 0.003;

struct Options {
  std::string collectives = "all";
  std::vector<std::string> sizes = {"8", "1K", "32K", "1M", "16M", "128M"};
  bool allocate = false;
  bool fresh = false;
  bool in_place = false;
};

void require(bool holds, std::string_view complaint) {
  if (holds) return;
  fmt::print(stderr, "versus_mpi: {}\n", complaint);
  MPI_Abort(MPI_COMM_WORLD, 1);
}
void require(tuttiResult_t result) {
  if (result != tuttiSuccess) require(false, tuttiGetLastError(nullptr));
}

double geometric_mean(std::span<const double> values) {
  return std::exp(std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                                        [](double x) { return std::log(x); }) /
                  static_cast<double>(values.size()));
}

struct World {
  int rank = 0;
  int ranks = 0;
  tuttiComm_t comm = nullptr;
};

// One collective at one size. The larger buffer has a block for each rank.
class Comparison {
 public:
  Comparison(const World& world, const Options& options, Kind kind, std::span<float> input,
             std::span<float> output)
      : world_(world),
        options_(options),
        kind_(kind),
        input_(input),
        output_(output),
        in_place_(options.in_place && kind == Kind::all_reduce),
        count_(static_cast<int>(input_per_rank(kind) || output_per_rank(kind) ? input.size() / world.ranks
                                                                              : input.size())) {}

  // Tutti and MPI must leave the same output, and it must not be blank.
  void check() {
    std::vector<float> theirs;
    for (const bool mpi : {true, false}) {
      for (std::size_t i = 0; i < input_.size(); ++i)
        input_[i] = static_cast<float>(1 + i % 1021 + 1024 * world_.rank);
      std::ranges::fill(output_, 0);
      call(mpi);
      const std::span<float> result =
          in_place_ || (kind_ == Kind::broadcast && world_.rank == 0) ? input_ : output_;
      if (mpi) theirs.assign(result.begin(), result.end());
      require(std::ranges::equal(theirs, result) && (result[0] != 0 || !uses_output(kind_, world_.rank == 0)),
              fmt::format("the two libraries differ on {}", name_of(kind_)));
    }
    if (in_place_) std::ranges::fill(input_, 0);
  }

  // Returns the seconds for one call, on the slowest rank.
  double time(bool mpi, int calls) {
    double seconds = 0;
    const int in_a_row = options_.fresh ? 1 : calls;
    for (int done = 0; done < calls; done += in_a_row) {
      if (options_.fresh) std::memset(input_.data(), 0, input_.size_bytes());
      MPI_Barrier(MPI_COMM_WORLD);
      const double start = MPI_Wtime();
      for (int i = 0; i < in_a_row; ++i) call(mpi);
      seconds += (MPI_Wtime() - start) / calls;
    }
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
  }

  int calls_in_a_batch(bool mpi) {
    const auto fitting = [](double seconds) {
      return std::clamp(static_cast<int>(kBatchSeconds / seconds), 1, 20'000);
    };
    return fitting(time(mpi, fitting(10 * time(mpi, 1))));
  }

 private:
  void call(bool mpi) {
    mpi ? static_cast<void>(call_mpi(input_.data(), output_.data()))
        : require(call_tutti(input_.data(), output_.data()));
  }

  int call_mpi(float* in, float* out) const {
    MPI_Comm all = MPI_COMM_WORLD;
    switch (kind_) {
      case Kind::broadcast:
        return MPI_Bcast(world_.rank == 0 ? in : out, count_, MPI_FLOAT, 0, all);
      case Kind::scatter:
        return MPI_Scatter(in, count_, MPI_FLOAT, out, count_, MPI_FLOAT, 0, all);
      case Kind::gather:
        return MPI_Gather(in, count_, MPI_FLOAT, out, count_, MPI_FLOAT, 0, all);
      case Kind::reduce:
        return MPI_Reduce(in, out, count_, MPI_FLOAT, MPI_SUM, 0, all);
      case Kind::all_gather:
        return MPI_Allgather(in, count_, MPI_FLOAT, out, count_, MPI_FLOAT, all);
      case Kind::all_reduce:
        return MPI_Allreduce(in_place_ ? MPI_IN_PLACE : in, in_place_ ? in : out, count_, MPI_FLOAT, MPI_SUM,
                             all);
      case Kind::reduce_scatter:
        return MPI_Reduce_scatter_block(in, out, count_, MPI_FLOAT, MPI_SUM, all);
      default:
        return MPI_Alltoall(in, count_, MPI_FLOAT, out, count_, MPI_FLOAT, all);
    }
  }

  tuttiResult_t call_tutti(float* in, float* out) const {
    tuttiComm_t comm = world_.comm;
    switch (kind_) {
      case Kind::broadcast:
        return tuttiBcast(world_.rank == 0 ? in : out, count_, tuttiFloat, 0, comm, nullptr);
      case Kind::scatter:
        return tuttiScatter(in, out, count_, tuttiFloat, 0, comm, nullptr);
      case Kind::gather:
        return tuttiGather(in, out, count_, tuttiFloat, 0, comm, nullptr);
      case Kind::reduce:
        return tuttiReduce(in, out, count_, tuttiFloat, tuttiSum, 0, comm, nullptr);
      case Kind::all_gather:
        return tuttiAllGather(in, out, count_, tuttiFloat, comm, nullptr);
      case Kind::all_reduce:
        return tuttiAllReduce(in, in_place_ ? in : out, count_, tuttiFloat, tuttiSum, comm, nullptr);
      case Kind::reduce_scatter:
        return tuttiReduceScatter(in, out, count_, tuttiFloat, tuttiSum, comm, nullptr);
      default:
        return tuttiAlltoAll(in, out, count_, tuttiFloat, comm, nullptr);
    }
  }

  const World& world_;
  const Options& options_;
  Kind kind_;
  std::span<float> input_;
  std::span<float> output_;
  bool in_place_;
  int count_;
};

// Measures the time that a cache line takes from one core to another, which no call can beat.
class Line {
 public:
  explicit Line(const World& world) : rank_(world.rank) {
    MPI_Comm host = MPI_COMM_NULL;
    int neighbours = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    if (world.ranks != 2 || neighbours != 2) return;
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_allocate_shared(256, 1, MPI_INFO_NULL, host, &flag_, &window_);
    MPI_Win_shared_query(window_, 0, &bytes, &unit, &flag_);
    flag_->store(0);
  }

  [[nodiscard]] double seconds() {
    if (!flag_) return NAN;
    constexpr int kCrossings = 400;
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (const int end = turn_ + kCrossings; turn_ < end; turn_ += 2) {
      while (flag_->load(std::memory_order_acquire) != turn_ + rank_) {
      }
      flag_->store(turn_ + rank_ + 1, std::memory_order_release);
    }
    return (MPI_Wtime() - start) / kCrossings;
  }

 private:
  int rank_;
  MPI_Win window_ = MPI_WIN_NULL;
  std::atomic<int>* flag_ = nullptr;
  int turn_ = 0;
};

// Prints a row, and returns its speed-up.
double print_row(Comparison& comparison, Line& line, std::string_view title, bool prints) {
  comparison.check();
  const int mpi_calls = comparison.calls_in_a_batch(true);
  const int tutti_calls = comparison.calls_in_a_batch(false);
  std::vector<double> theirs, ours, ratios, lines;  // NOLINT(readability-isolate-declaration)
  for (int round = 0; round < kRounds; ++round) {
    theirs.push_back(comparison.time(true, mpi_calls));
    ours.push_back(comparison.time(false, tutti_calls));
    ratios.push_back(theirs.back() / ours.back());
    lines.push_back(line.seconds());
  }
  if (prints) {
    fmt::print("{} {:>11.3f} {:>11.3f} {:>8.2f} {:>7.0f}\n", title, percentile(theirs, 50) * 1e6,
               percentile(ours, 50) * 1e6, percentile(ratios, 50),
               std::isnan(lines[0]) ? NAN : percentile(lines, 50) * 1e9);
  }
  return percentile(ratios, 50);
}

std::shared_ptr<float> buffer_of(std::size_t count, const Options& options) {
  const bool from_tutti = options.allocate;
  const std::size_t alignment = options.fresh ? alignof(std::max_align_t) : 4096;  // the first is malloc's
  void* start = nullptr;
  if (from_tutti) require(tuttiMemAlloc(&start, count * sizeof(float)));
  if (!from_tutti) require(posix_memalign(&start, alignment, count * sizeof(float)) == 0, "out of memory");
  return {static_cast<float*>(start),
          [=](float* each) { from_tutti ? static_cast<void>(tuttiMemFree(each)) : std::free(each); }};
}

void compare(const Options& options) {
  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.ranks);
  tuttiUniqueId id;
  if (world.rank == 0) require(tuttiGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  require(tuttiCommInitRank(&world.comm, world.ranks, id, world.rank));

  Line line(world);
  std::vector<double> speedups;
  if (world.rank == 0)
    fmt::print("{:<14} {:>6} {:>11} {:>11} {:>8} {:>7}\n", "collective", "size", "MPI us", "Tutti us",
               "speed-up", "line ns");
  for (const std::string& size : options.sizes) {
    const std::size_t count =
        std::max<std::size_t>(parse_size("--sizes", size) / sizeof(float) / world.ranks, 1) * world.ranks;
    require(count <= INT_MAX, "--sizes must be under 8G, since MPI counts in an int");
    const std::shared_ptr<float> input = buffer_of(count, options);
    const std::shared_ptr<float> output = buffer_of(count, options);
    for (const Kind kind : parse_collectives(options.collectives)) {
      Comparison comparison(world, options, kind, {input.get(), count}, {output.get(), count});
      speedups.push_back(
          print_row(comparison, line, fmt::format("{:<14} {:>6}", name_of(kind), size), world.rank == 0));
    }
  }
  if (world.rank == 0)
    fmt::print("geometric mean {:.2f}, worst {:.2f}\n", geometric_mean(speedups), std::ranges::min(speedups));
  require(tuttiCommDestroy(world.comm));
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  tutti::bench::Options options;
  CLI::App app("Times Tutti beside this MPI library, on float32 host buffers.");
  app.add_option("collectives", options.collectives, "A list, or all");
  app.add_option("--sizes", options.sizes, "Of the larger buffer [8,1K,32K,1M,16M,128M]")->delimiter(',');
  app.add_flag("--alloc", options.allocate, "Take the buffers from tuttiMemAlloc");
  app.add_flag("--fresh", options.fresh,
               "Take the buffers from malloc, and write the input before each call");
  app.add_flag("--in-place", options.in_place, "All-reduce in place");
  CLI11_PARSE(app, argc, argv);
  MPI_Init(&argc, &argv);
  tutti::bench::compare(options);
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "versus_mpi: %s\n", error.what());
  return 2;
}
