// The copy method that the library chooses, beside each that TUTTI_COPY can force.
#include <cstring>

#include "bench/micro/two_ranks.hpp"
#include "transport/copy.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::bench {
namespace {

constexpr std::size_t kPage = 4096;

struct Case {
  Kind kind;
  std::size_t bytes;
  std::size_t offset;  // of both buffers, from a page
  bool rewrites;       // the input is written before each call, outside the timing
};

// Returns the slower rank's microseconds for one call.
double time_batch(tuttiComm_t comm, const Case& each, std::byte* input, std::byte* output) {
  const auto calls = static_cast<int>(40'000'000 / (each.bytes + 10'000) + 2);
  const std::size_t count = each.bytes / sizeof(float);
  const auto call = [&] {
    if (each.kind == Kind::broadcast) return tuttiBcast(input, count, tuttiFloat, 0, comm, nullptr);
    if (each.kind == Kind::all_to_all)
      return tuttiAlltoAll(input, output, count / 2, tuttiFloat, comm, nullptr);
    return tuttiAllReduce(input, output, count, tuttiFloat, tuttiSum, comm, nullptr);
  };
  check(call());
  double time = 0;
  for (int k = 0; k < calls; ++k) {
    if (each.rewrites) std::memset(input, k % 2 + 1, each.bytes);
    if (each.rewrites || k == 0) check(tuttiBarrier(comm));
    time += microseconds_of([&] { check(call()); }) / calls;
  }
  check(tuttiAllReduce(&time, &time, 1, tuttiDouble, tuttiMax, comm, nullptr));
  return time;
}

void compare(const std::vector<tuttiComm_t>& comms, int rank, const Case& each) {
  std::vector<std::byte> memory(2 * (each.bytes + 2 * kPage), std::byte{1});
  const auto placed = [&](std::byte* start) {
    return start + -reinterpret_cast<std::uintptr_t>(start) % kPage + each.offset;
  };
  std::vector<std::function<double()>> batches(comms.size());
  std::ranges::transform(comms, batches.begin(), [&](tuttiComm_t comm) {
    return [&, comm] {
      return time_batch(comm, each, placed(memory.data()), placed(&memory[memory.size() / 2]));
    };
  });
  const std::vector<double> figures = compare_batches(batches);
  const double exchange = exchange_nanoseconds(comms[0]);
  if (rank != 0) return;
  fmt::print("{:10} {:>8} B +{:<2} {}, 8 B in {:3.0f} ns: chosen {:8.1f} us", name_of(each.kind), each.bytes,
             each.offset, each.rewrites ? "rewritten" : "unchanged", exchange, figures[0]);
  for (std::size_t k = 1; k < figures.size(); ++k)
    fmt::print(", {} {:.2f}", kCopyMethodNames.at(k - 1), figures[k]);
  fmt::print("; chosen / best {:.2f}\n", 1 / *std::min_element(figures.begin() + 1, figures.end()));
}

void compare_all(tuttiComm_t chooses, int rank) {
  std::vector<tuttiComm_t> comms{chooses};
  for (const std::string_view method : kCopyMethodNames) {
    tuttiUniqueId id{};
    if (rank == 0) check(tuttiGetUniqueId(&id));
    check(tuttiBcast(&id, sizeof id, tuttiChar, 0, chooses, nullptr));
    setenv("TUTTI_COPY", std::string(method).c_str(), 1);
    check(tuttiCommInitRank(&comms.emplace_back(), 2, id, rank));
  }
  for (const Kind kind : {Kind::broadcast, Kind::all_reduce, Kind::all_to_all}) {
    for (const std::size_t bytes : {3000, 24'000, 200'000, 1'500'000, 24'000'000}) {
      compare(comms, rank, {kind, bytes, 0, false});
      compare(comms, rank, {kind, bytes, 16, true});
    }
  }
  for (tuttiComm_t comm : std::span(comms).subspan(1)) check(tuttiCommDestroy(comm));
}

}  // namespace
}  // namespace tutti::bench

int main() { return tutti::bench::on_two_ranks(tutti::bench::compare_all); }
