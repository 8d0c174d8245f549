// The GPU path as the communicator sees it. Needs no CUDA header.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "algorithms/planner.hpp"
#include "cuda/tuning.hpp"
#include "transport/oob.hpp"
#include "tutti/detail/core/operation.hpp"

namespace tutti::cuda {

enum class Memory : std::uint8_t {
  host,    // or any other memory that the driver does not know
  shared,  // pinned or managed: both the host and GPUs can use it
  device
};

// Where a pointer's memory is.
struct Location {
  Memory memory = Memory::host;
  int device = 0;  // the GPU that has it, if it is device memory
  int error = 0;   // CUDA's error, if the driver could not be asked; `memory` is then host
};

// None of these queries creates a CUDA context.
bool driver_installed();  // when false, all memory is host memory
Location locate(const void* pointer);
inline Memory memory_of(const void* pointer) { return locate(pointer).memory; }
bool reaches_pageable_memory(int device);  // as on Grace Hopper, or with HMM
std::optional<int> current_device();       // empty unless this thread has made a GPU current
int device_count();
std::string pci_bus_id(int device);  // empty if unknown

std::shared_ptr<std::byte> allocate(std::size_t bytes, int device);

// What a rank's kernel has to say, read without touching a stream.
struct EngineStatus {
  enum class State : std::uint8_t {
    fine,
    waiting,  // `call` has waited some milliseconds for `peer`
    mismatch  // a message from `peer` carried `theirs`, so the kernel cannot go on
  };
  State state = State::fine;
  int peer = 0;
  Call call;
  Call theirs;
  std::uint64_t wait = 0;        // differs from one wait to the next
  std::uint64_t heartbeats = 0;  // grows each time the kernel looks again and must still wait
  std::string loss{};            // why the link to `peer` will carry nothing more, if that is so
};

// One rank's GPU side. Its destructor waits a fraction of a second at most.
class Engine {
 public:
  virtual ~Engine() = default;

  // Safe from any thread.
  [[nodiscard]] virtual EngineStatus status() const = 0;
  // The collective that this rank's kernels began last, if that can be read just now. Safe from any thread.
  [[nodiscard]] virtual std::optional<Call> latest() const = 0;
  // Makes this rank's kernels, running and future, return at their next wait. Safe from any thread.
  virtual void stop() = 0;
  // True if every call enqueued so far, outside graphs, has ended, and what it sent has arrived.
  virtual bool idle() = 0;
  // Without graph mixing idle() cannot see replays, so this waits for the whole GPU if a graph is alive.
  virtual void await_replays() = 0;
  // Waits up to `limit` for what kernels have sent to other hosts to arrive. It makes no CUDA call, so it is
  // safe at exit.
  virtual bool deliver(std::chrono::milliseconds limit) = 0;

  // A message from another host that no kernel has taken.
  [[nodiscard]] virtual std::optional<Unreceived> unreceived() const = 0;

  // A stream for calls that have no data on the GPU. The user's streams do not wait for it.
  [[nodiscard]] virtual tuttiStream_t own_stream() const = 0;
  [[nodiscard]] virtual Planner& planner() = 0;
  [[nodiscard]] virtual std::size_t gpu_bytes() const = 0;
  // The algorithm of the last collective, and the transports in use. Both strings are static.
  [[nodiscard]] virtual const char* last_algorithm() const = 0;
  [[nodiscard]] virtual const char* transport() const = 0;
};

struct EngineOptions {
  int device = 0;
  std::optional<int> max_blocks;
  Preferences preferences;
  Layout layout;  // of all ranks of the communicator
  Tuning tuning{};
  // The cost model's constants. The first is set only if a profile gives it.
  std::optional<LinkCost> between_gpus{};
  LinkCost between_hosts = kBetweenHosts;
  // If both are false, even the ranks of one host communicate through their proxies.
  bool allows_gpu_links = true;
  bool allows_pinned_links = true;
  bool graph_mixing = true;  // whether graphs get the event nodes that order their replays
};

// All ranks call this together, on any thread, and the thread's current GPU stays as it was. It allocates,
// connects this host's GPUs, proves those links with data and loads the kernel, so that later calls only
// launch.
std::unique_ptr<Engine> make_engine(Oob& oob, const EngineOptions& options);

struct Request {
  Engine* engine = nullptr;
  Operation operation;
  bool on_own_gpu = false;      // all its buffers are known to be device memory of the engine's GPU
  bool awaits_earlier = false;  // it may use memory that an earlier call of the group writes, or the reverse
  bool copies_input = false;    // it is a send whose buffer a later call of the group writes
};

// Enqueues one call, or a group's calls in their order, without waiting for any GPU. Returns true if any was
// captured into a graph.
bool enqueue(std::span<const Request> requests);

}  // namespace tutti::cuda
