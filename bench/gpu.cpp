// All of the command's use of CUDA.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <map>

#include "bench/api.hpp"
#include "bench/workspace.hpp"

namespace tutti::bench {
namespace {

void cuda(cudaError_t result, std::string_view action) {
  if (result != cudaSuccess)
    fail(tuttiUnhandledCudaError, "cannot {}: {}", action, cudaGetErrorString(result));
}

void use(int gpu) { cuda(cudaSetDevice(gpu), "select a GPU"); }

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Replay = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

Event new_event() {
  cudaEvent_t event = nullptr;
  cuda(cudaEventCreate(&event), "create an event");
  return Event(event);
}

// The ranks on one GPU share a stream, since a group makes one launch for all of them.
struct Queue {
  Owned<cudaStream_t, cudaStreamDestroy> stream;
  Event start;
  Event stop;
};

class GpuWorkspace final : public Workspace {
 public:
  GpuWorkspace(std::span<const int> gpus, std::size_t capacity, std::size_t largest_buffer, bool graph)
      : gpus_(gpus.begin(), gpus.end()), staging_(largest_buffer), graph_(graph) {
    for (const int gpu : gpus) {
      use(gpu);
      void* start = nullptr;
      cuda(cudaMalloc(&start, capacity), fmt::format("allocate {} bytes on GPU {}", capacity, gpu));
      memory_.emplace_back(start);
      if (queues_.contains(gpu)) continue;
      cudaStream_t stream = nullptr;
      cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
      queues_[gpu] = {decltype(Queue::stream)(stream), new_event(), new_event()};
    }
  }

  std::byte* memory(int local) override { return static_cast<std::byte*>(memory_[local].get()); }
  tuttiStream_t stream(int local) override { return queues_.at(gpus_[local]).stream.get(); }

  void write(int local, std::span<std::byte> place,
             const std::function<void(std::span<std::byte>)>& fill) override {
    fill(std::span(staging_).first(place.size()));
    copy(local, place.data(), staging_.data(), place.size(), cudaMemcpyHostToDevice);
  }

  std::span<const std::byte> read(int local, std::span<const std::byte> place) override {
    copy(local, staging_.data(), place.data(), place.size(), cudaMemcpyDeviceToHost);
    return std::span(staging_).first(place.size());
  }

  TimedRun prepare(std::function<void()> issue) override {
    return [this, enqueue = graph_ ? capture(issue) : std::move(issue)] { return time(enqueue); };
  }

 private:
  void on_each_gpu(const std::function<void(int, Queue&)>& action) {
    for (auto& [gpu, queue] : queues_) {
      use(gpu);
      action(gpu, queue);
    }
  }

  void copy(int local, void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction) {
    if (bytes == 0) return;
    use(gpus_[local]);
    cuda(cudaMemcpyAsync(to, from, bytes, direction, stream(local)), "copy a buffer");
    cuda(cudaStreamSynchronize(stream(local)), "copy a buffer");
  }

  // Captures the calls in a graph, and returns a function that replays it.
  std::function<void()> capture(const std::function<void()>& issue) {
    on_each_gpu([](int, Queue& queue) {
      cuda(cudaStreamBeginCapture(queue.stream.get(), cudaStreamCaptureModeRelaxed), "begin a capture");
    });
    issue();
    auto replays = std::make_shared<std::map<int, Replay>>();
    on_each_gpu([&](int gpu, Queue& queue) {
      cudaGraph_t graph = nullptr;
      cuda(cudaStreamEndCapture(queue.stream.get(), &graph), "end a capture");
      const Owned<cudaGraph_t, cudaGraphDestroy> owner(graph);
      cudaGraphExec_t replay = nullptr;
      cuda(cudaGraphInstantiate(&replay, graph, 0), "instantiate a graph");
      (*replays)[gpu].reset(replay);
    });
    return [this, replays] {
      on_each_gpu([&](int gpu, Queue& queue) {
        cuda(cudaGraphLaunch(replays->at(gpu).get(), queue.stream.get()), "launch a graph");
      });
    };
  }

  double time(const std::function<void()>& enqueue) {
    on_each_gpu([](int, Queue& queue) {
      cuda(cudaEventRecord(queue.start.get(), queue.stream.get()), "record an event");
    });
    enqueue();
    on_each_gpu([](int, Queue& queue) {
      cuda(cudaEventRecord(queue.stop.get(), queue.stream.get()), "record an event");
    });
    float slowest = 0;
    on_each_gpu([&](int, Queue& queue) {
      float milliseconds = 0;
      cuda(cudaEventSynchronize(queue.stop.get()), "wait for the GPU");
      cuda(cudaEventElapsedTime(&milliseconds, queue.start.get(), queue.stop.get()), "read the GPU's clock");
      slowest = std::max(slowest, milliseconds);
    });
    return slowest / 1e3;
  }

  std::vector<int> gpus_;
  std::vector<Owned<void*, cudaFree>> memory_;
  std::map<int, Queue> queues_;
  std::vector<std::byte> staging_;
  bool graph_;
};

}  // namespace

std::unique_ptr<Workspace> gpu_workspace(std::span<const int> gpus, std::size_t capacity,
                                         std::size_t largest_buffer, bool graph) {
  return std::make_unique<GpuWorkspace>(gpus, capacity, largest_buffer, graph);
}

std::vector<Gpu> list_gpus() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result != cudaSuccess) fail(tuttiInvalidUsage, "CUDA finds no GPU ({})", cudaGetErrorString(result));
  std::vector<Gpu> gpus;
  for (int gpu = 0; gpu < count; ++gpu) {
    cudaDeviceProp properties{};
    cuda(cudaGetDeviceProperties(&properties, gpu), "read a GPU's properties");
    gpus.push_back({properties.name, properties.totalGlobalMem});
  }
  return gpus;
}

}  // namespace tutti::bench
