// What the ranks of one host can see together: who is there, what each has called, and the first failure. It
// lies at the start of their segment. Of a rank on another host it has the card, and what the grapevine has
// heard.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "src/health/history.hpp"
#include "src/health/rank_status.hpp"
#include "src/settings/settings.hpp"
#include "transport/doorbell.hpp"
#include "transport/shm/segment.hpp"
#include "tutti/detail/core/call.hpp"

namespace tutti {

// What a rank says of itself on arrival. It is sent as it lies, so any bytes must make a valid one.
struct PeerInfo {
  std::array<char, 72> host{};
  int pid = 0;
  std::uint32_t process = 0;  // own_process()
  int leader = 0;             // of its host
  std::uint32_t has_gpu = 0;
  std::uint64_t kernel = 0;
  std::uint64_t shared = 0;  // a digest
  std::array<char, 160> settings_text{};
  cpu_set_t cores{};
  Locality locality{};
  Endpoint endpoint{};
};
static_assert(std::has_unique_object_representations_v<PeerInfo>, "a gap could carry a secret off the stack");

// It only moves on. `failed` is a rank that died, was cut off, or had left when it was needed.
enum class RankState : std::uint32_t { absent, arriving, present, revoked, left, failed };

struct alignas(128) RankSlot {
  std::atomic<RankState> state;  // `present` publishes the card; `left` follows the rank's last message
  PeerInfo info;
  // Held by a thread of the rank. The kernel marks it when that process dies, and fork does not copy it.
  pthread_mutex_t liveness_mutex;
  SharedRecord<RankStatus> status;
  SeqlockCall on_gpu;   // the latest collective that its kernels have begun
  History gpu_history;  // of what it has enqueued, until it captures a graph, whose replays nothing counts
  History host_history;
  SeqlockCall transfer;  // on host memory, unless a collective has followed it

  [[nodiscard]] Histories histories() const { return {host_history.copy(), gpu_history.copy()}; }
};

class StatusTable {
 public:
  static std::size_t bytes(int ranks);
  // Called once on a zeroed segment, before any other rank has it.
  static void prepare(const shm::Segment& segment, int ranks, int rank);

  StatusTable(const shm::Segment& segment, int rank);

  // As the rank that prepared the board gave them.
  [[nodiscard]] int ranks() const { return head_->ranks; }
  [[nodiscard]] int leader() const { return head_->leader; }

  // These two throw if the newcomer does not fit in. A claimed slot has its card, but is not yet `present`.
  static void check_version(int version, int rank, int own_rank);
  void claim(int rank, int ranks, const PeerInfo& info) const;
  [[nodiscard]] bool all_seated() const;
  [[nodiscard]] bool all_local() const;
  [[nodiscard]] bool all_local(std::span<const int> ranks) const;
  [[nodiscard]] bool all_have_gpus() const;
  // Ends every rank's wait in init.
  void admit() const;
  [[nodiscard]] bool admitted() const { return head_->admitted.load(); }

  [[nodiscard]] RankState state(int rank) const { return slot(rank).state.load(); }
  void mark(int rank, RankState state) const;
  // What the rank last posted; if it is on this host, with its calls as they are now. The edition is 0 if it
  // cannot be read.
  [[nodiscard]] RankStatus status(int rank) const;
  void post(int rank, const RankStatus& status) const;
  // Changes with any presence or standing.
  [[nodiscard]] std::uint32_t version() const { return head_->version.load(); }
  [[nodiscard]] std::uint32_t roll() const { return head_->roll.load(); }
  // Asks every rank that has not answered that roll call, or a later one, to post its standing.
  void call_roll(std::uint32_t roll) const;

  // For a seated rank.
  [[nodiscard]] bool is_local(int rank) const { return slot(rank).info.leader == leader(); }
  [[nodiscard]] RankSlot& slot(int rank) const { return slots_[rank]; }
  [[nodiscard]] std::span<Doorbell> doorbells() const { return doorbells_; }
  void ring_all() const;
  // "rank 2 (host b, pid 813)". Another communicator may know it by another number.
  [[nodiscard]] std::string who(int rank, std::optional<int> known_as = {}) const;

  // Only the first failure is kept.
  void post(const Error& error) const;
  [[nodiscard]] bool failed() const { return head_->failure.load(std::memory_order_relaxed) != 0; }
  [[nodiscard]] std::optional<Error> failure() const;

 private:
  struct Note {
    tuttiResult_t code;
    std::array<char, 1020> text;
  };
  // Every version keeps this layout, so that ranks of different versions can tell each other so.
  struct Head {
    int library_version;
    int ranks;
    int leader;
    std::atomic<std::uint32_t> failure;      // release/acquire: 1 + the index of a finished note
    std::atomic<std::uint32_t> notes_taken;  // orders nothing: gives each writer its own note
    std::array<Note, 8> notes;
    std::atomic<bool> admitted;          // publishes all the cards
    std::atomic<std::uint32_t> version;  // follows the change that it announces
    std::atomic<std::uint32_t> roll;     // orders nothing
  };

  std::shared_ptr<Head> head_;
  std::shared_ptr<std::byte> body_;
  std::span<Doorbell> doorbells_;
  std::span<RankSlot> slots_;
};

}  // namespace tutti
