#include "group.hpp"

#include <c10/util/ScopeExit.h>
#include <pthread.h>

#include <iostream>
#include <ranges>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace tutti::pytorch {
namespace {

constexpr Milliseconds kSubgroupShutdown{1000};

// The groups that have not ended, oldest first. A forked child has none, and must not destroy its parent's.
struct OpenGroups {
  std::mutex mutex;
  std::vector<std::shared_ptr<Group>> groups;

  static OpenGroups& get() {
    static OpenGroups* open = [] {
      pthread_atfork(nullptr, nullptr, [] {
        open = new OpenGroups;
        HostQueue::threads = 0;
      });
      return new OpenGroups;
    }();
    return *open;
  }
  static std::vector<std::shared_ptr<Group>> newest_first() {
    const std::lock_guard lock(get().mutex);
    return {get().groups.rbegin(), get().groups.rend()};
  }
};

void print_error_of(const std::function<void()>& step) try { step(); } catch (const c10::Error& error) {
  std::cerr << error.what_without_backtrace() << '\n';
}

}  // namespace

// The host's communicator has no GPU, so it takes pinned tensors as host memory. It has no timeout, since a
// call counts as late only while somebody waits for it.
Group::Group(c10::intrusive_ptr<c10d::Store> its_store, std::shared_ptr<GroupLabel> its_label, int its_rank,
             std::unique_ptr<Communicator> communicator, Milliseconds timeout)
    : store(std::move(its_store)),
      label(std::move(its_label)),
      rank(its_rank),
      host(std::make_shared<HostQueue>(std::move(communicator))),
      timeout_(timeout) {
  host->communicator().set_timeout(kNoTimeout);
}

std::shared_ptr<Group> Group::enlist() {
  const std::lock_guard lock(OpenGroups::get().mutex);
  return OpenGroups::get().groups.emplace_back(shared_from_this());
}

bool Group::is_open() const {
  const std::lock_guard lock(OpenGroups::get().mutex);
  return std::ranges::count(OpenGroups::get().groups, this, &std::shared_ptr<Group>::get) > 0;
}

std::shared_ptr<Group> Group::join(c10::intrusive_ptr<c10d::Store> store, std::shared_ptr<GroupLabel> label,
                                   int rank, Milliseconds timeout) {
  auto communicator = std::make_unique<Communicator>(label, *store, rank, TUTTI_NO_DEVICE, timeout);
  return std::make_shared<Group>(std::move(store), std::move(label), rank, std::move(communicator), timeout)
      ->enlist();
}

std::shared_ptr<Group> Group::shrink(const std::vector<int>& excluded, int flags, Milliseconds timeout) {
  std::vector<std::int64_t> global_ranks;
  for (int each = 0; each < std::ssize(label->global_ranks()); ++each) {
    if (std::ranges::count(excluded, each) == 0) global_ranks.push_back(label->global_ranks()[each]);
  }
  const auto new_rank = std::ranges::find(global_ranks, label->global_ranks()[rank]) - global_ranks.begin();
  const auto new_label = std::make_shared<GroupLabel>("", std::move(global_ranks));
  const std::shared_ptr<Gpu> old_gpu = gpu();
  if (old_gpu && flags == TUTTI_SHRINK_ABORT) old_gpu->stop_watchdog();
  if (flags != TUTTI_SHRINK_ABORT) host->deliver();
  const auto shrunk = [&](Communicator& parent) {
    return std::make_unique<Communicator>(new_label, parent, excluded, flags, timeout);
  };
  std::unique_ptr<Communicator> on_host = shrunk(host->communicator());
  const auto group =
      std::make_shared<Group>(c10::make_intrusive<c10d::PrefixStore>(c10::str("shrink ", ++shrinks_), store),
                              new_label, new_rank, std::move(on_host), timeout);
  if (old_gpu) group->gpu_ = std::make_shared<Gpu>(old_gpu->device, shrunk(*old_gpu->communicator));
  return group->enlist();
}

std::shared_ptr<Gpu> Group::gpu() const {
  const std::lock_guard lock(mutex_);
  return gpu_;
}

std::shared_ptr<Gpu> Group::connect(at::Device device) {
  const std::lock_guard connecting(connecting_);
  std::shared_ptr<Gpu> connected = gpu();
  if (!connected) {
    connected = std::make_shared<Gpu>(
        device, std::make_unique<Communicator>(label, *store, rank, device.index(), timeout()));
    const std::lock_guard lock(mutex_);
    gpu_ = connected;
  }
  TORCH_CHECK_VALUE(device == connected->device, "tutti: a tensor is on ", device,
                    ", but this rank has used ", connected->device,
                    " in this group. Make a group for each GPU.");
  return connected;
}

void Group::set_timeout(Milliseconds timeout) {
  timeout_ = timeout;
  if (const std::shared_ptr<Gpu> connected = gpu()) connected->communicator->set_timeout(timeout);
}

void Group::shutdown() {
  if (!is_open() || is_shutting_down_.exchange(true)) return;
  const std::vector<std::shared_ptr<Group>> groups = OpenGroups::newest_first();
  const bool is_last =
      std::ranges::all_of(groups, [](const auto& each) { return each->is_shutting_down_.load(); });
  if (!is_last && !host->deliver(kSubgroupShutdown)) return;
  finish();
  if (!is_last) return;
  for (const std::shared_ptr<Group>& group : groups) {
    if (group->is_open()) group->finish();
  }
}

void Group::finish() {
  const auto end = c10::make_scope_exit([this] { abort(); });
  if (const std::shared_ptr<Gpu> connected = gpu()) connected->drain();
  host->deliver();
  host->report_failure();
  close_gpu();
  close_host();
}

// An abort would drop what finished kernels have sent, if that has not left this host yet.
void Group::close_gpu() const {
  const std::shared_ptr<Gpu> connected = gpu();
  if (!connected) return;
  connected->stop_watchdog();
  const Communicator& communicator = *connected->communicator;
  const bool is_idle = tuttiCommFinalize(communicator.handle()) != tuttiInProgress;
  if (const std::exception_ptr failure = communicator.close(is_idle).failure) std::rethrow_exception(failure);
}

// The calls in progress may time out once this rank has left, which fails no peer.
void Group::close_host() const {
  const Communicator& communicator = host->communicator();
  const bool is_idle = host->has_ended();
  if (!is_idle) communicator.check(tuttiCommLeave(communicator.handle(), 0));
  communicator.set_timeout(timeout());
  const Communicator::Closed closed = communicator.close(is_idle);
  if (!closed.failure) return;
  // All this rank's own calls have gone well. A peer that lacks something has an error of its own.
  if (closed.result != tuttiRemoteError) std::rethrow_exception(closed.failure);
  print_error_of([&] { std::rethrow_exception(closed.failure); });
}

void Group::abort() {
  if (!is_open()) return;
  if (const std::shared_ptr<Gpu> connected = gpu()) {
    connected->stop_watchdog();
    connected->communicator->abort();
  }
  host->abort();
  const std::shared_ptr<Group> self = shared_from_this();
  const std::lock_guard lock(OpenGroups::get().mutex);
  std::erase(OpenGroups::get().groups, self);
}

void Group::leave_all() {
  const std::vector<std::shared_ptr<Group>> groups = OpenGroups::newest_first();
  const auto abort_all = c10::make_scope_exit([&] { std::ranges::for_each(groups, &Group::abort); });
  // A peer may be waiting for this process in another group, so all are left before any is waited for.
  for (const auto& group : groups) {
    if (!group->is_shutting_down_) tuttiCommLeave(group->host->communicator().handle(), 0);
  }
  for (const auto& group : groups) {
    if (group->is_shutting_down_) print_error_of([&] { group->host->deliver(); });
  }
  for (const auto& group : groups) print_error_of([&] { group->close_gpu(); });
  for (const auto& group : groups) {
    print_error_of([&] { group->close_host(); });
    group->abort();
  }
  poll([] { return HostQueue::threads == 0; });
}

}  // namespace tutti::pytorch
