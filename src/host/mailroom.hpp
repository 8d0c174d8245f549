// Tagged sends and receives, which need not match in order. A message that stands in the way of a receive is
// taken off its link and kept until its own receive comes.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "src/host/task.hpp"
#include "tutti/operation.hpp"

namespace tutti::host {

// A send or receive in progress, or a message that has come before its receive.
struct Letter {
  Call call;  // a receive's peer becomes the sender once it has a message
  std::byte* buffer = nullptr;
  int* source = nullptr;
  std::uint64_t serial = 0;  // of a send
  std::size_t moved = 0;
  bool complete = false;
  bool early = false;
  std::vector<std::byte> kept{};  // in place of the buffer, while it is early
  std::optional<Mismatch> mismatch{};
  std::list<Letter>::iterator self{};
};

class Mailroom {
 public:
  Mailroom(Links& links, int rank, int ranks) : links_(links), rank_(rank), ranks_(ranks) {}

  void start(const Operation& operation, Task& task);
  // As Executor's.
  bool advance(Task& task);
  void add_waits(const Task& task, Waits& waits) const;

  // Which of the messages from one rank to another, counted from 1, a letter must see through before it can
  // end.
  [[nodiscard]] std::uint64_t serial_of(const Letter& letter) const;
  // Whether this rank has begun its side of that message, which is `theirs` to the peer.
  [[nodiscard]] bool has_matched(int peer, Kind theirs, std::uint64_t serial) const;
  // A message that was taken off its link, and has had no receive.
  [[nodiscard]] std::optional<Unreceived> unreceived() const;
  [[nodiscard]] std::uint64_t sends_to(int peer) const {
    return boxes_.empty() ? 0 : boxes_[peer].sends_begun;
  }
  [[nodiscard]] std::uint64_t arrivals_from(int peer) const {
    return boxes_.empty() ? 0 : boxes_[peer].arrivals_ended;
  }

 private:
  struct Box {
    Link* link = nullptr;
    std::list<Letter*> outgoing;
    Letter* arriving = nullptr;
    std::optional<LinkLost> loss;
    std::uint64_t sends_begun = 0;
    std::uint64_t arrivals_ended = 0;
  };

  Letter& add(Letter letter);
  Link* link_to(int peer);
  bool push(Letter& letter);
  bool pull(int peer);
  Letter& addressee(int peer, const Call& theirs);

  Links& links_;
  int rank_;
  int ranks_;
  std::vector<Box> boxes_;  // by rank, from the first use
  std::list<Letter> letters_;
  std::list<Letter*> expected_;  // receives with no message yet, oldest first
  std::list<Letter*> early_;     // the reverse
};

}  // namespace tutti::host
