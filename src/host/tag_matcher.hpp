// Tagged sends and receives, which need not match in order. A message that stands in the way of a receive is
// taken off its link and kept until its own receive comes.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "src/host/task.hpp"
#include "tutti/detail/core/operation.hpp"

namespace tutti::host {

// A send or receive in progress, or a message that has come before its receive.
struct TagRequest {
  Call call;  // a receive's peer becomes the sender once it has a message
  std::byte* buffer = nullptr;
  int* source = nullptr;
  std::uint64_t serial = 0;  // of a send
  std::size_t moved = 0;
  bool complete = false;
  bool early = false;
  std::vector<std::byte> kept{};  // in place of the buffer, while it is early
  std::optional<Mismatch> mismatch{};
  std::list<TagRequest>::iterator self{};
};

class TagMatcher {
 public:
  TagMatcher(Links& links, int rank, int ranks) : links_(links), rank_(rank), ranks_(ranks) {}

  void start(const Operation& operation, Task& task);
  // As Executor's.
  bool advance(Task& task);
  void add_waits(const Task& task, Waits& waits) const;

  // Which of the messages from one rank to another, counted from 1, a letter must see through before it can
  // end.
  [[nodiscard]] std::uint64_t serial_of(const TagRequest& tag_request) const;
  // Whether this rank has begun its side of that message, which is `theirs` to the peer.
  [[nodiscard]] bool has_matched(int peer, Kind theirs, std::uint64_t serial) const;
  // A message that was taken off its link, and has had no receive.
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
  TagRequest& addressee(int peer, const Call& theirs);

  Links& links_;
  int rank_;
  int ranks_;
  std::vector<PeerQueues> peers_;  // by rank, from the first use
  std::list<TagRequest> requests_;
  std::list<TagRequest*> expected_;  // receives with no message yet, oldest first
  std::list<TagRequest*> early_;     // the reverse
};

}  // namespace tutti::host
