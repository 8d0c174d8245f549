#include "src/communicator/assembly.hpp"

#include "src/bootstrap/handout.hpp"
#include "src/communicator/diagnosis.hpp"
#include "src/host/backoff.hpp"
#include "transport/shm/transport.hpp"

namespace tutti {
namespace {

// After a failure the segment is handed out a little longer, so that ranks on their way learn of it.
constexpr std::chrono::seconds kLinger{1};

bool all_seated(const Board& board) {
  for (int rank = 0; rank < board.ranks(); ++rank) {
    if (board.seat(rank).presence.load() < Presence::present) return false;
  }
  return true;
}

bool outnumber_cores(const Board& board) {
  cpu_set_t cores{};
  for (int rank = 0; rank < board.ranks(); ++rank) CPU_OR(&cores, &cores, &board.seat(rank).card.cores);
  return board.ranks() > CPU_COUNT(&cores);
}

}  // namespace

Assembly::Assembly(const Secret& secret, int rank, int ranks, const Settings& settings) {
  enter(secret, rank, ranks, settings);
  for (host::Backoff backoff(board_->doorbells()[rank], true);; backoff.pause()) {
    // Read in this order, a failure in a quick rank's first call is not taken for one of init.
    const bool failed = board_->failed();
    if (all_seated(*board_)) break;
    if (failed) monitor_->check();
    check_arrivals(rank, settings);
  }
  board_->ring_all();
  compare_cards();
  crowded_ = outnumber_cores(*board_);
}

void Assembly::enter(const Secret& secret, int rank, int ranks, const Settings& settings) {
  const auto take_seat = [&] {
    board_.emplace(*segment_);
    monitor_.emplace(*board_, rank, ranks, settings);
  };
  const auto waiting = [&] {
    patience_.check(settings, [&] {
      return fmt::format("init: rank {} is waiting for the first rank to let it in", rank);
    });
  };
  for (;; waiting(), sched_yield()) {
    if (const std::optional<Handout> handout = Handout::open(secret)) {
      segment_.emplace(anonymous_memory(Board::bytes(ranks) + shm::region_bytes(ranks, kChannels)),
                       secret.public_name());
      Board::prepare(*segment_, ranks, rank);
      take_seat();
      auto last_healthy = std::chrono::steady_clock::now();
      return handout->serve(segment_->descriptor(), [&](int /*served*/) {
        const auto now = std::chrono::steady_clock::now();
        if (all_seated(*board_)) return true;
        if (board_->failed()) return now - last_healthy > kLinger;
        last_healthy = now;
        check_arrivals(rank, settings);
        return false;
      });
    }
    if (std::optional<Fetched> fetched = fetch(secret, waiting)) {
      segment_.emplace(std::move(fetched->item), secret.public_name());
      return take_seat();
    }
  }
}

void Assembly::check_arrivals(int rank, const Settings& settings) {
  try {
    patience_.check(settings,
                    [&] { return fmt::format("init: rank {} is waiting for {}", rank, absentees(*board_)); });
  } catch (const Error& error) {
    throw monitor_->fail_all(error);
  }
}

// Every rank makes the same comparisons, so all fail alike.
void Assembly::compare_cards() const {
  const Card& first = board_->seat(0).card;
  for (int rank = 1; rank < board_->ranks(); ++rank) {
    const Card& card = board_->seat(rank).card;
    const auto differ = [&](std::string_view setting, std::string_view advice) {
      fail(tuttiInvalidUsage, "init: {} and {} differ in {}. {}", board_->who(0), board_->who(rank), setting,
           advice);
    };
    constexpr std::string_view kAlike = "Give every rank the same value.";
    if (card.host_id != first.host_id) differ("TUTTI_HOSTID", "This version has no transport between hosts.");
    if (card.terms.preferences != first.terms.preferences)
      differ("TUTTI_ALGO, config.algorithm or TUTTI_REPRODUCIBLE", kAlike);
    if (card.terms != first.terms) differ("TUTTI_TRANSPORT", kAlike);
  }
}

}  // namespace tutti
