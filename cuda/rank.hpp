// The engine behind engine.hpp: one rank's state on its GPU.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cuda/engine.hpp"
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
  void stop() override;
  bool idle() override;
  [[nodiscard]] const char* last_algorithm() const override { return last_algorithm_; }
  [[nodiscard]] const char* transport() const override { return transport_; }

  // The task of a collective, or of a send or receive with another rank.
  Task task_for(const Operation& operation);
  Task task_for_copy(std::byte* to, const std::byte* from, std::size_t bytes) const;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int device() const { return held_->device; }
  [[nodiscard]] Order& order() const { return held_->order; }
  [[nodiscard]] Grid grid() const { return grid_; }
  [[nodiscard]] int blocks() const { return blocks_; }  // its share of the GPU
  [[nodiscard]] Task* table() const { return table_; }  // of kMaxGroupCalls tasks; null for a lone rank

 private:
  struct Loaded {
    const Program* program = nullptr;
    int blocks = 1;
    int widest = 1;
  };

  template <typename T>
  T* allocate(std::size_t count);
  template <typename T>
  T* upload(const std::vector<T>& values);
  void load_schedules(const Layout& layout);
  Peer* build_station();
  void connect(Colleagues& colleagues, std::vector<GpuId> gpus, Peer* peers);
  [[nodiscard]] Task task_of(const Loaded& loaded, const Call& call) const;

  int rank_;
  int ranks_;
  Held held_;
  Grid grid_;
  int blocks_ = 1;
  Geometry geometry_;
  std::optional<Planner> planner_;

  std::vector<std::vector<Loaded>> collectives_;  // by row of all_algorithms(), then root
  std::vector<Loaded> transfers_;                 // by queue; this rank's own are plain copies
  const Station* station_ = nullptr;
  Task* table_ = nullptr;
  std::uint32_t* stop_ = nullptr;
  std::span<Note> notes_;

  const char* last_algorithm_ = "none";
  const char* transport_ = "none";
};

// Launches tasks, sorted by rank and queue, on the current GPU.
void launch(std::span<Task> tasks, Task* table, int max_blocks, int threads, cudaStream_t stream);

}  // namespace tutti::cuda
