#include "src/health/status_table.hpp"

#include <algorithm>

namespace tutti {
namespace {

constexpr std::size_t kHeadBytes = shm::kViewAlignment;

std::size_t body_bytes(int ranks) {
  return shm::aligned_for_view(ranks * (sizeof(Doorbell) + sizeof(RankSlot)));
}

template <typename Value>
bool raise_to(std::atomic<Value>& value, Value least) {
  for (Value seen = value.load(); seen < least;) {
    if (value.compare_exchange_weak(seen, least)) return true;
  }
  return false;
}

}  // namespace

std::size_t StatusTable::bytes(int ranks) { return kHeadBytes + body_bytes(ranks); }

void StatusTable::prepare(const shm::Segment& segment, int ranks, int rank) {
  const auto head = std::reinterpret_pointer_cast<Head>(segment.view(0, kHeadBytes));
  head->library_version = TUTTI_VERSION_CODE;
  head->ranks = ranks;
  head->leader = rank;
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  const StatusTable table(segment, rank);
  for (RankSlot& slot : table.slots_) {
    errno = pthread_mutex_init(&slot.liveness_mutex, &robust);
    checked(-errno, "make a robust mutex");
  }
}

StatusTable::StatusTable(const shm::Segment& segment, int rank)
    : head_(std::reinterpret_pointer_cast<Head>(segment.view(0, kHeadBytes))) {
  static_assert(sizeof(Head) <= kHeadBytes);
  try {
    check_version(head_->library_version, leader(), rank);
  } catch (const Error& error) {
    post(error);
    throw;
  }
  body_ = segment.view(kHeadBytes, body_bytes(ranks()));
  doorbells_ = {reinterpret_cast<Doorbell*>(body_.get()), static_cast<std::size_t>(ranks())};
  slots_ = {reinterpret_cast<RankSlot*>(body_.get() + doorbells_.size_bytes()), doorbells_.size()};
}

void StatusTable::check_version(int version, int rank, int own_rank) {
  if (version == TUTTI_VERSION_CODE) return;
  fail(tuttiInvalidUsage,
       "init: rank {} has Tutti version {}, rank {} has {}. Every rank must have the same version.", rank,
       version, own_rank, TUTTI_VERSION_CODE);
}

void StatusTable::claim(int rank, int ranks, const PeerInfo& info) const {
  if (ranks != head_->ranks) {
    fail(tuttiInvalidUsage,
         "init: {} passed nranks {}, rank {} passed {}. Every rank must pass the same nranks.", who(leader()),
         head_->ranks, rank, ranks);
  }
  RankState absent = RankState::absent;
  if (!slot(rank).state.compare_exchange_strong(absent, RankState::arriving)) {
    fail(tuttiInvalidUsage,
         "init: {} is claimed again, by pid {}. Give each caller its own rank, and each communicator its own "
         "id.",
         who(rank), info.pid);
  }
  slot(rank).info = info;
  slot(rank).info.host.back() = '\0';
  slot(rank).info.settings_text.back() = '\0';
}

void StatusTable::mark(int rank, RankState state) const {
  if (!raise_to(slot(rank).state, state)) return;
  ++head_->version;
  ring_all();
}

RankStatus StatusTable::status(int rank) const {
  const RankSlot& its = slot(rank);
  RankStatus status = its.status.read();
  if (status.version == 0 || !is_local(rank)) return status;
  if (const auto latest = its.host_history.at(its.host_history.latest.load()))
    status.collective = latest->call;
  status.last = its.transfer.read().value_or(PastCall{status.collective}).call;
  if (const auto latest = its.on_gpu.read()) status.on_gpu = latest->call;
  return status;
}

void StatusTable::post(int rank, const RankStatus& status) const {
  slot(rank).status.post(status);
  ++head_->version;
}

void StatusTable::call_roll(std::uint32_t roll) const { raise_to(head_->roll, roll); }

bool StatusTable::all_local() const {
  return std::ranges::all_of(slots_, [&](const RankSlot& slot) { return slot.info.leader == leader(); });
}

bool StatusTable::all_local(std::span<const int> ranks) const {
  return std::ranges::all_of(ranks, [&](int rank) { return is_local(rank); });
}

bool StatusTable::all_have_gpus() const {
  return std::ranges::all_of(slots_, [](const RankSlot& slot) { return slot.info.has_gpu != 0; });
}

bool StatusTable::all_seated() const {
  return std::ranges::all_of(slots_,
                             [](const RankSlot& slot) { return slot.state.load() >= RankState::present; });
}

void StatusTable::admit() const {
  head_->admitted.store(true);
  ring_all();
}

void StatusTable::ring_all() const {
  for (Doorbell& doorbell : doorbells_) doorbell.ring();
}

std::string StatusTable::who(int rank, std::optional<int> known_as) const {
  std::string name = fmt::format("rank {}", known_as.value_or(rank));
  if (state(rank) < RankState::present) return name;
  return fmt::format("{} (host {}, pid {})", name, slot(rank).info.host.data(), slot(rank).info.pid);
}

void StatusTable::post(const Error& error) const {
  if (failed()) return;
  const std::uint32_t index = head_->notes_taken.fetch_add(1, std::memory_order_relaxed);
  if (index >= head_->notes.size()) return;
  Note& note = head_->notes[index];
  note.code = error.code();
  std::string_view(error.what()).copy(note.text.data(), note.text.size() - 1);
  std::uint32_t none = 0;
  head_->failure.compare_exchange_strong(none, index + 1);
  ring_all();
}

std::optional<Error> StatusTable::failure() const {
  const std::uint32_t failure = head_->failure.load(std::memory_order_acquire);
  if (failure == 0) return std::nullopt;
  const Note& note = head_->notes.at(failure - 1);
  return Error(note.code, note.text.data());
}

}  // namespace tutti
