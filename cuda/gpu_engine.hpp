// The engine behind engine.hpp: one rank's state on its GPU.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "cuda/engine.hpp"
#include "cuda/kernel/records.hpp"
#include "cuda/memory/resources.hpp"
#include "cuda/proxy/proxy.hpp"
#include "cuda/tasks.hpp"

namespace tutti::cuda {

inline constexpr int kMaxGroupCalls = 4096;  // the most calls of one group on one GPU

// How one GPU runs the kernel.
struct Grid {
  int threads = 0;
  int resident_blocks = 0;
};

class GpuEngine final : public Engine {
 public:
  // Call this with the GPU current.
  GpuEngine(Oob& oob, const EngineOptions& options);
  ~GpuEngine() override;

  [[nodiscard]] EngineStatus status() const override;
  [[nodiscard]] std::optional<Call> latest() const override;
  void stop() override;
  bool idle() override;
  void await_replays() override;
  bool deliver(std::chrono::milliseconds limit) override;
  [[nodiscard]] std::optional<Unreceived> unreceived() const override {
    return proxy_ ? proxy_->unreceived() : std::nullopt;
  }
  [[nodiscard]] tuttiStream_t own_stream() const override { return resources_->stream.get(); }
  [[nodiscard]] Planner& planner() override { return *planner_; }
  [[nodiscard]] std::size_t gpu_bytes() const override {
    return resources_->memory_bytes + resources_->links.gpu_bytes();
  }
  [[nodiscard]] const char* last_algorithm() const override { return last_algorithm_; }
  [[nodiscard]] const char* transport() const override;

  // Makes the task of a collective, or of a send or receive with another rank. Call it with the GPU current.
  // An uneven task's blocks are added to `blocks`.
  Task task_for(const Operation& operation, std::vector<UnevenBlock>& blocks);
  Task task_for_copy(std::byte* to, const std::byte* from, std::size_t bytes) const;
  // Call this after a launch or capture, to wake the proxy. The tasks may include other ranks'.
  void launched(std::span<const Task> tasks);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int queue_for(const Call& call) const { return queue_of(call, rank_, ranks_); }
  [[nodiscard]] int device() const { return resources_->device; }
  [[nodiscard]] DeviceResources& resources() const { return *resources_; }
  [[nodiscard]] StreamOrder& order() const { return resources_->order; }
  [[nodiscard]] Grid grid() const { return grid_; }
  [[nodiscard]] int blocks() const { return blocks_; }  // this rank's share of the GPU's thread blocks
  [[nodiscard]] Task* table() const { return table_; }  // holds kMaxGroupCalls tasks; null for a lone rank

 private:
  TaskMaker::Addresses load(Oob& oob, const EngineOptions& options);
  std::vector<PeerAreas> connect(Oob& oob, std::vector<GpuId> gpus, const RankSet& near);
  void start_proxy(Oob& oob, std::span<PeerAreas> peers);
  [[nodiscard]] bool kernels_may_run() const;
  [[nodiscard]] EngineStatus kernels_status() const;

  int rank_;
  int ranks_;
  DeviceResourcesPtr resources_;
  Grid grid_;
  int blocks_ = 1;
  Geometry geometry_;
  std::optional<Planner> planner_;
  std::optional<TaskMaker> tasks_;

  const DeviceComm* comm_ = nullptr;
  Task* table_ = nullptr;
  std::uint32_t* stop_ = nullptr;
  std::span<KernelStatus> statuses_;

  const char* last_algorithm_ = "none";

  // Summed over all queues; incremented before the proxy is woken.
  std::atomic<std::uint32_t> counted_launches_{0};
  std::optional<Proxy> proxy_;  // last, as its thread reads the other members
};

// Launches on the current GPU. The records are the tasks, sorted by rank and queue, and then the bytes of
// their uneven blocks.
void launch(std::span<Task> records, std::size_t task_count, Task* table, int max_blocks, int threads,
            cudaStream_t stream);
void launch_kernel(Arguments& arguments, int blocks, int threads, cudaStream_t stream);

}  // namespace tutti::cuda
