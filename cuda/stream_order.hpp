// Keeps one rank's kernels in the order of its calls, whatever streams and graphs they are in.
#pragma once

#include <atomic>
#include <list>
#include <optional>

#include "transport/cuda_ipc/runtime.hpp"

namespace tutti::cuda {

// The graph that a stream is being captured into.
struct Capture {
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  bool operator==(const Capture&) const = default;
};

// Every function is called with the rank's GPU current.
class StreamOrder {
 public:
  // A launch on `stream` goes between these two.
  void before_launch(cudaStream_t stream, const std::optional<Capture>& capture);
  void after_launch(cudaStream_t stream, const std::optional<Capture>& capture);
  // Makes what comes next on `follower` wait for what is now on `leader`.
  void join(cudaStream_t leader, cudaStream_t follower);

  // These two are safe from any thread.
  [[nodiscard]] bool idle() const;
  // Whether a graph could still launch this rank's kernel. Takes no lock, so CUDA cannot hold it up.
  [[nodiscard]] bool in_graphs() const { return live_graphs_ > 0; }

 private:
  struct Graph {
    explicit Graph(StreamOrder& order) : owner(order) {}

    StreamOrder& owner;
    unsigned long long capture = 0;
    Event latest = make_event();       // of this rank's launches within the capture
    cudaGraphNode_t kernel = nullptr;  // the last of them
    cudaGraphNode_t record = nullptr;  // follows it
    std::atomic<bool> alive{false};    // cleared by CUDA; orders nothing
  };
  Graph* find(const Capture& capture);
  void enter(const Capture& capture);

  Event latest_ = make_event();  // of all launches, replays included
  Event joint_ = make_event();
  std::list<Graph> graphs_;
  std::atomic<int> live_graphs_{0};  // orders a graph's last replay before any free
};

}  // namespace tutti::cuda
