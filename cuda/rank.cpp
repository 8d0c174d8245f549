#include "cuda/rank.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>
#include <tuple>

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

// Gives each lane room for the ends of its widest step.
void share_out_ends(Program& program, const Schedule& schedule) {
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
}

Schedule copy_schedule() {
  Step step;
  step.destinations[0].where = Where::output;
  step.source_count = 1;
  step.destination_count = 1;
  return {.steps = {step}, .lanes = {Lane{.step_count = 1}}};
}

// Every rank's input, in rank order, into every rank's output.
Schedule loan_schedule(int ranks) {
  Schedule schedule = copy_schedule();
  Step& step = schedule.steps.front();
  step.sources[0].count = ranks;
  step.destinations[0].count = ranks;
  step.finishes = true;
  return schedule;
}

template <typename T>
void copy_to_gpu(T* to, const std::vector<T>& values, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, stream),
        "set up the GPU");
  check(cudaStreamSynchronize(stream), "set up the GPU");
}

std::uint64_t acquire(std::uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }
Call read_call(Header& header) { return call_in({acquire(header.first), acquire(header.second)}); }

}  // namespace

Rank::Rank(Colleagues& colleagues, const EngineOptions& options)
    : rank_(colleagues.rank()),
      ranks_(colleagues.ranks()),
      held_(make_holdings(options.device)),
      grid_(measure_grid(options.device)) {
  std::vector<GpuId> gpus = colleagues.all_gather(id_of(options.device));
  const auto sharers = static_cast<int>(std::ranges::count(gpus, gpus[rank_]));
  const int share = std::max(1, grid_.resident_blocks / sharers);
  blocks_ = std::clamp(options.max_blocks.value_or(kDefaultBlocks), 1, share);
  on_one_gpu_ = sharers == ranks_;
  // Within one GPU a loan is limited by memory alone, and that takes most of the GPU's blocks to reach.
  const int loan_jobs = on_one_gpu_ && !options.max_blocks && share >= kMaxLoanJobs
                            ? kMaxLoanJobs
                            : std::min(blocks_, kMaxLoanJobs);
  RankSet near;
  for (int peer = 0; peer < ranks_; ++peer)
    near[peer] = peer != rank_ && options.allows_ipc && colleagues.shares_host(peer);
  const bool proxied = static_cast<int>(near.count()) < ranks_ - 1;  // then so is a peer of every rank
  const int stripes = std::min(kMaxStripes, std::ranges::min(colleagues.all_gather(blocks_)));
  geometry_ = geometry_for(ranks_, std::ranges::max(colleagues.all_gather(near.count())), stripes);
  planner_.emplace(options.layout, fabric_for(geometry_, proxied), options.preferences);
  load_schedules(options.layout);
  build_station(std::ranges::min(colleagues.all_gather(loan_jobs)));
  if (ranks_ > 1) {
    std::vector<Peer> peers = connect(colleagues, std::move(gpus), near);
    if (proxied) start_proxy(colleagues, peers);
    agree_on_loans(colleagues, options, peers);
    layout_.peers = upload(peers);
    copy_to_gpu(station_, {layout_}, held_->stream.get());
  }
  // No rank may start a kernel that waits, while another on its GPU still allocates or frees.
  colleagues.barrier();
}

// A graph that outlives the communicator then ends at its first wait.
Rank::~Rank() { Rank::stop(); }

template <typename T>
T* Rank::allocate(std::size_t count) {
  return reinterpret_cast<T*>(held_->memory.emplace_back(device_memory(count * sizeof(T))).get());
}

template <typename T>
T* Rank::upload(const std::vector<T>& values) {
  T* memory = allocate<T>(values.size());
  copy_to_gpu(memory, values, held_->stream.get());
  return memory;
}

void Rank::load_schedules(const Layout& layout) {
  std::vector<std::pair<Loaded*, Schedule>> schedules;
  collectives_.reserve(all_algorithms().size());
  for (const Algorithm& algorithm : all_algorithms()) {
    std::vector<Loaded>& roots = collectives_.emplace_back(has_root(algorithm.collective) ? ranks_ : 1);
    for (int root = 0; root < std::ssize(roots); ++root)
      schedules.emplace_back(&roots[root], schedule_for(algorithm, layout, rank_, root));
  }
  transfers_.resize(queue_count(ranks_));
  for (int peer = 0; peer < ranks_; ++peer) {
    for (const Kind kind : {Kind::send, Kind::receive})
      schedules.emplace_back(&transfers_[queue_of({.root = peer, .kind = kind})],
                             peer == rank_ ? copy_schedule() : pair_schedule(kind, peer));
  }
  schedules.emplace_back(&loan_, loan_schedule(ranks_));

  std::vector<Step> steps;
  for (const auto& [loaded, schedule] : schedules)
    steps.insert(steps.end(), schedule.steps.begin(), schedule.steps.end());
  const Step* next_step = upload(steps);
  const int* order = upload(layout.order());
  std::vector<Program> programs;
  for (const auto& [loaded, schedule] : schedules) {
    Program& program = programs.emplace_back();
    program.steps = next_step;
    program.order = schedule.order.empty() ? nullptr : order;
    program.lane_count = static_cast<int>(schedule.lanes.size());
    std::ranges::copy(schedule.lanes, program.lanes);
    share_out_ends(program, schedule);
    next_step += schedule.steps.size();
  }
  const Program* next_program = upload(programs);
  for (const auto& [loaded, schedule] : schedules)
    *loaded = {next_program++, schedule.blocks, schedule.widest};
}

// With no peers yet, which is enough for the copies that prove the links.
void Rank::build_station(int collective_stripes) {
  Station& station = layout_;
  station = {.rank = rank_,
             .ranks = ranks_,
             .collective_stripes = ranks_ > 1 ? collective_stripes : geometry_.stripes,
             .geometry = geometry_,
             .loan_program = loan_.program};
  const std::size_t jobs = station.first_slot(queue_count(ranks_));
  const PinnedMemory& pinned = held_->pinned.emplace(kLineBytes + jobs * sizeof(Note));
  stop_ = reinterpret_cast<std::uint32_t*>(pinned.get());
  notes_ = {reinterpret_cast<Note*>(pinned.get() + kLineBytes), jobs};

  station.notes = pinned.on_gpu(notes_.data());
  station.stop = pinned.on_gpu(stop_);
  cursors_ = upload(std::vector<Cursor>(jobs));
  halted_ = upload(std::vector<std::uint32_t>(1));
  if (ranks_ > 1) {
    station.traffic = upload(std::vector<Traffic>(ranks_ * geometry_.fifos()));
    station.scratch = allocate<std::byte>(geometry_.stripes * geometry_.scratch_bytes());
    table_ = allocate<Task>(kMaxGroupCalls);
  }
  station_ = upload(std::vector{station});
}

std::vector<Peer> Rank::connect(Colleagues& colleagues, std::vector<GpuId> gpus, const RankSet& near) {
  cudaStream_t stream = held_->stream.get();
  const auto copy = [&](std::byte* to, const std::byte* from, std::size_t bytes) {
    Task task = task_for_copy(to, from, bytes);
    launch({&task, 1}, nullptr, 1, grid_.threads, stream);
    check(cudaStreamSynchronize(stream), "test a link between GPUs");
  };
  Links& links = held_->links;
  const std::size_t bytes = geometry_.inbox_bytes() + layout_.collective_stripes * sizeof(Mailbox);
  links.connect(colleagues, {device(), bytes, std::move(gpus), near, stream, copy});
  link_names_ = links.name();
  std::vector<Peer> peers(ranks_);
  for (int peer = 0; peer < ranks_; ++peer) {
    const Links::Link& link = links.to(peer);
    const bool proxied = peer != rank_ && !near[peer];
    peers[peer] = {link.inbox, link.outbox.get(), proxied, !proxied && link.sharing == Sharing::pointer};
  }
  return peers;
}

// Gives the proxied peers their areas.
void Rank::start_proxy(Colleagues& colleagues, std::span<Peer> peers) {
  const std::size_t area = geometry_.inbox_bytes();
  const PinnedMemory& staging =
      held_->staging.emplace(std::ranges::count_if(peers, &Peer::proxied) * 2 * area);
  std::vector<Peer> on_host(peers.size());
  std::byte* next = staging.get();
  for (int peer = 0; peer < ranks_; ++peer) {
    if (!peers[peer].proxied) continue;
    on_host[peer] = {next, next + area, true};
    peers[peer] = {staging.on_gpu(next), staging.on_gpu(next + area), true};
    next += 2 * area;
  }
  proxy_.emplace(colleagues.trunks(), on_host, geometry_,
                 Proxy::Kernels{[this] { return kernels_may_run(); }, [this] { return kernels_report(); }});
}

void Rank::launched(std::span<const Task> tasks) {
  if (!proxy_) return;
  for (const Task& task : tasks) {
    if (task.station == station_ && task.counted && task.last) counted_jobs_ += task.jobs;
  }
  proxy_->wake();
}

bool Rank::kernels_may_run() const {
  if (std::atomic_ref(*stop_).load(std::memory_order_relaxed) != 0) return false;
  std::uint64_t ended = 0;
  for (Note& note : notes_) ended += acquire(note.ended);
  return ended < counted_jobs_ || order().in_graphs();
}

// The text is never freed, and there are only so many mixtures.
const char* Rank::transport() const {
  std::string names = link_names_;
  if (proxy_) names += (names.empty() ? "" : "+") + proxy_->transports();
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names.empty() ? "none" : texts->insert(names).first->c_str();
}

// Tiling and protocol follow from the call alone, so ranks that agree on it agree on them.
Task Rank::task_of(const Loaded& loaded, const Call& call) const {
  // Tiles shrink until every stripe has one, but not below what can go flagged.
  const std::uint64_t block = tiling_for(call, loaded.blocks, loaded.widest, geometry_.slot_bytes).block;
  const std::uint64_t even =
      round_up(block == 0 ? 1 : block, kCacheLine * geometry_.stripes) / geometry_.stripes;
  const std::uint64_t message = std::min<std::uint64_t>(even, geometry_.slot_bytes) * loaded.widest;
  const std::uint64_t room =
      std::clamp<std::uint64_t>(message, geometry_.flagged_bytes(), geometry_.slot_bytes);

  Task task;
  task.station = station_;
  task.program = loaded.program;
  task.call = call;
  task.tiling = tiling_for(call, loaded.blocks, loaded.widest, room);
  if (call.count == 0 && is_collective(call.kind)) task.tiling.tiles = 0;
  task.flagged = task.tiling.pitch(0) * loaded.widest <= geometry_.flagged_bytes();
  task.jobs = std::clamp<std::uint64_t>(task.tiling.tiles, 1, geometry_.stripes);
  task.queue = queue_of(call);
  task.cursors = cursors_ + layout_.first_slot(task.queue);
  task.halted = halted_;
  task.counted = proxy_.has_value();
  return task;
}

Task Rank::task_for(const Operation& operation) {
  const Call& call = operation.call;
  Task task;
  const bool tries_loan = may_lend(call);
  if (is_collective(call.kind)) {
    const Algorithm& algorithm = (tries_loan ? loan_planner_ : planner_)->choose(call);
    last_algorithm_ = algorithm.name;
    task = task_of(collectives_[&algorithm - all_algorithms().data()][has_root(call.kind) ? call.root : 0],
                   call);
    if (reduces(call.kind))
      task.reduction =
          reduction_for(call, operation.premultiplier, ranks_, algorithm.folds_once || ranks_ == 1);
  } else {
    task = task_of(transfers_[queue_of(call)], call);
  }
  task.input = operation.input;
  task.output = operation.output;
  if (tries_loan) {
    plan_loan(task);
    offer_buffers(task);
  }
  return task;
}

Task Rank::task_for_copy(std::byte* to, const std::byte* from, std::size_t bytes) const {
  const Call call{.count = bytes, .root = rank_, .kind = Kind::send};
  Task task = task_of(transfers_[queue_of(call)], call);
  task.input = from;
  task.output = to;
  task.flagged = false;
  return task;
}

// A disagreement comes first; then a collective's wait, which the ranks can compare; then the oldest wait.
Report Rank::kernels_report() const {
  Report chosen;
  const auto precedence = [](const Report& report) {
    return std::tuple(report.state == Report::State::fine, !is_collective(report.call.kind), report.wait);
  };
  for (Note& note : notes_) {
    const std::uint64_t state = acquire(note.state);
    if (state == Note::kFine) continue;
    Report seen{state == Note::kDisagreed ? Report::State::disagreed : Report::State::waiting,
                static_cast<int>(acquire(note.peer)),
                read_call(note.call),
                read_call(note.theirs),
                state,
                acquire(note.beats)};
    if (state == Note::kDisagreed) return seen;
    if (acquire(note.state) == state && precedence(seen) < precedence(chosen)) chosen = seen;
  }
  return chosen;
}

Report Rank::report() const { return proxy_ ? proxy_->amend(kernels_report()) : kernels_report(); }

std::optional<Call> Rank::latest() const {
  const Header header{acquire(notes_[0].latest.first), acquire(notes_[0].latest.second)};
  const Call call = call_in(header);
  return stamps(header, call.number) ? std::optional(call) : std::nullopt;
}

Fabric Rank::fabric() const { return fabric_for(geometry_, proxy_.has_value()); }

void Rank::stop() { std::atomic_ref(*stop_).store(1, std::memory_order_relaxed); }

bool Rank::idle() {
  const OnDevice scope(device());
  return order().idle() && deliver(std::chrono::milliseconds(50));
}

bool Rank::deliver(std::chrono::milliseconds limit) { return !proxy_ || proxy_->flush(limit); }

std::unique_ptr<Engine> make_engine(Colleagues& colleagues, const EngineOptions& options) {
  if (colleagues.ranks() > kMaxRanks)
    fail(tuttiInvalidUsage,
         "a communicator with GPUs can have {} ranks at most, and this one has {}. Use fewer ranks, or "
         "TUTTI_NO_DEVICE for host memory alone.",
         kMaxRanks, colleagues.ranks());
  const OnDevice scope(options.device);
  return std::make_unique<Rank>(colleagues, options);
}

}  // namespace tutti::cuda
