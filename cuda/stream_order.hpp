// Keeps one rank's kernels in the order of its calls, whatever streams and graphs they are in.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <optional>

#include "transport/cuda_ipc/runtime.hpp"

namespace tutti::cuda {

// The graph that a stream is being captured into.
struct Capture {
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  bool operator==(const Capture&) const = default;
};

// Call every function with the rank's GPU current.
class StreamOrder {
 public:
  // Without `graph_mixing`, graphs get no event nodes, and the program must keep their replays in order.
  explicit StreamOrder(bool graph_mixing) : graph_mixing_(graph_mixing) {}

  // Call these two before and after each launch on `stream`.
  void before_launch(cudaStream_t stream, const std::optional<Capture>& capture);
  void after_launch(cudaStream_t stream, const std::optional<Capture>& capture);
  // Makes what comes next on `follower` wait for what is now on `leader`.
  void join(cudaStream_t leader, cudaStream_t follower);

  // This and the functions below are safe from any thread. True if all launches have ended, which includes
  // replays only with graph mixing.
  [[nodiscard]] bool idle() const;
  [[nodiscard]] bool may_replay_unseen() const { return !graph_mixing_ && in_graphs(); }
  // True if a capture that holds a call of this rank has yet to end.
  [[nodiscard]] bool in_open_capture() const;
  // True if a graph could still launch this rank's kernel. It takes no lock, so CUDA cannot hold it up.
  [[nodiscard]] bool in_graphs() const { return live_graphs_ > 0; }

 private:
  struct Graph {
    explicit Graph(StreamOrder& order) : owner(order) {}

    StreamOrder& owner;
    unsigned long long capture = 0;
    Event latest = make_event();       // follows this rank's latest launch within the capture
    Stream member = make_stream();     // joins the capture and gets no work, so that its status can be asked
    cudaGraphNode_t record = nullptr;  // the node that follows all this rank's launches in the graph
    std::atomic<bool> alive{false};    // cleared by CUDA; orders nothing
  };
  Graph* find(const Capture& capture);
  void enter(const Capture& capture, cudaStream_t stream);

  const bool graph_mixing_;
  Event latest_ = make_event();  // follows this rank's latest launch or replay
  Event leaders_end_ = make_event();
  mutable std::mutex growing_;  // held to add to the list, and by other threads to read it
  std::list<Graph> graphs_;
  std::atomic<int> live_graphs_{0};  // orders a graph's last replay before any free
};

}  // namespace tutti::cuda
