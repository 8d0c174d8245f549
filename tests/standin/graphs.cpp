// Stream capture, graphs and user objects.
#include <algorithm>
#include <numeric>
#include <span>

#include "tests/standin/streams.hpp"

using namespace tutti::standin;

// Shared by the user's references, graphs, executable graphs and launches in flight.
struct tutti::standin::UserObject {
  UserObject(cudaHostFn_t function, void* pointer) : destroy([=] { function(pointer); }) {
    ++runtime().live.graphs;
  }
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  ~UserObject() {
    --runtime().live.graphs;
    submit({.what = "a user object's destructor", .action = destroy, .callback = true}, 0, {});
  }
  std::function<void()> destroy;
};

namespace {

struct Executable {
  Graph graph;
  OperationPtr last_launch{};
};

struct UserReferences {
  std::weak_ptr<UserObject> object;
  std::vector<std::shared_ptr<UserObject>> held;
};

auto& graphs() { return immortal<Table<cudaGraph_t, Graph, &Live::graphs>>(); }
auto& executables() { return immortal<Table<cudaGraphExec_t, Executable, &Live::graphs>>(); }
auto& captures() { return immortal<std::vector<std::shared_ptr<Capture>>>(); }
auto& user_objects() { return immortal<std::map<cudaUserObject_t, UserReferences>>(); }

template <class Test>
void refuse_if_any(cudaError_t error, const Test& stands_in_way) {
  bool any = false;
  for (const auto& capture : captures())
    if (stands_in_way(*capture)) any = capture->invalidated = true;
  require(!any, error);
}

bool has_stream_on(const Capture& capture, int device, bool only_blocking) {
  return std::ranges::any_of(capture.streams, [&](const auto& stream) {
    return stream->device == device && (stream->blocking || !only_blocking);
  });
}

cudaStreamCaptureStatus status_of(const Stream& stream) {
  if (stream.legacy)
    for (const auto& capture : captures())
      require(!has_stream_on(*capture, stream.device, true), cudaErrorStreamCaptureImplicit);
  const auto& capture = stream.captured.capture;
  if (!capture) return cudaStreamCaptureStatusNone;
  return capture->invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
}

bool all_lead_to(const Graph& graph, Nodes ends) {
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    if (graph.nodes[i].added) continue;
    if (!ends.contains(i)) return false;
    ends.insert(graph.nodes[i].after.begin(), graph.nodes[i].after.end());
  }
  return true;
}

cudaError_t verdict_on(const Capture& capture, const Nodes& ends) {
  if (capture.mode != cudaStreamCaptureModeRelaxed && capture.thread != std::this_thread::get_id())
    return cudaErrorStreamCaptureWrongThread;
  if (capture.invalidated) return cudaErrorStreamCaptureInvalidated;
  return all_lead_to(*capture.graph, ends) ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

void instantiate(cudaGraphExec_t* handle, cudaGraph_t graph) {
  require(handle != nullptr);
  for (const auto& capture : captures()) require(capture->handle != graph, cudaErrorIllegalState);
  *handle = executables().add(std::make_shared<Executable>(Executable{*graphs().at(graph)}));
}

// Launches of one executable graph follow each other, whatever their streams.
void launch(Executable& executable, Stream& stream) {
  const OperationPtr start = enqueue(stream, {"a graph's start", stream.device}, executable.last_launch);
  const std::vector<Node>& nodes = executable.graph.nodes;
  std::vector<OperationPtr> issued(nodes.size());
  std::vector<std::size_t> order(nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](std::size_t i) { return !nodes[i].added; });
  for (const std::size_t i : order) {
    const Node& node = nodes[i];
    if ((node.awaits && node.awaits->destroyed) || (node.records && node.records->destroyed))
      fault("a graph was launched after one of its events had been destroyed");
    std::vector<OperationPtr> after{start, node.awaits ? node.awaits->recorded : nullptr};
    for (const std::size_t earlier : node.after) after.push_back(issued[earlier]);
    if (node.work.kernel) ++runtime().launches;
    issued[i] = submit(node.work, stream.id, after);
    if (!node.records) continue;
    node.records->recorded = issued[i];
    node.records->captured = {};
  }
  const OperationPtr end =
      submit({.what = "a graph's end",
              .device = stream.device,
              .action = [objects = executable.graph.objects, memory = executable.graph.allocations] {}},
             stream.id, issued);
  executable.last_launch = enqueue(stream, {"a wait for a graph", stream.device}, end);
}

cudaGraphNode_t handle_of(std::size_t position) { return pointer_from<cudaGraphNode_t>(position + 1); }

std::size_t position_of(cudaGraphNode_t node, const Graph& graph) {
  require(number(node) - 1 < graph.nodes.size());
  return number(node) - 1;
}

// An edge that is added must be new, and one that is removed must exist.
void change_edges(Graph& graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to, std::size_t count,
                  bool add) {
  require(add || graph.allocations.empty(), cudaErrorNotSupported);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t leader = position_of(from[i], graph);
    Node& follower = graph.nodes[position_of(to[i], graph)];
    if (graph.nodes[leader].added || !follower.added)
      fault("only edges from captured to added nodes are modelled");
    require(add ? follower.after.insert(leader).second : follower.after.erase(leader) == 1);
  }
}

UserReferences& references_to(cudaUserObject_t object, unsigned count) {
  const auto found = user_objects().find(object);
  require(found != user_objects().end() && !found->second.object.expired() && count > 0);
  return found->second;
}

void drop(UserReferences& references, unsigned count) {
  require(count <= references.held.size());
  references.held.resize(references.held.size() - count);
}

}  // namespace

namespace tutti::standin {

void spoil(Capture& capture, cudaError_t error) {
  capture.invalidated = true;
  throw Refusal{error};
}

void refuse_if_capture_forbids() {
  const cudaStreamCaptureMode mode = this_thread().capture_mode;
  if (mode == cudaStreamCaptureModeRelaxed) return;
  refuse_if_any(cudaErrorStreamCaptureUnsupported, [&](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
  });
}

void wait_to_free(int device) {
  refuse_if_capture_forbids();
  for (const auto& capture : captures())
    if (runtime().machine.frees_spoil_captures && has_stream_on(*capture, device, false))
      capture->invalidated = true;
  synchronise_device(device);
}

void refuse_if_device_captures(int device) {
  refuse_if_any(cudaErrorStreamCaptureUnsupported,
                [&](const Capture& capture) { return has_stream_on(capture, device, false); });
  refuse_if_capture_forbids();
}

void refuse_if_blocking_stream_captures(int device) {
  refuse_if_any(cudaErrorStreamCaptureImplicit,
                [&](const Capture& capture) { return has_stream_on(capture, device, true); });
}

void capture_node(Stream& stream, Node node) {
  Frontier& frontier = stream.captured;
  require(!frontier.capture->invalidated, cudaErrorStreamCaptureInvalidated);
  std::vector<Node>& nodes = frontier.capture->graph->nodes;
  node.after = std::exchange(frontier.nodes, {nodes.size()});
  nodes.push_back(std::move(node));
}

void capture_wait(const std::shared_ptr<Stream>& stream, const Event& event) {
  Frontier& frontier = stream->captured;
  const auto& capture = event.captured.capture;
  if (!capture) {
    if (event.recorded) spoil(*frontier.capture, cudaErrorStreamCaptureIsolation);
    return;
  }
  require(!capture->streams.empty());
  require(!capture->invalidated, cudaErrorStreamCaptureInvalidated);
  if (stream->legacy) spoil(*capture, cudaErrorStreamCaptureImplicit);
  if (!frontier.capture) {
    frontier.capture = capture;
    capture->streams.push_back(stream);
  } else if (frontier.capture != capture) {
    capture->invalidated = true;
    spoil(*frontier.capture, cudaErrorStreamCaptureMerge);
  }
  frontier.nodes.insert(event.captured.nodes.begin(), event.captured.nodes.end());
}

}  // namespace tutti::standin

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return runtime_call([&] { std::swap(out(mode), this_thread().capture_mode); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call([&] {
    const auto origin = find_stream(stream);
    require(!origin->legacy, cudaErrorStreamCaptureUnsupported);
    require(!origin->captured.capture, cudaErrorIllegalState);
    const auto graph = std::make_shared<Graph>();
    origin->captured.capture = std::make_shared<Capture>(Capture{
        ++runtime().last_handle, mode, std::this_thread::get_id(), {origin}, graphs().add(graph), graph});
    captures().push_back(origin->captured.capture);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return runtime_call([&] {
    const auto origin = find_stream(stream);
    const auto capture = origin->captured.capture;
    out(pGraph) = nullptr;
    require(capture != nullptr, cudaErrorIllegalState);
    if (capture->streams.front() != origin) spoil(*capture, cudaErrorStreamCaptureUnmatched);
    const cudaError_t verdict = verdict_on(*capture, origin->captured.nodes);
    for (const auto& member : std::exchange(capture->streams, {})) member->captured = {};
    capture->graph = nullptr;
    std::erase(captures(), capture);
    if (verdict != cudaSuccess) graphs().remove(capture->handle);
    require(verdict == cudaSuccess, verdict);
    *pGraph = capture->handle;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return runtime_call([&] { out(pCaptureStatus) = status_of(*find_stream(stream)); });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* captureStatus_out,
                                     unsigned long long* id_out, cudaGraph_t* graph_out,
                                     const cudaGraphNode_t** dependencies_out,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edgeData_out*/,
#endif
                                     size_t* numDependencies_out) {
  return runtime_call([&] {
    const auto found = find_stream(stream);
    out(captureStatus_out) = status_of(*found);
    if (*captureStatus_out != cudaStreamCaptureStatusActive) return;
    if (id_out) *id_out = found->captured.capture->id;
    if (graph_out) *graph_out = found->captured.capture->handle;
    found->frontier_handles.clear();
    for (const std::size_t node : found->captured.nodes) found->frontier_handles.push_back(handle_of(node));
    if (dependencies_out) *dependencies_out = found->frontier_handles.data();
    if (numDependencies_out) *numDependencies_out = found->captured.nodes.size();
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* numNodes) {
  return runtime_call([&] {
    if (nodes) fault("listing a graph's nodes is not modelled");
    out(numNodes) = graphs().at(graph)->nodes.size();
  });
}

cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* pGraphNode, cudaGraph_t graph,
                                        const cudaGraphNode_t* pDependencies, size_t numDependencies,
                                        cudaEvent_t event) {
  return runtime_call([&] {
    const auto owner = graphs().at(graph);
    const auto recorded = find_event(event);
    Node node{.work = {"an event's record", recorded->device}, .records = recorded, .added = true};
    for (cudaGraphNode_t leader : std::span(pDependencies, numDependencies))
      require(node.after.insert(position_of(leader, *owner)).second);
    out(pGraphNode) = handle_of(owner->nodes.size());
    owner->nodes.push_back(std::move(node));
  });
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData* /*edgeData*/,
#endif
                                     size_t numDependencies) {
  return runtime_call([&] { change_edges(*graphs().at(graph), from, to, numDependencies, true); });
}

cudaError_t cudaGraphRemoveDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                        const cudaGraphNode_t* to,
#if CUDART_VERSION >= 13000
                                        const cudaGraphEdgeData* /*edgeData*/,
#endif
                                        size_t numDependencies) {
  return runtime_call([&] { change_edges(*graphs().at(graph), from, to, numDependencies, false); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return runtime_call([&] { instantiate(pGraphExec, graph); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return runtime_call([&] { instantiate(pGraphExec, graph); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return runtime_call([&] {
    const auto target = find_stream(stream);
    if (target->captured.capture) spoil(*target->captured.capture, cudaErrorStreamCaptureUnsupported);
    launch(*executables().at(graphExec), *target);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call([&] {
    for (const auto& capture : captures()) require(capture->handle != graph, cudaErrorIllegalState);
    graphs().remove(graph);
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return runtime_call([&] { executables().remove(graphExec); });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object_out, void* ptr, cudaHostFn_t destroy,
                                 unsigned initialRefcount, unsigned flags) {
  return runtime_call([&] {
    require(object_out != nullptr && destroy != nullptr && initialRefcount > 0 &&
            flags == cudaUserObjectNoDestructorSync);
    std::erase_if(user_objects(), [](const auto& entry) { return entry.second.object.expired(); });
    const auto object = std::make_shared<UserObject>(destroy, ptr);
    *object_out = pointer_from<cudaUserObject_t>(++runtime().last_handle);
    user_objects()[*object_out] = {object, std::vector(initialRefcount, object)};
  });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  return runtime_call([&] { drop(references_to(object, count), count); });
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  return runtime_call([&] {
    const auto owner = graphs().at(graph);
    UserReferences& references = references_to(object, count);
    auto retained = references.object.lock();
    if (flags == cudaGraphUserObjectMove) drop(references, count);
    owner->objects.push_back(std::move(retained));
  });
}
