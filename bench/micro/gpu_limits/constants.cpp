// Measures the constants of the timing model on GPU 0.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <atomic>
#include <thread>

#include "bench/micro/gpu_limits/kernels.hpp"
#include "bench/micro/gpu_limits/parts.hpp"
#include "bench/micro/gpu_limits/support.hpp"

namespace tutti::bench {
namespace {

using Allocation = Owned<void*, cudaFree>;
using PinnedAllocation = Owned<void*, cudaFreeHost>;

void clear_on_gpu(void* start, std::size_t bytes) {
  require(cudaMemset(start, 0, bytes));
  require(cudaDeviceSynchronize());
}

Allocation zeros_on_gpu(std::size_t bytes) {
  void* start = nullptr;
  require(cudaMalloc(&start, bytes));
  clear_on_gpu(start, bytes);
  return Allocation(start);
}

// With unified addressing, a GPU uses the host's address for this memory.
PinnedAllocation pinned_zeros(std::size_t bytes) {
  void* start = nullptr;
  require(cudaHostAlloc(&start, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
  std::fill_n(static_cast<std::byte*>(start), bytes, std::byte{0});
  return PinnedAllocation(start);
}

std::uint64_t* words_of(const auto& allocation) { return static_cast<std::uint64_t*>(allocation.get()); }

int most_threads(const void* kernel) {
  cudaFuncAttributes attributes{};
  require(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.maxThreadsPerBlock;
}

// Runs the kernels, and keeps the figures that the model takes.
class Prober {
 public:
  // The sizes follow from the largest buffer. At 256 MiB a chase covers 2 MiB and a rate 4 MiB, which fit
  // the L2 cache and not the L1.
  explicit Prober(const Scale& scale)
      : scale_(scale), steps_(scale.bytes / 128 / kChaseStride), rate_bytes_(scale.bytes / 64) {}

  void measure_latencies(std::size_t l2_bytes) {
    const Allocation chain = zeros_on_gpu(chain_bytes());
    const Probe cached{words_of(chain), steps_, 1};
    note("l2", "A load from L2", median([&] { return cycles_each(run(kernels_.chase, cached)); }), "cycles");
    if (scale_.bytes < 2 * l2_bytes) return leave_out("dram", "SIZE is too small to empty the L2 cache");
    const Allocation filler = zeros_on_gpu(scale_.bytes);
    note("dram", "A load from the GPU's memory", median([&] {
           // Stores and loads may be cached by different rules, so both pass through.
           stream(kernels_.store, words_of(filler), scale_.bytes, 0);
           stream(kernels_.load, words_of(filler), scale_.bytes, 0);
           return cycles_each(run(kernels_.chase, {words_of(chain), steps_, 0}));
         }),
         "cycles");
  }

  void measure_fences() {
    const Allocation local = zeros_on_gpu(sizeof(std::uint64_t));
    const PinnedAllocation pinned = pinned_zeros(sizeof(std::uint64_t));
    note("fence", "A system fence with no pending store", median_us(kernels_.fence, nullptr), "us");
    note("", "A store to the GPU's memory and a system fence",
         median_us(kernels_.store_and_fence, words_of(local)), "us");
    note("", "A store to pinned memory and a system fence",
         median_us(kernels_.store_and_fence, words_of(pinned)), "us");
  }

  void measure_rates() {
    const Allocation memory = zeros_on_gpu(scale_.bytes);
    const auto rate = [&](const void* kernel) {
      return median([&] { return stream(kernel, words_of(memory), rate_bytes_, 1); });
    };
    note("store_rate", "One SM's stores to L2", rate(kernels_.store), "bytes a cycle");
    note("load_rate", "One SM's loads from L2", rate(kernels_.load), "bytes a cycle");
  }

  void measure_pinned() {
    const PinnedAllocation chain = pinned_zeros(chain_bytes());
    note("pcie", "A load from pinned memory, there and back", median_us(kernels_.chase, words_of(chain)),
         "us");
    note("", "A flag between the GPU and the host, one way", median([&] { return flag_to_host_us(); }), "us");
  }

  void measure_peer() {
    const int peer = first_peer();
    if (peer == 0) return leave_out("one_way and round_trip", "GPU 0 has no peer GPU");
    require(cudaDeviceEnablePeerAccess(peer, 0));
    require(cudaSetDevice(peer));
    require(cudaDeviceEnablePeerAccess(0, 0));
    const Allocation remote = zeros_on_gpu(chain_bytes());
    require(cudaSetDevice(0));
    note("round_trip", "A load from a peer GPU, there and back", median_us(kernels_.chase, words_of(remote)),
         "us");
    note("", "A store to a peer GPU and a system fence",
         median_us(kernels_.store_and_fence, words_of(remote)), "us");
    note("one_way", "A flag to a peer GPU, one way",
         median([&] { return flag_to_peer_us(peer, words_of(remote)); }), "us");
  }

  void print_for_model() const {
    note_clock();
    fmt::print("--set {}\n", fmt::join(settings_, ","));
  }

 private:
  [[nodiscard]] std::size_t chain_bytes() const { return steps_ * kChaseStride; }
  [[nodiscard]] double median(const std::function<double()>& once) const {
    return median_of(scale_.runs, once);
  }
  [[nodiscard]] double cycles_each(const Reading& reading) const {
    return static_cast<double>(reading.cycles) / static_cast<double>(steps_);
  }
  [[nodiscard]] double us_each(const Reading& reading) const {
    return static_cast<double>(reading.nanoseconds) / 1e3 / static_cast<double>(steps_);
  }

  void note(std::string_view key, std::string_view what, double value, std::string_view unit) {
    fmt::print("{}: {:.2f} {}\n", what, value, unit);
    if (!key.empty()) settings_.push_back(fmt::format("{}={:.{}f}", key, value, unit == "cycles" ? 0 : 2));
  }
  static void leave_out(std::string_view keys, std::string_view reason) {
    fmt::print("Not measured: {}, as {}\n", keys, reason);
  }
  void note_clock() const {
    const Reading reading = run(kernels_.fence, {nullptr, steps_, 1});
    if (reading.nanoseconds == 0) return leave_out("the SM's clock", "SIZE is too small for the timer");
    fmt::print("The SM's clock: {:.2f} GHz\n", cycles_each(reading) / us_each(reading) / 1e3);
  }

  Reading run(const void* kernel, Probe probe, int threads = 1) const {  // NOLINT(modernize-use-nodiscard)
    probe.reading = static_cast<Reading*>(reading_.get());
    *probe.reading = {};
    launch_kernel(kernel, 1, threads, probe, nullptr);
    require(cudaDeviceSynchronize());
    if (probe.reading->proof != probe.steps)
      fail(tuttiInternalError, "a measuring kernel did not finish its {} steps, or read wrong data",
           probe.steps);
    return *probe.reading;
  }

  double median_us(const void* kernel, std::uint64_t* memory) const {
    return median([&] { return us_each(run(kernel, {memory, steps_, 1})); });
  }

  // Returns the bytes moved in a cycle.
  double stream(const void* kernel, std::uint64_t* memory, std::size_t bytes, int untimed_passes) const {
    const int threads = most_threads(kernel);
    const std::size_t of_step = std::size_t{16} * kLoadsInFlight * threads;
    const std::uint64_t steps = std::max<std::size_t>(1, bytes / of_step);
    const Reading reading = run(kernel, {memory, steps, untimed_passes}, threads);
    return static_cast<double>(steps * of_step) / static_cast<double>(reading.cycles);
  }

  // Half of an exchange with a host thread. Both flags are in pinned memory, as a proxy's are.
  [[nodiscard]] double flag_to_host_us() const {
    const PinnedAllocation flags = pinned_zeros(2 * kChaseStride);
    std::uint64_t* question = words_of(flags);
    std::uint64_t* answer = question + kChaseStride / sizeof(std::uint64_t);
    const std::jthread host([=](const std::stop_token& stop) {
      // The flags carry no data, so they order nothing.
      for (std::uint64_t answered = 0; !stop.stop_requested();) {
        const std::uint64_t asked = std::atomic_ref(*question).load(std::memory_order_relaxed);
        if (asked != answered) std::atomic_ref(*answer).store(answered = asked, std::memory_order_relaxed);
      }
    });
    return us_each(run(kernels_.ping, {answer, steps_, 1, question})) / 2;
  }

  // Half of an exchange in which each GPU polls its own memory.
  double flag_to_peer_us(int peer, std::uint64_t* remote) const {
    const Allocation local = zeros_on_gpu(sizeof(std::uint64_t));
    most_threads(kernels_.ping);  // loads the kernel before its partner waits
    require(cudaSetDevice(peer));
    clear_on_gpu(remote, sizeof *remote);
    launch_kernel(kernels_.pong, 1, 1, Probe{remote, steps_, 1, words_of(local)}, nullptr);
    require(cudaSetDevice(0));
    const Reading reading = run(kernels_.ping, {words_of(local), steps_, 1, remote});
    require(cudaSetDevice(peer));
    require(cudaDeviceSynchronize());
    require(cudaSetDevice(0));
    return us_each(reading) / 2;
  }

  // The first GPU that has peer access with GPU 0 both ways, or 0 if there is none.
  static int first_peer() {
    int gpus = 0;
    require(cudaGetDeviceCount(&gpus));
    for (int peer = 1; peer < gpus; ++peer) {
      int out = 0;
      int back = 0;
      require(cudaDeviceCanAccessPeer(&out, 0, peer));
      require(cudaDeviceCanAccessPeer(&back, peer, 0));
      if (out != 0 && back != 0) return peer;
    }
    return 0;
  }

  Scale scale_;
  std::uint64_t steps_;
  std::size_t rate_bytes_;
  ProbeKernels kernels_ = probe_kernels();
  PinnedAllocation reading_ = pinned_zeros(sizeof(Reading));
  std::vector<std::string> settings_;
};

}  // namespace

void print_constants(const Scale& scale) {
  fmt::print("{}\n", list_gpus().at(0).name);
  cudaDeviceProp properties{};
  require(cudaGetDeviceProperties(&properties, 0));
  Prober prober(scale);
  prober.measure_latencies(properties.l2CacheSize);
  prober.measure_fences();
  prober.measure_rates();
  prober.measure_pinned();
  prober.measure_peer();
  prober.print_for_model();
}

}  // namespace tutti::bench
