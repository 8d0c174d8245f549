// The engine behind engine.hpp: one rank's state on its GPU.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "cuda/engine.hpp"
#include "cuda/proxy.hpp"
#include "cuda/reclaim.hpp"
#include "cuda/records.hpp"

namespace tutti::cuda {

inline constexpr int kMaxGroupCalls = 4096;  // on one GPU

// How one GPU runs the kernel.
struct Grid {
  int threads = 0;
  int resident_blocks = 0;
};

class Rank final : public Engine {
 public:
  // Called with the GPU current.
  Rank(Colleagues& colleagues, const EngineOptions& options);
  ~Rank() override;

  [[nodiscard]] Report report() const override;
  [[nodiscard]] std::optional<Call> latest() const override;
  void stop() override;
  bool idle() override;
  bool deliver(std::chrono::milliseconds limit) override;
  void* register_buffer(std::span<std::byte> buffer) override;
  std::shared_ptr<void> deregister_buffer(void* handle) override { return registered_.split_off(handle); }
  [[nodiscard]] Fabric fabric() const override { return fabric_; }
  [[nodiscard]] std::size_t gpu_bytes() const override {
    return held_->memory_bytes + held_->links.gpu_bytes();
  }
  [[nodiscard]] const char* last_algorithm() const override { return last_algorithm_; }
  [[nodiscard]] const char* transport() const override;

  // The task of a collective, or of a send or receive with another rank. Called with the GPU current.
  Task task_for(const Operation& operation);
  Task task_for_copy(std::byte* to, const std::byte* from, std::size_t bytes) const;
  // Follows a launch or capture, whose tasks may be other ranks' too.
  void launched(std::span<const Task> tasks);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int device() const { return held_->device; }
  [[nodiscard]] Order& order() const { return held_->order; }
  [[nodiscard]] Grid grid() const { return grid_; }
  [[nodiscard]] int blocks(std::span<Rank* const> launched_together) const;  // its share of the GPU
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
  [[nodiscard]] Report kernels_report() const;
  [[nodiscard]] Task task_of(std::size_t program, const Call& call) const;
  void agree_on_loans(Colleagues& colleagues, const EngineOptions& options, std::span<const Peer> peers);
  [[nodiscard]] bool may_lend(const Call& call) const;
  void plan_loan(Task& task) const;
  void offer_buffers(Task& task) const;

  int rank_;
  int ranks_;
  Held held_;
  Lendables registered_;
  Grid grid_;
  int blocks_ = 1;
  bool on_one_gpu_ = false;  // all ranks are
  Token family_{};           // the same for all of them
  Geometry geometry_;
  Fabric fabric_;
  std::optional<Planner> planner_;
  std::optional<Planner> loan_planner_;  // if all ranks' GPUs reach each other

  // By queue, where the collectives' place has the loan and this rank's own have plain copies. Then by row
  // of all_algorithms(), and root.
  const Program* programs_ = nullptr;
  std::vector<Shape> shapes_;               // of each
  std::vector<std::size_t> first_program_;  // of each row
  Station layout_;                          // the host's copy of `station_`
  Station* station_ = nullptr;
  Cursor* cursors_ = nullptr;
  std::uint32_t* halted_ = nullptr;
  Task* table_ = nullptr;
  std::uint32_t* stop_ = nullptr;
  std::span<Note> notes_;

  const char* last_algorithm_ = "none";

  std::atomic<std::uint64_t> counted_jobs_{0};  // launched; ordered before the proxy is woken
  std::optional<Proxy> proxy_;                  // last, as its thread reads the rest
};

// Launches tasks, sorted by rank and queue, on the current GPU.
void launch(std::span<Task> tasks, Task* table, int max_blocks, int threads, cudaStream_t stream);

}  // namespace tutti::cuda
