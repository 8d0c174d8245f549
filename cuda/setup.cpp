// Makes a rank's engine: sizes its FIFOs, loads its programs and connects it to its peers.
#include <algorithm>
#include <bit>

#include "cuda/gpu_engine.hpp"

namespace tutti::cuda {
namespace {

static_assert(kMaxRanks <= RankSet().size());

constexpr int kDefaultBlocks = 24;
constexpr int kDefaultTeams = 2;  // for a collective, so that a block moves data while it waits for a fence
constexpr int kMostStripes = 64;

// Sizes the grid. This also loads the kernel, which a first launch would do by waiting for every running
// kernel.
Grid measure_grid(int device, const Tuning& tuning) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel()), fmt::format("load Tutti's kernel on GPU {}", device));
  const auto threads = static_cast<int>(std::bit_floor(
      std::min<unsigned>(attributes.maxThreadsPerBlock, tuning.threads != 0 ? tuning.threads : kMaxThreads)));
  int multiprocessors = 0;
  int blocks_each = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device), "size the grid");
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, kernel(), threads, 0), "size the grid");
  return {threads, multiprocessors * blocks_each};
}

int stripes_for(int blocks, int threads, const Tuning& tuning) {
  if (tuning.teams != 0) return blocks * static_cast<int>(tuning.teams);
  return std::min(blocks * std::min(kDefaultTeams, threads / kWarpThreads), kMostStripes);
}

// A message between hosts goes through a kernel at each end too, so it never costs less than one within a
// host.
LinkCost at_least(const LinkCost& link_cost, const LinkCost& least) {
  return {.hop_ns = std::max(link_cost.hop_ns, least.hop_ns),
          .message_ns = std::max(link_cost.message_ns, least.message_ns),
          .byte_ns = std::max(link_cost.byte_ns, least.byte_ns)};
}

template <typename T>
T* reserve(DeviceResources& resources, std::size_t count) {
  resources.memory_bytes += count * sizeof(T);
  return reinterpret_cast<T*>(resources.memory.emplace_back(device_memory(count * sizeof(T))).get());
}

template <typename T>
T* upload(DeviceResources& resources, const std::vector<T>& values) {
  T* to = reserve<T>(resources, values.size());
  cudaStream_t stream = resources.stream.get();
  check(cudaMemcpyAsync(to, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, stream),
        "set up the GPU");
  check(cudaStreamSynchronize(stream), "set up the GPU");
  return to;
}

std::vector<FifoEnd> fifo_ends_for(std::span<const PeerAreas> peers, const Geometry& geometry) {
  const int ranks = static_cast<int>(peers.size());
  std::vector<FifoEnd> ends(geometry.stripes * fifo_ends_per_stripe(ranks));
  for (int fifo = 0; fifo < geometry.fifos(); ++fifo) {
    const FifoShape shape = geometry.shape_of(fifo);
    const std::size_t offset = geometry.offset_of(fifo);
    for (int peer = 0; peer < ranks; ++peer) {
      const auto [inbox, outbox, proxied] = peers[peer];
      if (!inbox) continue;
      for (const bool receives : {false, true}) {
        ends[fifo % geometry.stripes * fifo_ends_per_stripe(ranks) +
             fifo_end_index(fifo / geometry.stripes, peer, receives, ranks)] = {
            .fifo = (receives ? inbox : outbox) + offset,
            .credit = reinterpret_cast<std::uint64_t*>((receives ? outbox : inbox) + offset),
            .ll_bytes = shape.ll_bytes,
            .slot_bytes = shape.slot_bytes,
            .depth = static_cast<std::uint8_t>(shape.depth),
            .free_slots = static_cast<std::uint8_t>(receives ? 0 : shape.depth),
            .proxied = proxied};
      }
    }
  }
  return ends;
}

}  // namespace

GpuEngine::GpuEngine(Oob& oob, const EngineOptions& options)
    : rank_(oob.rank()),
      ranks_(oob.ranks()),
      resources_(make_resources(options)),
      grid_(measure_grid(options.device, options.tuning)) {
  const Tuning& tuning = options.tuning;
  std::vector<GpuId> gpus = oob.all_gather(id_of(options.device));
  const auto sharers = static_cast<int>(std::ranges::count(gpus, gpus[rank_]));
  const int wanted = options.max_blocks.value_or(tuning.blocks != 0 ? tuning.blocks : kDefaultBlocks);
  blocks_ = std::clamp(wanted, 1, std::max(1, grid_.resident_blocks / sharers));
  const bool allows_links = options.allows_gpu_links || options.allows_pinned_links;
  RankSet near;
  for (int peer = 0; peer < ranks_; ++peer)
    near[peer] = peer != rank_ && allows_links && oob.shares_host(peer);
  const bool proxied = static_cast<int>(near.count()) < ranks_ - 1;  // if so, every rank has a proxied peer
  const int stripes = std::ranges::min(oob.all_gather(stripes_for(blocks_, grid_.threads, tuning)));
  geometry_ = geometry_for(ranks_, std::ranges::max(oob.all_gather(near.count())), stripes, tuning);

  const LinkCost between_gpus = options.between_gpus.value_or(kNvLink);
  const LinkCost between_hosts = at_least(options.between_hosts, between_gpus);
  LinkCost within_host = allows_links ? between_gpus : between_hosts;
  within_host.slot_bytes = std::uint64_t{geometry_.shapes[0].slot_bytes} * geometry_.stripes;
  planner_.emplace(options.layout, within_host, options.preferences, between_hosts);

  // The copies that prove the links are tasks too, so they come before the FIFOs' ends are known.
  TaskMaker::Addresses addresses = load(oob, options);
  tasks_->set_addresses(addresses);
  if (ranks_ > 1) {
    std::vector<PeerAreas> peers = connect(oob, std::move(gpus), near);
    if (proxied) start_proxy(oob, peers);
    addresses.fifo_ends = upload(*resources_, fifo_ends_for(peers, geometry_));
    tasks_->set_addresses(addresses);
  }
  // No rank may start a kernel that waits, while another on its GPU still allocates or frees.
  oob.barrier();
}

TaskMaker::Addresses GpuEngine::load(Oob& oob, const EngineOptions& options) {
  ProgramTable programs(ranks_);
  tasks_.emplace(oob, options.layout, geometry_, options.tuning, programs);

  const std::size_t slots = first_slot_of(queue_count(ranks_), geometry_);
  const PinnedMemory& pinned = resources_->pinned.emplace(kLineBytes + slots * sizeof(KernelStatus));
  stop_ = reinterpret_cast<std::uint32_t*>(pinned.get());
  statuses_ = {reinterpret_cast<KernelStatus*>(pinned.get() + kLineBytes), slots};
  DeviceComm comm{.stop = pinned.on_gpu(stop_),
                  .statuses = pinned.on_gpu(statuses_.data()),
                  .cursors = reserve<Cursor>(*resources_, slots),
                  .order = upload(*resources_, options.layout.order()),
                  .scratch_bytes = geometry_.scratch_bytes()};
  if (ranks_ > 1) {
    comm.scratch = reserve<std::byte>(*resources_, geometry_.stripes * geometry_.scratch_bytes());
    comm.blocks = reserve<UnevenBlock>(*resources_, geometry_.stripes * 2 * ranks_);
    table_ = reserve<Task>(*resources_, kMaxGroupCalls);
  }
  comm_ = upload(*resources_, std::vector{comm});
  return {.programs = upload(*resources_, programs.words()),
          .queues = upload(*resources_, std::vector<Queue>(queue_count(ranks_))),
          .comm = comm_};
}

std::vector<PeerAreas> GpuEngine::connect(Oob& oob, std::vector<GpuId> gpus, const RankSet& near) {
  cudaStream_t stream = resources_->stream.get();
  const auto copy = [&](std::byte* to, const std::byte* from, std::size_t bytes) {
    Task task = task_for_copy(to, from, bytes);
    launch({&task, 1}, 1, nullptr, 1, grid_.threads, stream);
    check(cudaStreamSynchronize(stream), "test a link between GPUs");
  };
  Links& links = resources_->links;
  links.connect(oob, {device(), geometry_.inbox_bytes(), std::move(gpus), near, stream, copy});
  std::vector<PeerAreas> peers(ranks_);
  for (int peer = 0; peer < ranks_; ++peer) {
    const Links::Link& link = links.to(peer);
    peers[peer] = {link.inbox, link.outbox.get(), peer != rank_ && !near[peer]};
  }
  return peers;
}

// Gives the proxied peers their areas.
void GpuEngine::start_proxy(Oob& oob, std::span<PeerAreas> peers) {
  const std::size_t area = geometry_.inbox_bytes();
  const PinnedMemory& staging =
      resources_->staging.emplace(std::ranges::count_if(peers, &PeerAreas::proxied) * 2 * area);
  std::vector<PeerAreas> on_host(peers.size());
  std::byte* next = staging.get();
  for (int peer = 0; peer < ranks_; ++peer) {
    if (!peers[peer].proxied) continue;
    on_host[peer] = {next, next + area, true};
    peers[peer] = {staging.on_gpu(next), staging.on_gpu(next + area), true};
    next += 2 * area;
  }
  proxy_.emplace(oob.proxy_links(), on_host, geometry_,
                 Proxy::Kernels{[this] { return kernels_may_run(); }, [this] { return kernels_status(); }});
}

std::unique_ptr<Engine> make_engine(Oob& oob, const EngineOptions& options) {
  if (oob.ranks() > kMaxRanks)
    fail(tuttiInvalidUsage,
         "a communicator with GPUs can have {} ranks at most, and this one has {}. Use fewer ranks, or "
         "TUTTI_NO_DEVICE for host memory alone.",
         kMaxRanks, oob.ranks());
  const OnDevice scope(options.device);
  return std::make_unique<GpuEngine>(oob, options);
}

}  // namespace tutti::cuda
