// Makes a rank: sizes its FIFOs, loads its schedules and connects it to its peers.
#include <algorithm>

#include "cuda/gpu_engine.hpp"

namespace tutti::cuda {
namespace {

static_assert(kMaxRanks <= RankSet().size());

constexpr int kMaxStripes = 16;
constexpr int kDefaultBlocks = 32;  // sends and receives have stripes of their own
constexpr std::size_t kMiB = std::size_t{1} << 20;

// Also loads the kernel, which a first launch would do by waiting for every running kernel.
Grid measure_grid(int device) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel()), fmt::format("load Tutti's kernel on GPU {}", device));
  const int threads = std::min(attributes.maxThreadsPerBlock, kMaxThreads) / kWarpThreads * kWarpThreads;
  int multiprocessors = 0;
  int blocks_each = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device), "size the grid");
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, kernel(), threads, 0), "size the grid");
  return {threads, multiprocessors * blocks_each};
}

// The largest slots that keep the FIFOs and scratch within budgets that leave room for rounding, and for a
// network's own buffers. No rank has more than `near` peers without a proxy.
Geometry geometry_for(std::size_t ranks, std::size_t near, int stripes) {
  constexpr std::uint32_t kUnit = 4 << 10;
  const std::size_t peers = ranks - 1;
  const bool proxied = near < peers;
  const auto fits = [&](const Geometry& geometry) {
    const std::size_t on_gpu = near * geometry.inbox_bytes() + geometry.stripes * geometry.scratch_bytes();
    const std::size_t pinned = proxied ? 2 * geometry.inbox_bytes() * peers : 0;
    return on_gpu <= std::min(peers * 6 * kMiB, 48 * kMiB) &&
           pinned <= std::min(peers * 6 * kMiB, 256 * kMiB);
  };
  // A slot holds a member for every rank, and a network wants fewer and larger messages.
  const std::size_t least_slot =
      round_up(std::max<std::size_t>(ranks * kMemberAlignment, proxied ? 4 * kUnit : 0), kUnit);
  Geometry geometry{proxied ? std::min(stripes, kMaxStripes / 2) : stripes, 16 * kUnit};
  while (peers > 0 && geometry.slot_bytes > least_slot && !fits(geometry)) geometry.slot_bytes -= kUnit;
  while (peers > 0 && geometry.stripes > 1 && !fits(geometry)) --geometry.stripes;
  return geometry;
}

// Estimates for NVLink and for a fast network, not measurements.
Fabric fabric_for(const Geometry& geometry, bool proxied) {
  return {.hop_ns = proxied ? 20'000.0 : 2000.0,
          .message_ns = proxied ? 3000.0 : 500.0,
          .byte_ns = proxied ? 0.2 : 0.1 / geometry.stripes,
          .slot_bytes = std::uint64_t{geometry.slot_bytes} * geometry.stripes};
}

// `steps` and `order` are the copies on the GPU. Each lane gets room for the ends of its widest step.
Program program_for(const Schedule& schedule, const Step* steps, const int* order) {
  Program program{
      steps, schedule.order.empty() ? nullptr : order, static_cast<int>(schedule.lanes.size()), {}};
  std::ranges::copy(schedule.lanes, program.lanes);
  int ends = 0;
  for (int lane = 0; lane < program.lane_count; ++lane) {
    int most = 0;
    for (const Step& step :
         std::span(schedule.steps).subspan(program.lanes[lane].first_step, program.lanes[lane].step_count)) {
      int count = 0;
      for (const Place& place : std::span(step.sources, step.source_count)) count += place.count;
      for (const Place& place : std::span(step.destinations, step.destination_count)) count += place.count;
      most = std::max(most, count);
    }
    program.first_end[lane] = std::exchange(ends, ends + most);
  }
  if (ends > kMaxEnds)
    fail(tuttiInvalidUsage,
         "a schedule has {} sources and destinations at once, and a GPU holds {}. Use fewer ranks.", ends,
         kMaxEnds);
  return program;
}

Schedule copy_schedule() {
  Step step;
  step.destinations[0].where = Where::output;
  step.source_count = 1;
  step.destination_count = 1;
  return {.steps = {step}, .lanes = {Lane{.step_count = 1}}};
}

template <typename T>
T* reserve(DeviceResources& resources, std::size_t count) {
  resources.memory_bytes += count * sizeof(T);
  return reinterpret_cast<T*>(resources.memory.emplace_back(device_memory(count * sizeof(T))).get());
}

// To new memory, unless a place is given.
template <typename T>
T* upload(DeviceResources& resources, const std::vector<T>& values, T* to = nullptr) {
  if (!to) to = reserve<T>(resources, values.size());
  cudaStream_t stream = resources.stream.get();
  check(cudaMemcpyAsync(to, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, stream),
        "set up the GPU");
  check(cudaStreamSynchronize(stream), "set up the GPU");
  return to;
}

}  // namespace

GpuEngine::GpuEngine(Colleagues& colleagues, const EngineOptions& options)
    : rank_(colleagues.rank()),
      ranks_(colleagues.ranks()),
      resources_(make_resources(options)),
      grid_(measure_grid(options.device)) {
  std::vector<GpuId> gpus = colleagues.all_gather(id_of(options.device));
  const auto sharers = static_cast<int>(std::ranges::count(gpus, gpus[rank_]));
  const int share = std::max(1, grid_.resident_blocks / sharers);
  blocks_ = std::clamp(options.max_blocks.value_or(kDefaultBlocks), 1, share);
  RankSet near;
  for (int peer = 0; peer < ranks_; ++peer)
    near[peer] = peer != rank_ && options.allows_ipc && colleagues.shares_host(peer);
  const bool proxied = static_cast<int>(near.count()) < ranks_ - 1;  // then so is a peer of every rank
  const int stripes = std::min(kMaxStripes, std::ranges::min(colleagues.all_gather(blocks_)));
  geometry_ = geometry_for(ranks_, std::ranges::max(colleagues.all_gather(near.count())), stripes);
  fabric_ = fabric_for(geometry_, proxied);
  planner_.emplace(options.layout, fabric_, options.preferences);
  load_schedules(options.layout);
  build_station(stripes);
  if (ranks_ > 1) {
    std::vector<Peer> peers = connect(colleagues, std::move(gpus), near);
    if (proxied) start_proxy(colleagues, peers);
    layout_.peers = upload(*resources_, peers);
    upload(*resources_, {layout_}, station_);
  }
  // No rank may start a kernel that waits, while another on its GPU still allocates or frees.
  colleagues.barrier();
}

void GpuEngine::load_schedules(const Layout& layout) {
  std::vector<Schedule> schedules(queue_count(ranks_));
  for (int peer = 0; peer < ranks_; ++peer) {
    for (const Kind kind : {Kind::send, Kind::receive})
      schedules[queue_of({.root = peer, .kind = kind})] =
          peer == rank_ ? copy_schedule() : pair_schedule(kind, peer);
  }
  for (const Algorithm& algorithm : all_algorithms()) {
    first_program_.push_back(schedules.size());
    for (int root = 0; root < (has_root(algorithm.collective) ? ranks_ : 1); ++root)
      schedules.push_back(schedule_for(algorithm, layout, rank_, root));
  }

  std::vector<Step> steps;
  for (const Schedule& schedule : schedules)
    steps.insert(steps.end(), schedule.steps.begin(), schedule.steps.end());
  const Step* next_step = upload(*resources_, steps);
  const int* order = upload(*resources_, layout.order());
  std::vector<Program> programs;
  for (const Schedule& schedule : schedules) {
    programs.push_back(program_for(schedule, next_step, order));
    shapes_.push_back({schedule.blocks, schedule.widest});
    next_step += schedule.steps.size();
  }
  programs_ = upload(*resources_, programs);
}

// With no peers yet, which is enough for the copies that prove the links.
void GpuEngine::build_station(int collective_stripes) {
  DeviceComm& station = layout_;
  station = {.rank = rank_,
             .ranks = ranks_,
             .collective_stripes = ranks_ > 1 ? collective_stripes : geometry_.stripes,
             .geometry = geometry_};
  const std::size_t jobs = station.first_slot(queue_count(ranks_));
  const PinnedMemory& pinned = resources_->pinned.emplace(kLineBytes + jobs * sizeof(KernelStatus));
  stop_ = reinterpret_cast<std::uint32_t*>(pinned.get());
  notes_ = {reinterpret_cast<KernelStatus*>(pinned.get() + kLineBytes), jobs};

  station.notes = pinned.on_gpu(notes_.data());
  station.stop = pinned.on_gpu(stop_);
  cursors_ = upload(*resources_, std::vector<Cursor>(jobs));
  halted_ = upload(*resources_, std::vector<std::uint32_t>(1));
  if (ranks_ > 1) {
    station.traffic = upload(*resources_, std::vector<Traffic>(ranks_ * geometry_.fifos()));
    station.scratch = reserve<std::byte>(*resources_, geometry_.stripes * geometry_.scratch_bytes());
    table_ = reserve<Task>(*resources_, kMaxGroupCalls);
  }
  station_ = upload(*resources_, std::vector{station});
}

std::vector<Peer> GpuEngine::connect(Colleagues& colleagues, std::vector<GpuId> gpus, const RankSet& near) {
  cudaStream_t stream = resources_->stream.get();
  const auto copy = [&](std::byte* to, const std::byte* from, std::size_t bytes) {
    Task task = task_for_copy(to, from, bytes);
    launch({&task, 1}, nullptr, 1, grid_.threads, stream);
    check(cudaStreamSynchronize(stream), "test a link between GPUs");
  };
  Links& links = resources_->links;
  const std::size_t bytes = geometry_.inbox_bytes();
  links.connect(colleagues, {device(), bytes, std::move(gpus), near, stream, copy});
  std::vector<Peer> peers(ranks_);
  for (int peer = 0; peer < ranks_; ++peer) {
    const Links::Link& link = links.to(peer);
    const bool proxied = peer != rank_ && !near[peer];
    peers[peer] = {link.inbox, link.outbox.get(), proxied};
  }
  return peers;
}

// Gives the proxied peers their areas.
void GpuEngine::start_proxy(Colleagues& colleagues, std::span<Peer> peers) {
  const std::size_t area = geometry_.inbox_bytes();
  const PinnedMemory& staging =
      resources_->staging.emplace(std::ranges::count_if(peers, &Peer::proxied) * 2 * area);
  std::vector<Peer> on_host(peers.size());
  std::byte* next = staging.get();
  for (int peer = 0; peer < ranks_; ++peer) {
    if (!peers[peer].proxied) continue;
    on_host[peer] = {next, next + area, true};
    peers[peer] = {staging.on_gpu(next), staging.on_gpu(next + area), true};
    next += 2 * area;
  }
  proxy_.emplace(colleagues.trunks(), on_host, geometry_,
                 Proxy::Kernels{[this] { return kernels_may_run(); }, [this] { return kernels_status(); }});
}

std::unique_ptr<Engine> make_engine(Colleagues& colleagues, const EngineOptions& options) {
  if (colleagues.ranks() > kMaxRanks)
    fail(tuttiInvalidUsage,
         "a communicator with GPUs can have {} ranks at most, and this one has {}. Use fewer ranks, or "
         "TUTTI_NO_DEVICE for host memory alone.",
         kMaxRanks, colleagues.ranks());
  const OnDevice scope(options.device);
  return std::make_unique<GpuEngine>(colleagues, options);
}

}  // namespace tutti::cuda
