// The host's reduction kernels. Bytes per second count the bytes of one buffer.
#include "src/host/reduce.hpp"

#include <benchmark/benchmark.h>
#include <hwy/aligned_allocator.h>

#include <cstring>
#include <string>
#include <vector>

#include "tutti/detail/text/names.hpp"

namespace tutti {
namespace {

class Buffers {
 public:
  Buffers(std::int64_t count, std::size_t bytes) {
    for (std::int64_t i = 0; i < count; ++i) {
      owned_.push_back(hwy::AllocateAligned<std::byte>(bytes));
      pointers_.push_back(owned_.back().get());
      std::memset(pointers_.back(), 0x3c, bytes);  // a normal number in every float type
    }
  }
  [[nodiscard]] std::span<std::byte* const> all() const { return pointers_; }

 private:
  std::vector<hwy::AlignedFreeUniquePtr<std::byte[]>> owned_;  // NOLINT(*-c-arrays): Highway's owning type
  std::vector<std::byte*> pointers_;
};

void time_reduction(benchmark::State& state, DataType type, ReduceOp reduce_op) {
  const std::size_t bytes = state.range(0);
  const Buffers sources(state.range(1), bytes);
  const Buffers destinations(state.range(2), bytes);
  const host::ReduceKernel kernel = host::find_reduce_kernel(type, reduce_op);
  for ([[maybe_unused]] auto run : state) kernel(sources.all(), destinations.all(), bytes, 3);
  state.SetBytesProcessed(state.iterations() * state.range(0));
}

void time_scale(benchmark::State& state, DataType type) {
  const std::size_t bytes = state.range(0);
  const Buffers buffers(2, bytes);
  const Factor factor = host::factor_of(type, buffers.all()[0]);
  for ([[maybe_unused]] auto run : state)
    host::scale(type, factor, buffers.all()[0], buffers.all()[1], bytes);
  state.SetBytesProcessed(state.iterations() * state.range(0));
}

void time_memcpy(benchmark::State& state) {
  const std::size_t bytes = state.range(0);
  const Buffers buffers(2, bytes);
  for ([[maybe_unused]] auto run : state) {
    std::memcpy(buffers.all()[1], buffers.all()[0], bytes);
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}

void time_lookup(benchmark::State& state) {
  for ([[maybe_unused]] auto run : state)
    benchmark::DoNotOptimize(host::find_reduce_kernel(DataType::float32, ReduceOp::sum));
}

constexpr std::int64_t kInCache = 64 << 10;
constexpr std::int64_t kInMemory = 64 << 20;
BENCHMARK(time_lookup)->Name("fold_kernel");
BENCHMARK(time_memcpy)->Name("memcpy")->ArgName("bytes")->Arg(kInCache)->Arg(kInMemory);

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns what is registered
void register_kernels(DataType type) {
  const std::string prefix = std::string(name_of(type)) + "/";
  for (const ReduceOp reduce_op :
       {ReduceOp::sum, ReduceOp::prod, ReduceOp::max, ReduceOp::min, ReduceOp::mean}) {
    const std::string name = prefix + std::string(name_of(static_cast<Operator>(reduce_op)));
    auto* cases = benchmark::RegisterBenchmark(name.c_str(), time_reduction, type, reduce_op);
    cases->ArgNames({"bytes", "sources", "destinations"})->Args({kInCache, 2, 1});
    if (reduce_op == ReduceOp::sum)
      cases->Args({8, 2, 1})->Args({kInCache, 2, 2})->Args({kInCache, 8, 1})->Args({kInMemory, 2, 1});
  }
  benchmark::RegisterBenchmark((prefix + "scale").c_str(), time_scale, type)->ArgName("bytes")->Arg(kInCache);
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  for (int type = 0; type < tutti::kDataTypes; ++type)
    tutti::register_kernels(static_cast<tutti::DataType>(type));
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
