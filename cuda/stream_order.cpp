#include "cuda/stream_order.hpp"

#include <algorithm>

// CUDA 13 gave its functions on a graph's edges one more parameter.
#if CUDART_VERSION >= 13000
#define TUTTI_NO_EDGE_DATA nullptr,
#else
#define TUTTI_NO_EDGE_DATA
#endif

namespace tutti::cuda {

constexpr std::string_view kOrdering = "order a call on its stream";

StreamOrder::Graph* StreamOrder::find(const Capture& capture) {
  const auto found = std::ranges::find_if(
      graphs_, [&](const Graph& graph) { return graph.alive && graph.capture == capture.id; });
  return found == graphs_.end() ? nullptr : &*found;
}

// Starts tracking a graph. A CUDA user object reports when the graph, and every executable made from it, is
// gone.
void StreamOrder::enter(const Capture& capture, cudaStream_t stream) {
  const RelaxedCapture relaxed;
  std::unique_lock lock(growing_);
  const auto unused = std::ranges::find_if(graphs_, [](const Graph& graph) { return !graph.alive; });
  Graph& graph = unused != graphs_.end() ? *unused : graphs_.emplace_back(*this);
  lock.unlock();
  const cudaHostFn_t release = [](void* released) {
    Graph& gone = *static_cast<Graph*>(released);
    gone.alive = false;
    --gone.owner.live_graphs_;
  };
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, &graph, release, 1, cudaUserObjectNoDestructorSync), "join a graph");
  graph.capture = capture.id;
  graph.record = nullptr;
  graph.alive = true;
  ++live_graphs_;
  const cudaError_t retained = cudaGraphRetainUserObject(capture.graph, object, 1, cudaGraphUserObjectMove);
  if (retained != cudaSuccess) cudaUserObjectRelease(object, 1);
  check(retained, "join a graph");
  check(cudaEventRecord(graph.latest.get(), stream), "join a graph");
  check(cudaStreamWaitEvent(graph.member.get(), graph.latest.get(), 0), "join a graph");
}

// Only nodes can order a replay against the rank's other work, since the library never sees it launched. A
// graph gets two, however many calls it holds: a wait before the first, and a record after the last.
void StreamOrder::before_launch(cudaStream_t stream, const std::optional<Capture>& capture) {
  if (!capture) return check(cudaStreamWaitEvent(stream, latest_.get(), 0), kOrdering);
  if (const Graph* graph = find(*capture))
    return check(cudaStreamWaitEvent(stream, graph->latest.get(), 0), kOrdering);
  enter(*capture, stream);
  if (graph_mixing_) check(cudaStreamWaitEvent(stream, latest_.get(), cudaEventWaitExternal), kOrdering);
}

void StreamOrder::after_launch(cudaStream_t stream, const std::optional<Capture>& capture) {
  if (!capture) return check(cudaEventRecord(latest_.get(), stream), kOrdering);
  Graph& graph = *find(*capture);
  check(cudaEventRecord(graph.latest.get(), stream), kOrdering);
  if (!graph_mixing_) return;

  // The record is added beside the capture, so that nothing on the stream waits for it. Each kernel gets an
  // edge to it, and the earlier edges stay, since CUDA removes none from a graph that allocates memory.
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* ends = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &ends, TUTTI_NO_EDGE_DATA & count),
        kOrdering);
  if (count != 1) check(cudaErrorStreamCaptureInvalidated, kOrdering);
  cudaGraphNode_t kernel = *ends;
  check(graph.record ? cudaGraphAddDependencies(capture->graph, &kernel, &graph.record, TUTTI_NO_EDGE_DATA 1)
                     : cudaGraphAddEventRecordNode(&graph.record, capture->graph, &kernel, 1, latest_.get()),
        kOrdering);
}

void StreamOrder::join(cudaStream_t leader, cudaStream_t follower) {
  check(cudaEventRecord(leaders_end_.get(), leader), kOrdering);
  check(cudaStreamWaitEvent(follower, leaders_end_.get(), 0), kOrdering);
}

// Any error but cudaErrorNotReady means that the context is lost, and its kernels with it.
bool StreamOrder::idle() const {
  const cudaError_t state = cudaEventQuery(latest_.get());
  return succeeded(state) || state != cudaErrorNotReady;
}

bool StreamOrder::in_open_capture() const {
  const std::scoped_lock lock(growing_);
  return std::ranges::any_of(graphs_, [](const Graph& graph) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    return graph.alive && succeeded(cudaStreamIsCapturing(graph.member.get(), &status)) &&
           status == cudaStreamCaptureStatusActive;
  });
}

}  // namespace tutti::cuda
