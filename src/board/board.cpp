#include "src/board/board.hpp"

#include <algorithm>

namespace tutti {
namespace {

constexpr std::size_t kHeadBytes = shm::kViewAlignment;

std::size_t body_bytes(int ranks) { return shm::aligned_for_view(ranks * (sizeof(Doorbell) + sizeof(Seat))); }

template <typename Value>
bool raise_to(std::atomic<Value>& value, Value least) {
  for (Value seen = value.load(); seen < least;) {
    if (value.compare_exchange_weak(seen, least)) return true;
  }
  return false;
}

}  // namespace

std::size_t Board::bytes(int ranks) { return kHeadBytes + body_bytes(ranks); }

void Board::prepare(const shm::Segment& segment, int ranks, int rank) {
  const auto head = std::reinterpret_pointer_cast<Head>(segment.view(0, kHeadBytes));
  head->version = TUTTI_VERSION_CODE;
  head->ranks = ranks;
  head->founder = rank;
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  const Board board(segment, rank);
  for (Seat& seat : board.seats_) {
    errno = pthread_mutex_init(&seat.lifeline, &robust);
    checked(-errno, "make a robust mutex");
  }
}

Board::Board(const shm::Segment& segment, int rank)
    : head_(std::reinterpret_pointer_cast<Head>(segment.view(0, kHeadBytes))) {
  static_assert(sizeof(Head) <= kHeadBytes);
  try {
    check_version(head_->version, founder(), rank);
  } catch (const Error& error) {
    post(error);
    throw;
  }
  body_ = segment.view(kHeadBytes, body_bytes(ranks()));
  doorbells_ = {reinterpret_cast<Doorbell*>(body_.get()), static_cast<std::size_t>(ranks())};
  seats_ = {reinterpret_cast<Seat*>(body_.get() + doorbells_.size_bytes()), doorbells_.size()};
}

void Board::check_version(int version, int rank, int own_rank) {
  if (version == TUTTI_VERSION_CODE) return;
  fail(tuttiInvalidUsage,
       "init: rank {} has Tutti version {}, rank {} has {}. Every rank must have the same version.", rank,
       version, own_rank, TUTTI_VERSION_CODE);
}

void Board::claim(int rank, int ranks, const Card& card) const {
  if (ranks != head_->ranks) {
    fail(tuttiInvalidUsage,
         "init: {} passed nranks {}, rank {} passed {}. Every rank must pass the same nranks.",
         who(founder()), head_->ranks, rank, ranks);
  }
  Presence absent = Presence::absent;
  if (!seat(rank).presence.compare_exchange_strong(absent, Presence::arriving)) {
    fail(tuttiInvalidUsage,
         "init: {} is claimed again, by pid {}. Give each caller its own rank, and each communicator its own "
         "id.",
         who(rank), card.pid);
  }
  seat(rank).card = card;
  seat(rank).card.host.back() = '\0';
  seat(rank).card.terms_text.back() = '\0';
}

void Board::mark(int rank, Presence presence) const {
  if (!raise_to(seat(rank).presence, presence)) return;
  ++head_->edition;
  ring_all();
}

Standing Board::standing(int rank) const {
  const Seat& its = seat(rank);
  Standing standing = its.standing.read();
  if (standing.edition == 0 || !is_local(rank)) return standing;
  if (const auto latest = its.host_history.at(its.host_history.latest.load()))
    standing.collective = latest->call;
  standing.last = its.transfer.read().value_or(PastCall{standing.collective}).call;
  if (const auto latest = its.on_gpu.read()) standing.on_gpu = latest->call;
  return standing;
}

void Board::post(int rank, const Standing& standing) const {
  seat(rank).standing.post(standing);
  ++head_->edition;
}

void Board::call_roll(std::uint32_t roll) const { raise_to(head_->roll, roll); }

bool Board::all_local() const {
  return std::ranges::all_of(seats_, [&](const Seat& seat) { return seat.card.founder == founder(); });
}

bool Board::all_local(std::span<const int> ranks) const {
  return std::ranges::all_of(ranks, [&](int rank) { return is_local(rank); });
}

bool Board::all_have_gpus() const {
  return std::ranges::all_of(seats_, [](const Seat& seat) { return seat.card.has_gpu != 0; });
}

bool Board::all_seated() const {
  return std::ranges::all_of(seats_,
                             [](const Seat& seat) { return seat.presence.load() >= Presence::present; });
}

void Board::admit() const {
  head_->admitted.store(true);
  ring_all();
}

void Board::ring_all() const {
  for (Doorbell& doorbell : doorbells_) doorbell.ring();
}

std::string Board::who(int rank, std::optional<int> known_as) const {
  std::string name = fmt::format("rank {}", known_as.value_or(rank));
  if (presence(rank) < Presence::present) return name;
  return fmt::format("{} (host {}, pid {})", name, seat(rank).card.host.data(), seat(rank).card.pid);
}

void Board::post(const Error& error) const {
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

std::optional<Error> Board::failure() const {
  const std::uint32_t failure = head_->failure.load(std::memory_order_acquire);
  if (failure == 0) return std::nullopt;
  const Note& note = head_->notes.at(failure - 1);
  return Error(note.code, note.text.data());
}

}  // namespace tutti
