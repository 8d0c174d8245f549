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

namespace tutti::cuda {

inline constexpr int kMaxGroupCalls = 4096;  // on one GPU

// How one GPU runs the kernel.
struct Grid {
  int threads = 0;
  int resident_blocks = 0;
};

class GpuEngine final : public Engine {
 public:
  // Called with the GPU current.
  GpuEngine(Colleagues& colleagues, const EngineOptions& options);
  ~GpuEngine() override;

  [[nodiscard]] EngineStatus status() const override;
  [[nodiscard]] std::optional<Call> latest() const override;
  void stop() override;
  bool idle() override;
  bool deliver(std::chrono::milliseconds limit) override;
  [[nodiscard]] Fabric fabric() const override { return fabric_; }
  [[nodiscard]] std::size_t gpu_bytes() const override {
    return resources_->memory_bytes + resources_->links.gpu_bytes();
  }
  [[nodiscard]] const char* last_algorithm() const override { return last_algorithm_; }
  [[nodiscard]] const char* transport() const override;

  // The task of a collective, or of a send or receive with another rank. Called with the GPU current.
  Task task_for(const Operation& operation);
  Task task_for_copy(std::byte* to, const std::byte* from, std::size_t bytes) const;
  // Follows a launch or capture, whose tasks may be other ranks' too.
  void launched(std::span<const Task> tasks);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int device() const { return resources_->device; }
  [[nodiscard]] DeviceResources& resources() const { return *resources_; }
  [[nodiscard]] StreamOrder& order() const { return resources_->order; }
  [[nodiscard]] Grid grid() const { return grid_; }
  [[nodiscard]] int blocks() const { return blocks_; }  // its share of the GPU
  [[nodiscard]] Task* table() const { return table_; }  // of kMaxGroupCalls tasks; null for a lone rank

 private:
  struct Shape {
    int blocks;
    int widest;
  };

  void load_schedules(const Layout& layout);
  void build_station(int collective_stripes);
  std::vector<Peer> connect(Colleagues& colleagues, std::vector<GpuId> gpus, const RankSet& near);
  void start_proxy(Colleagues& colleagues, std::span<Peer> peers);
  [[nodiscard]] bool kernels_may_run() const;
  [[nodiscard]] EngineStatus kernels_status() const;
  [[nodiscard]] Task task_of(std::size_t program, const Call& call) const;

  int rank_;
  int ranks_;
  DeviceResourcesPtr resources_;
  Grid grid_;
  int blocks_ = 1;
  Geometry geometry_;
  Fabric fabric_;
  std::optional<Planner> planner_;

  // By queue, where this rank's own have plain copies. Then by row
  // of all_algorithms(), and root.
  const Program* programs_ = nullptr;
  std::vector<Shape> shapes_;               // of each
  std::vector<std::size_t> first_program_;  // of each row
  DeviceComm layout_;                       // the host's copy of `station_`
  DeviceComm* station_ = nullptr;
  Cursor* cursors_ = nullptr;
  std::uint32_t* halted_ = nullptr;
  Task* table_ = nullptr;
  std::uint32_t* stop_ = nullptr;
  std::span<KernelStatus> notes_;

  const char* last_algorithm_ = "none";

  std::atomic<std::uint64_t> counted_jobs_{0};  // launched; ordered before the proxy is woken
  std::optional<Proxy> proxy_;                  // last, as its thread reads the rest
};

// Launches tasks, sorted by rank and queue, on the current GPU.
void launch(std::span<Task> tasks, Task* table, int max_blocks, int threads, cudaStream_t stream);

}  // namespace tutti::cuda
