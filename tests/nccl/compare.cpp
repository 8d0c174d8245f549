// Usage: nccl_compare PATH-OF-libnccl.so.2 RANKS...
//        nccl_compare --time PATH-OF-libnccl.so.2 LARGEST-SIZE
// Gives Tutti and NCCL the same inputs in GPU memory, and compares their outputs bit for bit. With --time it
// times their all-reduces between two processes, both over TCP on loopback.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "bench/job_comm.hpp"
#include "bench/parse.hpp"
#include "bench/workspace.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

constexpr std::array<std::uint64_t, 3> kCounts = {131, 1024, 9001};

// NCCL's functions have Tutti's signatures, and its enums have Tutti's values.
struct Library {
  const char* name;
  decltype(&tuttiGetVersion) version;
  decltype(&tuttiGetLastError) last_error;
  decltype(&tuttiGetUniqueId) unique_id;
  decltype(&tuttiCommInitRank) init;
  decltype(&tuttiCommDestroy) destroy;
  decltype(&tuttiCommGetAsyncError) async_error;
  decltype(&tuttiRedOpCreatePreMulSum) create_operator;
  decltype(&tuttiRedOpDestroy) destroy_operator;
  Collectives collectives;
  tuttiComm_t comm = nullptr;

  void check(tuttiResult_t result) const {
    if (result != tuttiSuccess)
      fail(result, "{} returned {}: {}", name, static_cast<int>(result), last_error(comm));
  }

  void join(JobComm& job_comm) {
    tuttiUniqueId id{};
    if (job_comm.index() == 0) check(unique_id(&id));
    check(init(&comm, job_comm.count(), job_comm.from_first(id), job_comm.index()));
  }
};

Library own_library() {
  return {"Tutti",
          tuttiGetVersion,
          tuttiGetLastError,
          tuttiGetUniqueId,
          tuttiCommInitRank,
          tuttiCommDestroy,
          tuttiCommGetAsyncError,
          tuttiRedOpCreatePreMulSum,
          tuttiRedOpDestroy,
          kTutti};
}

struct Symbol {
  void* address;
  template <typename Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address);
  }
};

Library load_nccl(const char* path, int rank) {
  // NCCL refuses two ranks on one GPU unless they seem to be on different hosts; they then use sockets.
  setenv("NCCL_HOSTID", fmt::format("rank{}", rank).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  setenv("NCCL_NET_PLUGIN", "none", 1);
  setenv("NCCL_DEBUG", "WARN", 0);
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!handle) fail(tuttiSystemError, "cannot load NCCL: {}", dlerror());
  const auto find = [&](const char* name) {
    void* address = dlsym(handle, name);
    if (!address) fail(tuttiInvalidUsage, "{} has no {}; NCCL 2.28 or later is needed", path, name);
    return Symbol{address};
  };
  return {"NCCL",
          find("ncclGetVersion"),
          find("ncclGetLastError"),
          find("ncclGetUniqueId"),
          find("ncclCommInitRank"),
          find("ncclCommDestroy"),
          find("ncclCommGetAsyncError"),
          find("ncclRedOpCreatePreMulSum"),
          find("ncclRedOpDestroy"),
          {find("ncclBroadcast"), find("ncclScatter"), find("ncclGather"), find("ncclReduce"),
           find("ncclAllGather"), find("ncclAllReduce"), find("ncclReduceScatter"), find("ncclAlltoAll")}};
}

// Every collective, type and operator. Counts, roots and placement take turns, as processes on one GPU are
// slow.
std::vector<Cell> all_cases(int ranks) {
  std::vector<Cell> cases;
  for (const Kind kind : parse_collectives("all")) {
    for (const DataType type : parse_types("", "all")) {
      for (const Operator op : parse_operators("", reduces(kind) ? "all" : "sum")) {
        const int turn = ranks + static_cast<int>(kind) + static_cast<int>(type) + static_cast<int>(op);
        const Call call{
            kCounts.at(turn % kCounts.size()), 0, has_root(kind) ? turn / 2 % ranks : 0, kind, type, op};
        cases.push_back(
            {call, ranks, turn % 2 == 0 && kind != Kind::all_to_all});  // NCCL has no such in place
      }
    }
  }
  return cases;
}

std::string describe(const Cell& cell) {
  const Call& call = cell.call;
  return fmt::format("{} ranks, {} {}{}{}, count {}, {}", cell.ranks, name_of(call.kind), name_of(call.type),
                     reduces(call.kind) ? fmt::format(" {}", name_of(call.op)) : "",
                     has_root(call.kind) ? fmt::format(", root {}", call.root) : "", call.count,
                     cell.in_place ? "in place" : "out of place");
}

// This rank's output; none if the library refuses fp8, as NCCL does before sm_90.
std::optional<std::vector<std::byte>> output_of(const Library& library, Workspace& workspace, int rank,
                                                const Cell& cell, const Pattern& pattern) {
  const Call& call = cell.call;
  const Buffers buffers(workspace, 0, rank, cell);
  buffers.fill(pattern);
  // NCCL may look at a buffer that the rank does not use.
  const auto address = [&](std::span<std::byte> buffer) {
    return buffer.empty() ? workspace.memory(0) : buffer.data();
  };
  Arguments arguments{address(buffers.input()), address(buffers.output()), static_cast<tuttiRedOp_t>(call.op),
                      library.comm, workspace.stream(0)};
  if (call.op == Operator::premul_sum) {
    std::uint64_t scalar = encode(call.type, premultiplier(rank));
    library.check(library.create_operator(&arguments.op, &scalar, static_cast<tuttiDataType_t>(call.type),
                                          tuttiScalarHostImmediate, library.comm));
  }
  tuttiResult_t result = issue(library.collectives, call, arguments);
  if (result == tuttiInvalidArgument && call.type >= DataType::float8e4m3) return std::nullopt;
  library.check(result);
  workspace.prepare([] {})();  // waits for the stream
  library.check(library.async_error(library.comm, &result));
  library.check(result);
  if (call.op == Operator::premul_sum) library.check(library.destroy_operator(arguments.op, library.comm));
  const std::span<const std::byte> output = buffers.read_output();
  return std::vector(output.begin(), output.end());
}

void compare(const Process& process, const char* path) {
  const int rank = process.index;
  const int ranks = process.count;
  const auto say = [rank](const std::string& line) {
    if (rank == 0) std::puts(line.c_str());
    std::fflush(stdout);
  };
  Library nccl = load_nccl(path, rank);
  Library tutti = own_library();
  JobComm job_comm(process);
  const std::array gpu = {rank % static_cast<int>(list_gpus().size())};
  const std::size_t largest = kCounts.back() * sizeof(double) * ranks;
  const auto workspace =
      gpu_workspace(gpu, workspace_bytes(largest, false), largest, false);  // leaves that GPU current
  tutti.join(job_comm);
  nccl.join(job_comm);

  int compared = 0;
  int differing = 0;
  int inexact = 0;
  int refused = 0;
  for (const Cell& cell : all_cases(ranks)) {
    // NCCL multiplies each input by 1/n, rounded to the type.
    if (cell.call.op == Operator::avg && is_float(cell.call.type) && !std::has_single_bit<unsigned>(ranks)) {
      ++inexact;
      continue;
    }
    const Pattern pattern(cell.call, ranks, compared);
    const auto ours = output_of(tutti, *workspace, rank, cell, pattern);
    if (!ours) tutti.check(tuttiInvalidArgument);
    job_comm.barrier();
    const auto theirs = output_of(nccl, *workspace, rank, cell, pattern);
    if (job_comm.total(theirs ? 0 : 1) != 0) {
      ++refused;
      continue;
    }
    ++compared;
    // The expected values tell which of the two is off, and catch both leaving the output alone.
    const std::uint64_t unequal_ranks = job_comm.total(ours == theirs ? 0 : 1);
    const std::uint64_t ours_wrong = job_comm.total(pattern.count_wrong(rank, *ours));
    const std::uint64_t theirs_wrong = job_comm.total(pattern.count_wrong(rank, *theirs));
    if (unequal_ranks + ours_wrong + theirs_wrong == 0) continue;
    ++differing;
    say(fmt::format("{}: outputs differ on {} ranks; unexpected elements: Tutti {}, NCCL {}", describe(cell),
                    unequal_ranks, ours_wrong, theirs_wrong));
  }

  int version = 0;
  nccl.check(nccl.version(&version));
  say(fmt::format(
      "{} ranks, NCCL {}: {} cases compared, {} differ; left out: {} inexact averages, {} that NCCL refused",
      ranks, version, compared, differing, inexact, refused));
  nccl.check(nccl.destroy(nccl.comm));
  tutti.check(tutti.destroy(tutti.comm));
  if (rank == 0 && differing != 0)
    throw std::runtime_error("Tutti and NCCL do not both give the expected results");
}

// The median of a few runs, each taken at its slowest rank.
double all_reduce_seconds(const Library& library, Workspace& workspace, JobComm& job_comm,
                          std::size_t bytes) {
  constexpr int kCalls = 4;
  const Call call{.count = bytes / sizeof(float), .kind = Kind::all_reduce, .type = DataType::float32};
  const Pattern pattern(call, job_comm.count(), 0);
  const Buffers buffers(workspace, 0, job_comm.index(), {call, job_comm.count(), false});
  buffers.fill(pattern);
  const TimedRun run = workspace.prepare([&] {
    for (int i = 0; i < kCalls; ++i)
      library.check(issue(
          library.collectives, call,
          {buffers.input().data(), buffers.output().data(), tuttiSum, library.comm, workspace.stream(0)}));
  });
  job_comm.largest(run());  // NCCL connects on first use
  std::array<double, 5> times{};
  for (double& time : times) time = job_comm.largest(run()) / kCalls;
  if (job_comm.total(pattern.count_wrong(job_comm.index(), buffers.read_output())) != 0)
    fail(tuttiInternalError, "{} gave wrong sums of {} bytes", library.name, bytes);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void time_over_tcp(const Process& process, const char* path, std::size_t largest) {
  Library nccl = load_nccl(path, process.index);
  Library tutti = own_library();
  JobComm job_comm(process);
  const std::array gpu = {process.index % static_cast<int>(list_gpus().size())};
  const auto workspace = gpu_workspace(gpu, workspace_bytes(largest, false), largest, false);
  tutti.join(job_comm);
  nccl.join(job_comm);
  for (std::size_t bytes = 1024; bytes <= largest; bytes *= 16) {
    const double ours = all_reduce_seconds(tutti, *workspace, job_comm, bytes);
    const double theirs = all_reduce_seconds(nccl, *workspace, job_comm, bytes);
    const char* algorithm = "";
    const char* transport = "";
    tutti.check(tuttiCommLastRoute(tutti.comm, &algorithm, &transport));
    if (process.index != 0) continue;
    fmt::print("{} bytes: Tutti over {} {:.0f} us, NCCL over sockets {:.0f} us, speed-up {:.2f}; target 1\n",
               bytes, transport, 1e6 * ours, 1e6 * theirs, theirs / ours);
    std::fflush(stdout);
  }
  nccl.check(nccl.destroy(nccl.comm));
  tutti.check(tutti.destroy(tutti.comm));
}

int time_both(const char* path, const char* size) try {
  const std::size_t largest = parse_size("LARGEST-SIZE", size);
  if (largest < 1024) fail(tuttiInvalidArgument, "LARGEST-SIZE is {}, but must be 1K or more", largest);
  setenv("TUTTI_TRANSPORT", "tcp", 1);
  setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
  launch(2, {}, [&](const Process& process) { time_over_tcp(process, path, largest); });
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "nccl_compare: %s\n", failure.what());
  return 1;
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  const bool timing = argc > 1 && std::strcmp(argv[1], "--time") == 0;
  if (timing ? argc != 4 : argc < 3) {
    std::fputs(
        "Usage: nccl_compare PATH-OF-libnccl.so.2 RANKS...\n"
        "       nccl_compare --time PATH-OF-libnccl.so.2 LARGEST-SIZE\n",
        stderr);
    return 2;
  }
  if (timing) return tutti::bench::time_both(argv[2], argv[3]);
  int status = 0;
  for (const char* ranks : std::span(argv + 2, argv + argc)) {
    try {
      const int count = static_cast<int>(std::strtol(ranks, nullptr, 10));
      if (count < 1 || count > 64)
        tutti::fail(tuttiInvalidArgument, "\"{}\" is not a rank count from 1 to 64", ranks);
      tutti::bench::launch(count, {}, [&](const auto& process) { tutti::bench::compare(process, argv[1]); });
    } catch (const std::exception& failure) {
      std::fprintf(stderr, "nccl_compare: %s\n", failure.what());
      status = 1;
    }
  }
  return status;
}
