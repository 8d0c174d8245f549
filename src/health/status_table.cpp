#include "src/health/status_table.hpp"

#include <linux/futex.h>

#include <algorithm>

#include "tutti/detail/core/digest.hpp"

namespace tutti {
namespace {

constexpr std::size_t kHeadBytes = shm::kViewAlignment;

Error version_error(int version, int rank, int own_rank) {
  return {tuttiInvalidUsage,
          fmt::format(
              "init: rank {} has Tutti version {}, rank {} has {}. Every rank must have the same version.",
              rank, version, own_rank, TUTTI_VERSION_CODE)};
}

template <typename Element>
void carve(std::span<Element>& part, std::byte*& next, std::size_t count) {
  part = {reinterpret_cast<Element*>(next), count};
  next += part.size_bytes();
}

Call call_in(const SeqlockCall& call) { return call.read().value_or(PastCall{}).call; }

}  // namespace

std::uint64_t RankSlot::fingerprint() const {
  const std::uint64_t numbered = std::uint64_t{host_history.latest.load()} << 32 | gpu_history.latest.load();
  return digest_with(digest_with(0, numbered),
                     std::uint64_t{call_in(waiting).number} << 32 | call_in(kernel).number);
}

std::size_t StatusTable::bytes(int ranks) {
  return kHeadBytes + shm::aligned_for_view(ranks * (sizeof(RankSlot) + sizeof(Doorbell) + sizeof(Entry) +
                                                     sizeof(PeerInfo) + sizeof(SharedRecord<RankStatus>) +
                                                     sizeof(SharedRecord<CallTotals>)));
}

shm::Segment StatusTable::create(int ranks, int leader, std::uint64_t comm_hash, std::string_view name) {
  shm::Segment segment(anonymous_memory(bytes(ranks), kFileName));
  const auto head = std::reinterpret_pointer_cast<Head>(segment.view(0, kHeadBytes));
  head->ranks = ranks;
  head->leader = leader;
  head->comm_hash = comm_hash;
  name.copy(head->name.data(), head->name.size() - 1);
  head->library_version = TUTTI_VERSION_CODE;
  return segment;
}

int StatusTable::library_version(const Descriptor& segment) {
  int version = 0;
  return pread(segment.get(), &version, sizeof version, 0) == sizeof version ? version : 0;
}

StatusTable::StatusTable(const shm::Segment& segment, int rank)
    : head_(std::reinterpret_pointer_cast<Head>(segment.view(0, kHeadBytes))) {
  static_assert(sizeof(Head) <= kHeadBytes);
  if (head_->library_version != TUTTI_VERSION_CODE) {
    const Error error = version_error(head_->library_version, leader(), rank);
    fail(error);
    throw Error(error);
  }
  body_ = segment.view(kHeadBytes, bytes(ranks()) - kHeadBytes);
  std::byte* next = body_.get();
  carve(slots_, next, ranks());
  carve(doorbells_, next, ranks());
  carve(entries_, next, ranks());
  carve(infos_, next, ranks());
  carve(statuses_, next, ranks());
  carve(totals_, next, ranks());
}

void StatusTable::claim(int rank, int ranks, const PeerInfo& info) const {
  if (ranks != head_->ranks) {
    tutti::fail(tuttiInvalidUsage,
                "init: {} passed nranks {}, rank {} passed {}. Every rank must pass the same nranks.",
                who(leader()), head_->ranks, rank, ranks);
  }
  RankState absent = RankState::absent;
  if (!entries_[rank].state.compare_exchange_strong(absent, RankState::arriving)) {
    tutti::fail(
        tuttiInvalidUsage,
        "init: {} is claimed again, by pid {}. Give each caller its own rank, and each communicator its "
        "own id.",
        who(rank), info.pid);
  }
  entries_[rank].leader = info.leader;
  infos_[rank] = info;
  infos_[rank].host.back() = '\0';
  infos_[rank].settings_text.back() = '\0';
}

void StatusTable::add_remote(int own_rank, const PeerInfoMessage& message) const {
  const auto& [version, rank, its_ranks, padding, its_info] = message;
  if (version != TUTTI_VERSION_CODE) throw version_error(version, rank, own_rank);
  const bool is_sound = rank >= 0 && rank < its_ranks && its_info.leader >= 0 && its_info.leader < its_ranks;
  const bool is_known = is_sound && its_ranks == ranks() && state(rank) >= RankState::present;
  if (is_known && info(rank).node == its_info.node && info(rank).leader == its_info.leader) return;
  // No rank from the network may pass for one of this host.
  if (!is_sound || (its_info.leader == leader() && rank != leader())) {
    tutti::fail(
        tuttiInvalidUsage,
        "init: rank {} got malformed peer information from rank {}. Every rank must have the same build, "
        "and a rank of its own.",
        own_rank, rank);
  }
  claim(rank, its_ranks, its_info);
  mark(rank, RankState::present);
}

bool StatusTable::all_present() const {
  return std::ranges::all_of(entries_,
                             [](const Entry& entry) { return entry.state.load() >= RankState::present; });
}

void StatusTable::admit() const {
  head_->admitted.store(true);
  ring_all();
}

void StatusTable::mark(int rank, RankState state) const {
  if (!raise_to(entries_[rank].state, state)) return;
  ++head_->version;
  // A rank's arrival ends no wait.
  if (state > RankState::present) ring_all();
}

std::vector<int> StatusTable::gone() const {
  std::vector<int> gone;
  for (int rank = 0; rank < ranks(); ++rank) {
    if (state(rank) >= RankState::left) gone.push_back(rank);
  }
  return gone;
}

bool StatusTable::all_local() const {
  return std::ranges::all_of(entries_, [&](const Entry& each) { return each.leader == leader(); });
}

bool StatusTable::all_have_gpus() const {
  return std::ranges::all_of(infos_, [](const PeerInfo& each) { return each.has_gpu != 0; });
}

std::string StatusTable::who(int rank) const {
  if (state(rank) < RankState::present) return fmt::format("rank {}", rank);
  return fmt::format("rank {} (host {}, pid {})", rank, info(rank).host.data(), info(rank).pid);
}

bool StatusTable::has_died_here(int rank) const {
  const auto is_member = [&] {
    return state(rank) == RankState::present || state(rank) == RankState::revoked;
  };
  if (!is_member() || !is_local(rank)) return false;
  // The kernel clears a dead owner from the futex word. A trylock would hide the death while it held the
  // lock.
  const int word = std::atomic_ref(slot(rank).liveness_mutex.__data.__lock).load();
  return (word & FUTEX_TID_MASK) == 0 && is_member();
}

RankStatus StatusTable::live_status(int rank) const {
  RankStatus live = status(rank);
  if (state(rank) < RankState::present || !is_local(rank)) return live;
  const RankSlot& its = slot(rank);
  CallProgress& progress = live.progress;
  if (const auto latest = its.host_history.at(its.host_history.latest.load()))
    progress.collective = latest->call;
  progress.last = its.transfer.read().value_or(PastCall{progress.collective}).call;
  if (const auto latest = its.kernel.read()) progress.on_gpu = latest->call;
  progress.bytes =
      its.host_bytes.load(std::memory_order_relaxed) + its.gpu_bytes.load(std::memory_order_relaxed);
  return live;
}

void StatusTable::publish(int rank, const VersionedStatus& status) const {
  if (status.version <= status_version(rank)) return;
  statuses_[rank].store(status.version, status.record);
  if (raise_to(entries_[rank].status_version, status.version)) ++head_->version;
}

void StatusTable::raise_query(std::uint32_t query) const {
  if (raise_to(head_->query, query)) ++head_->version;
}

CallRecord StatusTable::calls(int rank) const {
  if (!is_local(rank)) return {.totals = totals(rank)};
  const RankSlot& its = slot(rank);
  CallRecord record{its.host_history.copy(), its.gpu_history.copy(), call_in(its.kernel), totals(rank)};
  record.on_host.back() = {call_in(its.waiting)};
  return record;
}

CallTotals StatusTable::totals(int rank) const {
  const auto loaded = totals_[rank].load();
  return loaded ? loaded->record : CallTotals{};
}

void StatusTable::ring_all() const {
  for (Doorbell& doorbell : doorbells_) doorbell.ring();
}

void StatusTable::fail(const Error& error) const {
  if (failed()) return;
  const std::uint32_t index = head_->errors_taken.fetch_add(1, std::memory_order_relaxed);
  if (index >= head_->errors.size()) return;
  ErrorText& kept = head_->errors[index];
  kept.code = error.code();
  std::string_view(error.what()).copy(kept.text.data(), kept.text.size() - 1);
  std::uint32_t none = 0;
  head_->failure.compare_exchange_strong(none, index + 1);
  ring_all();
}

std::optional<Error> StatusTable::failure() const {
  const std::uint32_t failure = head_->failure.load(std::memory_order_acquire);
  if (failure == 0) return std::nullopt;
  const ErrorText& kept = head_->errors.at(failure - 1);
  return Error(kept.code, kept.text.data());
}

}  // namespace tutti
