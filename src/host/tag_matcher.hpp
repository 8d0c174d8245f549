// Tag matching, as in MPI: tagged sends and receives need not match in order. A message that blocks the way
// to a receive's own is taken off its link, and kept in the unexpected queue until its receive is posted.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "src/host/task.hpp"

namespace tutti::host {

class TagMatcher {
 public:
  TagMatcher(OpenLinks& links, int rank, int ranks) : links_(links), rank_(rank), ranks_(ranks) {}

  // Takes a task whose call and buffer are set. Sends to one peer must then be pushed in order. A receive
  // needs no more than pull(), and is added to `ended` when it is done.
  void start(Task& task, std::vector<Task*>& ended);
  // These two make what progress they can without waiting, and return whether anything moved.
  bool push(Task& send);
  bool pull(std::vector<Task*>& ended) { return (!awaited_.empty() || any_receives_ > 0) && pull_all(ended); }

  // True if a call's message may bypass the matcher. If it does, count() must follow.
  [[nodiscard]] bool may_bypass(const Call& call) const {
    if (peers_.empty()) return false;
    return call.kind == Kind::send ||
           (!peers_[call.root].arriving && !has_tag(unexpected_, call) && !has_tag(posted_, call));
  }
  void count(const Call& call) {
    Peer& peer = peers_[call.root];
    ++(call.kind == Kind::send ? peer.sends_begun : peer.arrivals_ended);
  }

  // Fills in what a receive waits for, which pull() does not keep up to date.
  void describe_wait(Task& receive) const;
  void add_waits(Waits& waits) const;

  // The number of the message that must be delivered before the task can end. Messages from one rank to
  // another count from 1.
  [[nodiscard]] std::uint64_t serial_of(const Task& task) const;
  // True if this rank has started its side of message `serial`. `theirs` is the peer's side: send or receive.
  [[nodiscard]] bool has_matched(int peer, Kind theirs, std::uint64_t serial) const;
  // The oldest message in the unexpected queue, if there is one.
  [[nodiscard]] std::optional<Unreceived> unreceived() const;
  [[nodiscard]] std::uint64_t sends_to(int peer) const {
    return peers_.empty() ? 0 : peers_[peer].sends_begun;
  }
  [[nodiscard]] std::uint64_t arrivals_from(int peer) const {
    return peers_.empty() ? 0 : peers_[peer].arrivals_ended;
  }

 private:
  // A receive that has no message yet, or a message that has no receive.
  struct Unmatched {
    std::uint64_t age;  // the older of two has the lower number
    Task* receive = nullptr;
    Call call{};  // the message's, with its sender for a root
    std::vector<std::byte> data{};
  };
  // The keys are a tag's number and the sender, which may be TUTTI_ANY_RANK. Equal keys stay in order of age.
  using ByTag = std::multimap<std::pair<std::uint32_t, int>, Unmatched>;

  struct Peer {
    // The message that is being taken off the link goes to one of these two.
    bool arriving = false;
    Task* receive = nullptr;
    Unmatched* unexpected = nullptr;
    std::optional<LinkLost> loss;
    int awaiting = 0;  // the receives, and sends to itself, that need this link pulled
    bool is_listed = false;
    std::uint64_t pieces = 0;
    std::uint64_t sends_begun = 0;
    std::uint64_t arrivals_ended = 0;
  };

  static bool has_tag(const ByTag& queue, const Call& call) {
    if (queue.empty()) return false;
    const auto found = queue.lower_bound({call.number, TUTTI_ANY_RANK});
    return found != queue.end() && found->first.first == call.number;
  }
  void await(int peer, int change);
  ByTag::iterator oldest_unexpected(const Call& receive);
  void match(Task& receive, int sender, const Call& theirs);
  void end(Task& receive, std::vector<Task*>& ended);
  bool pull_all(std::vector<Task*>& ended);
  bool pull_piece(int sender, std::vector<Task*>& ended);
  void begin_message(int sender, const Call& theirs);

  OpenLinks& links_;
  int rank_;
  int ranks_;
  std::vector<Peer> peers_;   // by rank; empty until the first tagged call
  std::vector<int> awaited_;  // has every peer that is awaited
  int any_receives_ = 0;      // how many posted receives take any sender
  std::uint64_t age_ = 0;
  ByTag posted_;
  ByTag unexpected_;
};

}  // namespace tutti::host
