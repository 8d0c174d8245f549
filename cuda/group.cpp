// Turns a group's calls into one launch for each GPU, so that they all advance together.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "cuda/gpu_engine.hpp"
#include "tutti/detail/os/per_thread.hpp"
#include "tutti/detail/os/readable.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::cuda {
namespace {

GpuEngine& engine_of(const Request& request) { return static_cast<GpuEngine&>(*request.engine); }

template <typename T>
void add_once(std::vector<T>& set, T item) {
  if (std::ranges::find(set, item) == set.end()) set.push_back(item);
}

// The calls that share a GPU, and a graph if they are being captured.
struct LaunchPlan {
  int device = 0;
  CUcontext context = nullptr;
  std::optional<Capture> capture;
  std::vector<GpuEngine*> ranks{};
  std::vector<BlockAccount*> accounts{};  // one for each of `ranks`
  std::vector<cudaStream_t> streams{};
  std::vector<const Request*> requests{};
  std::vector<Task> tasks{};  // past `task_count`, it holds the bytes of the tasks' uneven blocks
  std::size_t task_count = 0;
  std::vector<UnevenBlock> blocks{};
  // The sends that must first copy their input, each as an index in `tasks` and its rank.
  std::vector<std::pair<std::size_t, const GpuEngine*>> copying_tasks{};
  Task* table = nullptr;
};

// The capture that the request's stream is in, if any. Call it with the rank's GPU current, which the NULL
// stream then belongs to.
std::optional<Capture> capture_of(const Request& request) {
  const GpuEngine& rank = engine_of(request);
  Capture capture;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamGetCaptureInfo(request.operation.stream, &status, &capture.id, &capture.graph),
        "use the stream");
  if (status == cudaStreamCaptureStatusInvalidated)
    fail(tuttiInvalidUsage, "rank {} passed a stream whose capture has failed. End the capture first.",
         rank.rank());
  // A stream in capture cannot be asked for its GPU; a launch on the wrong one is refused later.
  if (status == cudaStreamCaptureStatusActive) return capture;
  int device = 0;
  check(cudaStreamGetDevice(request.operation.stream, &device), "use the stream");
  if (device != rank.device())
    fail(tuttiInvalidArgument,
         "{}: rank {} uses GPU {}, but its stream belongs to GPU {}. Create the stream after "
         "cudaSetDevice({}).",
         name_of(request.operation.call.kind), rank.rank(), rank.device(), device, rank.device());
  return std::nullopt;
}

// The first `used` of the plans are this group's. The others are kept so that a repeated call allocates
// nothing.
LaunchPlan& plan_for(const Request& request, std::vector<LaunchPlan>& plans, std::size_t& used) {
  GpuEngine& rank = engine_of(request);
  const std::optional<Capture> capture = capture_of(request);
  LaunchPlan* found = nullptr;
  for (LaunchPlan& plan : std::span(plans).first(used)) {
    if (plan.device == rank.device() && plan.capture == capture) {
      found = &plan;
    } else if (std::ranges::count(plan.ranks, &rank) != 0) {
      fail(tuttiInvalidUsage,
           "rank {} passed streams that are not captured alike in one group. Capture all of them into one "
           "graph, or none.",
           rank.rank());
    }
  }
  if (!found) {
    const LaunchPlan fresh{.device = rank.device(), .context = rank.resources().context, .capture = capture};
    if (used == plans.size()) plans.emplace_back();
    found = &(plans[used++] = fresh);  // assigning a copy keeps the vectors' capacity
  }
  add_once(found->ranks, &rank);
  add_once(found->accounts, &rank.resources().blocks);
  add_once(found->streams, request.operation.stream);
  if (!found->table) found->table = rank.table();
  return *found;
}

std::span<LaunchPlan> sort_into_plans(std::span<const Request> requests, ContextScope& scope) {
  auto& plans = per_thread<std::vector<LaunchPlan>>();
  std::size_t used = 0;
  LaunchPlan* plan = nullptr;
  for (const Request& request : requests) {
    const Request* previous = plan ? plan->requests.back() : nullptr;
    if (!previous || previous->engine != request.engine ||
        previous->operation.stream != request.operation.stream) {
      scope.switch_to(engine_of(request).resources().context);
      plan = &plan_for(request, plans, used);
    }
    plan->requests.push_back(&request);
  }
  return std::span(plans).first(used);
}

// Changes the pointer to the GPU's address, which for pinned memory can differ from the host's. Call it with
// the rank's GPU current.
template <typename T>
void address_from_gpu(T*& pointer, const GpuEngine& rank, const Call& call, bool captured) {
  if (!pointer) return;
  unsigned int type = 0;
  int owner = 0;
  T* on_gpu = nullptr;
  const CUresult result =
      read_attributes(pointer,
                      {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                       CU_POINTER_ATTRIBUTE_DEVICE_POINTER},
                      type, owner, on_gpu);
  // The driver may give this code for memory that has no address on the current GPU.
  if (result != CUDA_ERROR_INVALID_VALUE) check(result, "find a buffer's address on the GPU");
  // What a graph allocates is unknown until the graph runs.
  if (type == 0 && !captured && !(reaches_pageable_memory(rank.device()) && cpu_can_read(pointer)))
    fail(tuttiInvalidArgument,
         "{}: rank {} passed a buffer that is neither host memory nor known to CUDA. Has it been freed?",
         name_of(call.kind), rank.rank());
  if (type == CU_MEMORYTYPE_HOST && on_gpu) pointer = on_gpu;
  if (type == CU_MEMORYTYPE_DEVICE && owner != rank.device() && !on_gpu)
    fail(tuttiInvalidArgument,
         "{}: rank {} uses GPU {}, which cannot reach a buffer that it passed on GPU {}. Allocate the buffer "
         "after cudaSetDevice({}).",
         name_of(call.kind), rank.rank(), rank.device(), owner, rank.device());
}

Operation as_seen_from_gpu(const Request& request, const LaunchPlan& plan) {
  Operation operation = request.operation;
  if (request.on_own_gpu) return operation;
  const auto translate = [&](auto*& pointer) {
    address_from_gpu(pointer, engine_of(request), operation.call, plan.capture.has_value());
  };
  translate(operation.input);
  translate(operation.output);
  translate(operation.premultiplier.resident);
  return operation;
}

// `reader` and `writer` are the same request, except in a copy within a rank: its send and its receive.
void add_task(LaunchPlan& plan, Task task, const Request& reader, const Request& writer) {
  task.barrier = writer.awaits_earlier ? 1 : 0;
  if (reader.copies_input) plan.copying_tasks.emplace_back(plan.tasks.size(), &engine_of(reader));
  plan.tasks.push_back(task);
}

// A rank's sends to itself lie just before its receives from itself, and each pair becomes one copy.
void add_own_transfers(LaunchPlan& plan, GpuEngine& rank, std::span<const Request* const> requests) {
  const std::size_t pairs = requests.size() / 2;
  for (std::size_t i = 0; i < (requests.size() + 1) / 2; ++i) {
    const Operation send = as_seen_from_gpu(*requests[i], plan);
    const Operation receive = as_seen_from_gpu(*requests[pairs + i], plan);
    if (receive.call.kind != Kind::receive || !matches(receive.call, send.call))
      fail(tuttiInvalidUsage,
           "the sends of rank {} to itself differ from its receives. Give each send a receive of the same "
           "count and type, in the same group.",
           rank.rank());
    add_task(plan, rank.task_for_copy(receive.output, send.input, send.input_bytes(1)), *requests[i],
             *requests[pairs + i]);
  }
}

void make_tasks(LaunchPlan& plan) {
  std::ranges::sort(plan.requests, {}, [](const Request* request) {
    return std::tuple(request->engine, engine_of(*request).queue_for(request->operation.call), request);
  });
  for (auto next = plan.requests.begin(); next != plan.requests.end();) {
    GpuEngine& rank = engine_of(**next);
    const auto past_own = std::find_if_not(next, plan.requests.end(), [&](const Request* request) {
      const Call& call = request->operation.call;
      return request->engine == &rank && is_self_transfer(call, rank.rank());
    });
    if (past_own == next) {
      const Request& request = **next++;
      add_task(plan, rank.task_for(as_seen_from_gpu(request, plan), plan.blocks), request, request);
    } else {
      add_own_transfers(plan, rank, {next, past_own});
      next = past_own;
    }
  }
  // Replays cannot be counted, so a proxy stays awake for as long as their graph exists.
  for (Task& task : plan.tasks) task.counted = task.counted && !plan.capture;
}

// Appends the uneven blocks to the tasks. They travel to the GPU as tasks do, so they count towards the
// limit.
void append_blocks(LaunchPlan& plan) {
  const std::size_t bytes = std::span(plan.blocks).size_bytes();
  const std::size_t records = div_up(bytes, sizeof(Task));
  if (plan.table && plan.requests.size() + records > kMaxGroupCalls)
    fail(tuttiInvalidUsage,
         "a group can hold {} calls for one GPU, and this one has {} for GPU {}{}. Split it.", kMaxGroupCalls,
         plan.requests.size(), plan.device,
         records == 0 ? "" : fmt::format(", whose uneven counts count as {} more", records));
  plan.task_count = plan.tasks.size();
  plan.tasks.resize(plan.task_count + records);
  if (bytes > 0) std::memcpy(static_cast<void*>(&plan.tasks[plan.task_count]), plan.blocks.data(), bytes);
}

// Points a send at a copy of its input. The copy is freed in stream order when the returned owner is
// destroyed.
std::shared_ptr<void> copy_input(Task& send, const GpuEngine& rank, int blocks, cudaStream_t stream) {
  void* copy = nullptr;
  check(cudaMallocAsync(&copy, send.tiling.total, stream),
        "copy a send's buffer, which its group overwrites");
  std::shared_ptr<void> owner(copy, [stream](void* memory) { cudaFreeAsync(memory, stream); });
  // Tutti's kernel makes the copy, since CUDA's own may read pageable memory before its turn in the stream.
  Task task = rank.task_for_copy(static_cast<std::byte*>(copy), send.input, send.tiling.total);
  launch({&task, 1}, 1, nullptr, blocks, rank.grid().threads, stream);
  send.input = static_cast<const std::byte*>(copy);
  return owner;
}

// The thread blocks to ask for: no more than the ranks' shares, nor than the tasks have work for.
int blocks_wanted(const LaunchPlan& plan) {
  int shares = 0;
  int jobs = 0;
  for (const GpuEngine* rank : plan.ranks) shares += rank->blocks();
  for (const Task& task : std::span(plan.tasks).first(plan.task_count)) jobs += task.jobs;
  return std::min(shares, jobs);
}

// Launches on the first stream. The launch follows the earlier work of all the streams, and precedes their
// later work.
void launch_plan(LaunchPlan& plan) {
  const GpuEngine& first = *plan.ranks.front();
  cudaStream_t stream = plan.streams.front();
  const auto others = std::span(plan.streams).subspan(1);
  const BlockGrant grant(plan.accounts, blocks_wanted(plan), first.grid().resident_blocks,
                         plan.capture.has_value());
  for (cudaStream_t other : others) first.order().join(other, stream);
  for (const GpuEngine* rank : plan.ranks) rank->order().before_launch(stream, plan.capture);
  std::vector<std::shared_ptr<void>> copies;
  copies.reserve(plan.copying_tasks.size());
  for (const auto& [send, rank] : plan.copying_tasks)
    copies.push_back(copy_input(plan.tasks[send], *rank, grant.blocks(), stream));
  launch(plan.tasks, plan.task_count, plan.table, grant.blocks(), first.grid().threads, stream);
  copies.clear();
  for (GpuEngine* rank : plan.ranks) {
    rank->order().after_launch(stream, plan.capture);
    rank->launched(std::span(plan.tasks).first(plan.task_count));
  }
  for (cudaStream_t other : others) first.order().join(stream, other);
}

}  // namespace

// From sm_90 on, the remote domain keeps this kernel's system fences from waiting for other kernels' writes,
// and theirs for its. Older GPUs have one domain, and accept the attribute.
void launch_kernel(Arguments& arguments, int blocks, int threads, cudaStream_t stream) {
  std::array<void*, 1> parameters = {&arguments};
  cudaLaunchAttribute domain{};
  domain.id = cudaLaunchAttributeMemSyncDomain;
  domain.val.memSyncDomain = cudaLaunchMemSyncDomainRemote;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), 0, stream, &domain, 1};
  const cudaError_t result = cudaLaunchKernelExC(&config, kernel(), parameters.data());
  check(result, result == cudaErrorInvalidResourceHandle
                    ? "launch the kernel (the stream must belong to the communicator's GPU)"
                    : "launch the kernel");
}

// All checks come before the first launch, so that a group that fails launches nothing.
bool enqueue(std::span<const Request> requests) {
  ContextScope scope;
  const std::span<LaunchPlan> plans = sort_into_plans(requests, scope);
  for (LaunchPlan& plan : plans) {
    scope.switch_to(plan.context);
    make_tasks(plan);
    append_blocks(plan);
  }
  const auto no_frees = hold_off_frees();
  for (LaunchPlan& plan : plans) {
    scope.switch_to(plan.context);
    launch_plan(plan);
  }
  return std::ranges::any_of(plans, [](const LaunchPlan& plan) { return plan.capture.has_value(); });
}

}  // namespace tutti::cuda
