// Streams and events, and what becomes of work while a stream is captured.
#pragma once

#include <set>
#include <thread>

#include "tests/standin/work.hpp"

namespace tutti::standin {

struct Capture;
using Nodes = std::set<std::size_t>;  // positions in a graph

// A point in a capture: the nodes that whatever comes next must follow.
struct Frontier {
  std::shared_ptr<Capture> capture;
  Nodes nodes;
};

struct Stream {
  std::uintptr_t id = 0;
  int device = 0;
  bool blocking = true;
  bool legacy = false;
  OperationPtr tail{};
  Frontier captured{};
  std::vector<cudaGraphNode_t> frontier_handles{};  // lent to whoever last asked
};

struct Event {
  int device = 0;
  bool timed = true;
  bool destroyed = false;
  OperationPtr recorded{};
  Frontier captured{};
};

struct Node {
  Work work;
  Nodes after{};
  std::shared_ptr<Event> records{};  // outside the graph
  std::shared_ptr<Event> awaits{};   // likewise
  bool added = false;                // to the graph itself, not by a capture; nothing may follow it
};

struct UserObject;
struct Graph {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<UserObject>> objects;
  std::map<std::uintptr_t, std::shared_ptr<void>> allocations;  // of its allocation nodes, by address
};

struct Capture {
  unsigned long long id = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread;
  std::vector<std::shared_ptr<Stream>> streams;  // the first began it; empty once it has ended
  cudaGraph_t handle = nullptr;
  std::shared_ptr<Graph> graph;
  bool invalidated = false;
};

std::shared_ptr<Stream> find_stream(cudaStream_t handle);
std::shared_ptr<Event> find_event(cudaEvent_t handle);
// Runs the work after all that the stream must follow, or captures it and returns null.
OperationPtr enqueue(Stream& stream, Work work, const OperationPtr& also_after = nullptr);

void capture_node(Stream& stream, Node node);
void capture_wait(const std::shared_ptr<Stream>& stream, const Event& event);
// Each of these spoils the captures that stand in the way, and refuses the call.
[[noreturn]] void spoil(Capture& capture, cudaError_t error);
void refuse_if_capture_forbids();  // for calls that the capture modes deem unsafe
void refuse_if_device_captures(int device);
void refuse_if_blocking_stream_captures(int device);

// What an allocation and a free may do.
inline void wait_to_allocate(int device) {
  refuse_if_capture_forbids();
  if (runtime().machine.allocation_waits) synchronise_device(device);
}
void wait_to_free(int device);

}  // namespace tutti::standin
