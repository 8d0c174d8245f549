// What the ranks of one host know together: who is there, what each has called, and the first failure. The
// table lies at the start of their shared segment. Gossip fills in the ranks of other hosts, and `tutti
// status` reads it.
#pragma once

#include <pthread.h>

#include <memory>
#include <span>
#include <string>

#include "src/health/history.hpp"
#include "src/health/rank_status.hpp"
#include "src/health/shared_record.hpp"
#include "transport/doorbell.hpp"
#include "transport/shm/segment.hpp"

namespace tutti {

// The part of the table that only a rank of this host has. The rank writes it as it makes its calls.
struct alignas(128) RankSlot {
  History host_history;
  SeqlockCall transfer;  // its latest send or receive on host memory, unless a collective came later
  // These two add up to CallProgress::bytes. They order nothing, and each has one writer at a time.
  std::atomic<std::uint64_t> host_bytes;
  std::atomic<std::uint64_t> gpu_bytes;
  // The oldest of the collectives that are queued in the executor, or 0. The history's latest number
  // publishes it.
  std::atomic<std::uint32_t> oldest_queued;
  alignas(128) SeqlockCall waiting;  // the host collective that it waits in
  SeqlockCall kernel;                // the collective that its kernel runs
  History gpu_history;               // what it has enqueued, until it captures a graph
  // Release/acquire: the rank sets this before a failed call returns its buffers, which peers may be reading.
  std::atomic<bool> has_given_up;
  // The rank's control thread holds this. The kernel marks it when that process dies, and fork does not copy
  // it.
  pthread_mutex_t liveness_mutex;

  // This changes whenever the slot's calls do.
  [[nodiscard]] std::uint64_t fingerprint() const;
};

// Every function is safe from any thread, and none waits for another rank.
class StatusTable {
 public:
  using VersionedStatus = SharedRecord<RankStatus>::Versioned;

  // `tutti status` finds a process's tables by this name of their memory files.
  static constexpr const char* kFileName = "tutti-communicator";

  static std::size_t bytes(int ranks);
  // Makes a segment that starts with an empty table.
  static shm::Segment create(int ranks, int leader, std::uint64_t comm_hash, std::string_view name);
  // Returns 0 if the segment holds no table.
  static int library_version(const Descriptor& segment);

  // If the table is another version's, this fails its ranks and throws.
  StatusTable(const shm::Segment& segment, int rank);

  [[nodiscard]] int ranks() const { return head_->ranks; }
  [[nodiscard]] int leader() const { return head_->leader; }
  [[nodiscard]] std::uint64_t comm_hash() const { return head_->comm_hash; }  // the same on all hosts
  [[nodiscard]] std::string name() const { return head_->name.data(); }

  // Joining

  // Enters a rank of this host, which is then `arriving`. Throws if it does not fit in.
  void claim(int rank, int ranks, const PeerInfo& info) const;
  // Enters a rank of another host as `present`, unless it is there already. Throws likewise.
  void add_remote(int own_rank, const PeerInfoMessage& message) const;
  [[nodiscard]] bool all_present() const;
  // Ends every local rank's wait for the others.
  void admit() const;
  [[nodiscard]] bool admitted() const { return head_->admitted.load(); }

  // Who is there. Only state() and who() may be asked about a rank that is not yet present.

  [[nodiscard]] RankState state(int rank) const { return entries_[rank].state.load(); }
  void mark(int rank, RankState state) const;
  // Returns the ranks that have left or failed.
  [[nodiscard]] std::vector<int> gone() const;
  [[nodiscard]] const PeerInfo& info(int rank) const { return infos_[rank]; }
  [[nodiscard]] bool is_local(int rank) const { return entries_[rank].leader == leader(); }
  [[nodiscard]] bool all_local() const;
  [[nodiscard]] bool all_have_gpus() const;
  // Gives "rank 2 (host b, pid 813)".
  [[nodiscard]] std::string who(int rank) const;
  // True if that rank is on this host, and its process has ended although it had not left.
  [[nodiscard]] bool has_died_here(int rank) const;

  // What they do

  // The result is empty while a new status is being stored.
  [[nodiscard]] std::optional<VersionedStatus> published(int rank) const { return statuses_[rank].load(); }
  [[nodiscard]] std::uint32_t status_version(int rank) const { return entries_[rank].status_version.load(); }
  // These two give a default status in that case. The second has a local rank's progress as it is now.
  [[nodiscard]] RankStatus status(int rank) const {
    return published(rank).value_or(VersionedStatus{}).record;
  }
  [[nodiscard]] RankStatus live_status(int rank) const;
  void publish(int rank, const VersionedStatus& status) const;
  // This changes with any state, status or query.
  [[nodiscard]] std::uint32_t version() const { return head_->version.load(); }

  // A status query asks every rank to publish its status. Queries are numbered from 1.
  [[nodiscard]] std::uint32_t query() const { return head_->query.load(); }
  void raise_query(std::uint32_t query) const;

  [[nodiscard]] RankSlot& slot(int rank) const { return slots_[rank]; }
  // For a rank of another host, this has only its totals, if they have come.
  [[nodiscard]] CallRecord calls(int rank) const;
  [[nodiscard]] CallTotals totals(int rank) const;
  void publish_totals(int rank, const CallTotals& totals) const { totals_[rank].store(1, totals); }

  [[nodiscard]] std::span<Doorbell> doorbells() const { return doorbells_; }

  // Failure

  // Fails the communicator on all ranks. Only the first failure is kept.
  void fail(const Error& error) const;
  [[nodiscard]] bool failed() const { return head_->failure.load(std::memory_order_relaxed) != 0; }
  [[nodiscard]] std::optional<Error> failure() const;

 private:
  struct ErrorText {
    tuttiResult_t code;
    std::array<char, 1020> text;
  };
  struct Head {
    // Every version starts with these six, so that ranks of different versions can tell each other so.
    int library_version;
    int ranks;
    int leader;
    std::atomic<std::uint32_t> failure;       // release/acquire: 1 + the index of a finished error
    std::atomic<std::uint32_t> errors_taken;  // orders nothing: gives each writer its own error
    std::array<ErrorText, 8> errors;

    std::uint64_t comm_hash;
    std::array<char, 128> name;
    std::atomic<bool> admitted;          // publishes every rank's PeerInfo
    std::atomic<std::uint32_t> version;  // follows the change that it announces
    std::atomic<std::uint32_t> query;    // orders nothing
  };
  // These lie side by side, since gossip scans them all.
  struct Entry {
    std::atomic<RankState> state;  // `present` publishes the PeerInfo; `left` follows the last message
    std::atomic<std::uint32_t> status_version;  // follows the status
    int leader;                                 // as in its PeerInfo
    int padding;
  };

  void ring_all() const;

  std::shared_ptr<Head> head_;
  std::shared_ptr<std::byte> body_;
  std::span<RankSlot> slots_;
  std::span<Doorbell> doorbells_;
  std::span<Entry> entries_;
  std::span<PeerInfo> infos_;
  std::span<SharedRecord<RankStatus>> statuses_;
  std::span<SharedRecord<CallTotals>> totals_;
};

}  // namespace tutti
