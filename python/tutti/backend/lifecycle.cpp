// How a backend starts, changes its members and ends, and how it makes a work.
#include <c10/util/ScopeExit.h>
#include <pybind11/pybind11.h>

#include <numeric>
#include <random>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "backend.hpp"

namespace tutti::pytorch {
namespace {

std::vector<std::int64_t> global_ranks_of(const Backend::Identity& identity, int size) {
  if (!identity.global_ranks.empty()) return identity.global_ranks;
  std::vector<std::int64_t> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace

Backend::Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size, Milliseconds timeout,
                 Identity identity, bool reconfigures)
    : c10d::Backend(rank, size),
      store_(std::move(store)),
      identity_(std::move(identity)),
      options_(c10::make_intrusive<Options>("tutti", timeout)),
      handle_(c10::str("tutti:", std::random_device()(), ":", std::random_device()())) {
  TORCH_CHECK_VALUE(size >= 1 && size <= TUTTI_MAX_RANKS, "tutti: the group has ", size,
                    " ranks, but may have from 1 to ", TUTTI_MAX_RANKS, ".");
  TORCH_CHECK_VALUE(rank >= 0 && rank < size, "tutti: rank is ", rank, ", but must be from 0 to ", size - 1,
                    ".");
  options_->group_name = identity_.name;
  if (reconfigures) return;
  without_python_lock([&] {
    adopt(Group::join(store_, std::make_shared<GroupLabel>(identity_.name, global_ranks_of(identity_, size)),
                      rank, timeout));
  });
}

Backend::Backend(std::shared_ptr<Group> group)
    : Backend(group->store, group->rank, static_cast<int>(group->label->global_ranks().size()),
              group->timeout(), {}, true) {
  adopt(std::move(group));
}

Backend::~Backend() {
  try {
    if (group_) without_python_lock([this] { group_->shutdown(); });
  } catch (const std::exception& error) {
    TORCH_WARN(error.what());
  }
}

void Backend::adopt(std::shared_ptr<Group> group) {
  const std::vector<std::int64_t>& ranks = group->label->global_ranks();
  options_->global_ranks_in_group.assign(ranks.begin(), ranks.end());
  is_described_ = false;
  const std::lock_guard lock(mutex_);
  group_.swap(group);
}

std::shared_ptr<Group> Backend::group_if_any() const {
  const std::lock_guard lock(mutex_);
  return group_;
}

std::shared_ptr<Group> Backend::group() const {
  std::shared_ptr<Group> group = group_if_any();
  TORCH_CHECK_WITH(DistBackendError, group, "tutti: the group has no members yet. Reconfigure it first.");
  return group;
}

void Backend::setTimeout(Milliseconds timeout) {
  options_->timeout = timeout;
  if (const std::shared_ptr<Group> current = group_if_any()) current->set_timeout(timeout);
}

c10d::ErrorType Backend::getError() try {
  if (const std::shared_ptr<Group> current = group_if_any()) {
    current->host->communicator().check();
    if (const std::shared_ptr<Gpu> gpu = current->gpu(); gpu && gpu->failure())
      return c10d::ErrorType::COMM_ERROR;
  }
  return c10d::ErrorType::SUCCESS;
} catch (const c10::DistBackendError&) {
  return c10d::ErrorType::COMM_ERROR;
}

void Backend::eagerConnectSingleDevice(at::Device device) {
  if (const std::shared_ptr<Group> current = group_if_any(); current && !device.is_cpu())
    without_python_lock([&] { current->connect(device); });
}

void Backend::waitForPendingWorks() {
  without_python_lock([this] { group()->host->deliver(); });
}

void Backend::shutdown() {
  if (const std::shared_ptr<Group> current = group_if_any())
    without_python_lock([&] { current->shutdown(); });
}

void Backend::abort() {
  if (const std::shared_ptr<Group> current = group_if_any()) without_python_lock([&] { current->abort(); });
}

// The members make the new group alone, as new_group does.
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  const auto own = std::ranges::find(ranks, getRank());
  if (own == ranks.end()) return nullptr;
  Identity identity{options->group_name, {}};
  for (const int rank : ranks) identity.global_ranks.push_back(group()->label->global_ranks().at(rank));
  auto part = c10::make_intrusive<Backend>(store, own - ranks.begin(), ranks.size(), options->timeout,
                                           identity, false);
  if (const std::optional<at::Device> device = getBoundDeviceId(); device && group()->gpu())
    part->eagerConnectSingleDevice(*device);
  return part;
}

c10::intrusive_ptr<c10d::Backend> Backend::merge(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const c10::intrusive_ptr<Options>& options, const int& rank,
                                                 const int& size) {
  return c10::make_intrusive<Backend>(store, rank, size, options->timeout, Identity{options->group_name, {}},
                                      false);
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<std::int64_t>& excluded, int flags,
                                                  const c10::intrusive_ptr<Options>& options) {
  std::shared_ptr<Group> smaller;
  without_python_lock([&] {
    smaller =
        group()->shrink({excluded.begin(), excluded.end()}, flags, (options ? options : options_)->timeout);
  });
  return c10::make_intrusive<Backend>(std::move(smaller));
}

#ifdef C10D_BACKEND_HAS_RECONFIGURE
Backend::Result Backend::reconfigure(const c10d::ReconfigureOptions& options) {
  std::vector<std::string> handles =
      std::visit([](const auto& given) { return std::vector(given.begin(), given.end()); }, options.handles);
  if (options.handles.index() == 0) std::ranges::sort(handles);
  TORCH_CHECK_VALUE(std::ranges::count(handles, handle_) == 1,
                    "tutti: reconfigure needs this rank's own handle, once.");
  const auto rank = static_cast<int>(std::ranges::find(handles, handle_) - handles.begin());
  const auto size = static_cast<int>(handles.size());
  abort();
  without_python_lock([&] {
    adopt(Group::join(c10::make_intrusive<c10d::PrefixStore>(c10::str("reconfigure ", options.uuid), store_),
                      std::make_shared<GroupLabel>(identity_.name, global_ranks_of({}, size)), rank,
                      options.timeout.value_or(options_->timeout)));
  });
  rank_ = rank;
  size_ = size;
  sequence_number_ = 0;
  setTimeout(options_->timeout);
  if (const std::optional<at::Device> device = getBoundDeviceId()) eagerConnectSingleDevice(*device);
  return run(at::kCPU, {{c10d::OpType::UNKNOWN, "tutti:reconfigure"}, {}, kNoTimeout, true}, [](Batch&) {});
}
#endif

// On one stream, two ranks' sends to each other would wait for ever, so batch_isend_irecv must coalesce them.
// Host transfers never block each other, and a program for Gloo expects a work for each.
bool Backend::supportsCoalescing() const {
  const pybind11::gil_scoped_acquire gil;
  return pybind11::module_::import("torch.cuda").attr("is_initialized")().cast<bool>();
}

void Backend::startCoalescing() {
  is_coalescing_ = true;
  coalesced_ = nullptr;
}

void Backend::refuse_if_coalescing(const char* call) {
  if (is_coalescing_) coalesced_ = nullptr;
  TORCH_CHECK_VALUE(
      !std::exchange(is_coalescing_, false), "tutti: ", call,
      " cannot be coalesced. If an exception has left a coalescing block, no call since its start has run.");
}

Backend::Result Backend::endCoalescing() {
  is_coalescing_ = false;
  c10::intrusive_ptr<Work> work = std::exchange(coalesced_, nullptr);
  if (!work) work = new_work(at::kCPU, {{c10d::OpType::COALESCED, "tutti:coalesced"}, {}, kNoTimeout, false});
  without_python_lock([&] { work->submit(); });
  return work;
}

c10::intrusive_ptr<Work> Backend::new_work(at::Device device, Work::Request request) {
  const std::shared_ptr<Group> current = group();
  if (!is_described_.exchange(true)) current->label->describe(getGroupUid(), getGroupDesc());
  request.timeout = given_or(request.timeout, current->timeout());
  c10::intrusive_ptr<Work> work;
  if (device.is_cpu()) {
    work = c10::make_intrusive<HostWork>(current->host, getRank(), request);
  } else {
    work = c10::make_intrusive<StreamWork>(current->connect(device), getRank(), request);
  }
  work->sequence_number = ++sequence_number_;
  return work;
}

Backend::Result Backend::run(at::Device device, const Work::Request& request,
                             c10::function_ref<void(Batch&)> fill) {
  if (!is_coalescing_) {
    c10::intrusive_ptr<Work> work = new_work(device, request);
    fill(work->batch);
    work->submit();
    return work;
  }
  // PyTorch does not end a coalescing block that an error leaves.
  auto cancel = c10::make_scope_exit([this] {
    is_coalescing_ = false;
    coalesced_ = nullptr;
  });
  if (!coalesced_)
    coalesced_ = new_work(device, {{c10d::OpType::COALESCED, "tutti:coalesced"}, {}, request.timeout, false});
  fill(coalesced_->batch);
  cancel.release();
  return coalesced_;
}

}  // namespace tutti::pytorch
