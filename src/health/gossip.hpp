// Keeps the status tables of all hosts alike. Each rank tells its neighbours whatever its table has that they
// lack: peer information at init, and then statuses, states and the failure. It also judges those neighbours.
// One whose host refuses connections has died, and one whose host stays silent is cut off.
//
// It has no clock, socket or thread of its own.
#pragma once

#include <map>

#include "src/health/messenger.hpp"
#include "src/health/overlay.hpp"
#include "src/health/own_status.hpp"

namespace tutti {

class Gossip {
 public:
  struct Hello {
    std::uint32_t has_all_ranks = 0;
  };
  struct StatusItem {
    int rank = 0;
    int padding = 0;
    StatusTable::VersionedStatus status;
  };
  struct StateItem {
    int rank = 0;
    RankState state{};
  };
  struct LinkRequest {
    int rank = 0;  // the sender's
    int channel = 0;
  };

  Gossip(OwnStatus& own, Messenger& messenger, Seconds net_timeout)
      : own_(own), messenger_(messenger), longest_silence_(net_timeout + timeouts::kNetMargin) {}

  // Throws if a neighbour's message shows that init cannot succeed.
  void step(Time now);

  // Makes a neighbour of a rank that the bootstrap root has introduced, until the overlay is up.
  void introduce(const PeerInfoMessage& message);
  // True once the overlay is up. Each first neighbour has then greeted this rank, and so owes it a goodbye.
  [[nodiscard]] bool is_ready() const { return ready_; }
  [[nodiscard]] std::vector<int> awaited_neighbours() const;

  // Makes a neighbour of a rank whose link has trouble, to find out whether its host can be reached.
  void watch(int peer);
  [[nodiscard]] Seconds reachable_for(int peer, Time now) const;
  // Asks a rank that cannot be dialled to dial this one.
  void request_link(int peer, int channel);
  std::vector<LinkRequest> take_link_requests() { return std::exchange(link_requests_, {}); }

  // From now on each step says goodbye to those that have yet to hear it.
  void leave() {
    if (!std::exchange(leaving_, true)) own_.notify();
  }
  [[nodiscard]] std::vector<int> awaiting_goodbye() const;

 private:
  enum class Role : std::uint8_t { later, introduced, first };
  struct Known {
    RankState state = RankState::present;
    std::uint32_t version = 0;
  };
  // What a neighbour is known to have. A new session starts afresh.
  struct Session {
    std::uint32_t number = 0;
    std::vector<Known> known{};
    std::optional<std::uint32_t> table_version{};
    std::uint64_t calls = 0;  // a fingerprint
    bool has_failure = false;
    bool has_goodbye = false;
  };
  struct Neighbour {
    Role role = Role::later;
    bool greeted = false;
    Session session{};
    std::optional<Time> refused_at{};
  };

  void add(int peer, Role role);
  bool exchange(int peer, Neighbour& neighbour, Time now);
  bool receive(int peer, Neighbour& neighbour, const ControlMessage& message);
  void receive_statuses(Session& session, const ControlMessage& message);
  bool receive_states(int peer, Session& session, const ControlMessage& message);
  void send_updates(int peer, Session& session);
  void send_table(int peer, Session& session);
  bool judge(int peer, Neighbour& neighbour, const Messenger::State& channel, Time now);
  void fail_host_of(int peer, const Error& error) const;
  void maintain_overlay(Time now);
  void dial_ranks_that_ask();
  void ask_to_be_dialled(Time now);

  OwnStatus& own_;
  Messenger& messenger_;
  const StatusTable& table_ = own_.table();
  const int rank_ = own_.rank();
  const Seconds longest_silence_;

  std::map<int, Neighbour> neighbours_;
  std::optional<Overlay> overlay_;
  std::vector<LinkRequest> link_requests_;
  std::vector<std::uint32_t> statuses_seen_;
  bool ready_ = false;
  bool leaving_ = false;
  std::optional<std::uint32_t> maintained_version_;
  Time next_maintenance_;
  std::uint64_t calls_seen_ = 0;  // the fingerprints at the last look, and of calls that have stood still
  std::uint64_t calls_still_ = 0;
};

}  // namespace tutti
