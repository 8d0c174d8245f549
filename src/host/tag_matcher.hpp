// Tag matching, as in MPI: tagged sends and receives need not match in order. A message that blocks the way
// to a receive's own is taken off its link, and kept in the unexpected queue until its receive is posted.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "src/host/task.hpp"
#include "tutti/detail/core/operation.hpp"

namespace tutti::host {

// A send or receive in progress, or a message that has come before its receive.
struct TagRequest {
  Call call;  // a receive's peer is set to the sender once it has matched
  std::byte* buffer = nullptr;
  int* source = nullptr;
  std::uint64_t serial = 0;  // for a send, its number among those to that peer
  std::size_t moved = 0;
  bool complete = false;
  bool unexpected = false;
  std::vector<std::byte> unexpected_data{};  // holds the data while the message is unexpected
  std::optional<Mismatch> mismatch{};
  std::list<TagRequest>::iterator self{};
};

class TagMatcher {
 public:
  TagMatcher(Links& links, int rank, int ranks) : links_(links), rank_(rank), ranks_(ranks) {}

  void start(const Operation& operation, Task& task);
  // Makes what progress it can without waiting, like Executor::advance(). Returns whether anything moved.
  bool advance(Task& task);
  void add_waits(const Task& task, Waits& waits) const;

  // The number of the message that must be delivered before the request can end. Messages from one rank to
  // another count from 1.
  [[nodiscard]] std::uint64_t serial_of(const TagRequest& tag_request) const;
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
  struct PeerQueues {
    Link* link = nullptr;
    std::list<TagRequest*> outgoing;
    TagRequest* arriving = nullptr;
    std::optional<LinkLost> loss;
    std::uint64_t sends_begun = 0;
    std::uint64_t arrivals_ended = 0;
  };

  TagRequest& add(TagRequest tag_request);
  Link* link_to(int peer);
  bool push(TagRequest& tag_request);
  bool pull(int peer);
  TagRequest& match_request(int peer, const Call& theirs);

  Links& links_;
  int rank_;
  int ranks_;
  std::vector<PeerQueues> peers_;  // by rank; empty until the first tagged call
  std::list<TagRequest> requests_;
  std::list<TagRequest*> posted_;      // receives that have no message yet, oldest first
  std::list<TagRequest*> unexpected_;  // messages that have no receive yet, oldest first
};

}  // namespace tutti::host
