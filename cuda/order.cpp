#include "cuda/order.hpp"

#include <algorithm>

namespace tutti::cuda {

constexpr std::string_view kOrdering = "order a call on its stream";

Order::Graph* Order::find(const Capture& capture) {
  const auto found = std::ranges::find_if(
      graphs_, [&](const Graph& graph) { return graph.alive && graph.capture == capture.id; });
  return found == graphs_.end() ? nullptr : &*found;
}

// CUDA says when the graph, and every executable made from it, is gone.
void Order::enter(const Capture& capture) {
  const auto unused = std::ranges::find_if(graphs_, [](const Graph& graph) { return !graph.alive; });
  Graph& graph = unused != graphs_.end() ? *unused : graphs_.emplace_back(*this);
  const cudaHostFn_t release = [](void* released) {
    Graph& gone = *static_cast<Graph*>(released);
    gone.alive = false;
    --gone.owner.live_graphs_;
  };
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, &graph, release, 1, cudaUserObjectNoDestructorSync), "join a graph");
  graph.capture = capture.id;
  graph.alive = true;
  ++live_graphs_;
  const cudaError_t retained = cudaGraphRetainUserObject(capture.graph, object, 1, cudaGraphUserObjectMove);
  if (retained != cudaSuccess) cudaUserObjectRelease(object, 1);
  check(retained, "join a graph");
}

// In a capture, the "external" forms become nodes, which order each replay against the rank's other work.
void Order::before_launch(cudaStream_t stream, const std::optional<Capture>& capture) {
  if (!capture) return check(cudaStreamWaitEvent(stream, latest_.get(), 0), kOrdering);
  if (const Graph* graph = find(*capture))
    return check(cudaStreamWaitEvent(stream, graph->latest.get(), 0), kOrdering);
  enter(*capture);
  check(cudaStreamWaitEvent(stream, latest_.get(), cudaEventWaitExternal), kOrdering);
}

void Order::after_launch(cudaStream_t stream, const std::optional<Capture>& capture) {
  if (!capture) return check(cudaEventRecord(latest_.get(), stream), kOrdering);
  check(cudaEventRecordWithFlags(latest_.get(), stream, cudaEventRecordExternal), kOrdering);
  check(cudaEventRecord(find(*capture)->latest.get(), stream), kOrdering);
}

void Order::join(cudaStream_t leader, cudaStream_t follower) {
  check(cudaEventRecord(joint_.get(), leader), kOrdering);
  check(cudaStreamWaitEvent(follower, joint_.get(), 0), kOrdering);
}

// Any other error means that the context is lost, and its kernels with it.
bool Order::idle() const {
  const cudaError_t state = cudaEventQuery(latest_.get());
  return succeeded(state) || state != cudaErrorNotReady;
}

}  // namespace tutti::cuda
