#include "src/host/mailroom.hpp"

#include <algorithm>
#include <cstring>

namespace tutti::host {
namespace {

std::size_t bytes_of(const Letter& letter) { return letter.call.count * size_of(letter.call.type); }

bool is_meant_for(const Call& receive, int sender, const Call& message) {
  return receive.number == message.number && (receive.root == sender || receive.root == TUTTI_ANY_RANK);
}

}  // namespace

Letter& Mailroom::add(Letter letter) {
  const auto self = letters_.insert(letters_.end(), std::move(letter));
  self->self = self;
  return *self;
}

void Mailroom::start(const Operation& operation, Task& task) {
  boxes_.resize(ranks_);
  const Call& call = operation.call;
  if (call.kind == Kind::send) {
    task.letter = &add({call, const_cast<std::byte*>(operation.input)});
    task.letter->serial = ++boxes_[call.root].sends_begun;
    return boxes_[call.root].outgoing.push_back(task.letter);
  }
  const auto early = std::ranges::find_if(
      early_, [&](const Letter* each) { return is_meant_for(call, each->call.root, each->call); });
  if (early == early_.end())
    return expected_.push_back(task.letter = &add({call, operation.output, operation.source}));

  Letter& letter = *(task.letter = *early);
  early_.erase(early);
  if (!matches(call, letter.call)) {
    letter.mismatch.emplace(call, letter.call.root, letter.call);
    return;
  }
  std::ranges::copy(std::exchange(letter.kept, {}), operation.output);
  letter.early = false;
  letter.buffer = operation.output;
  letter.source = operation.source;
}

bool Mailroom::advance(Task& task) {
  Letter& letter = *task.letter;
  const bool sending = task.call.kind == Kind::send;
  bool moved = sending && push(letter);
  // A rank that sends to itself may have no receive yet, and nobody else can make room.
  if (sending && letter.call.root == rank_) moved |= pull(rank_);
  for (int peer = 0; peer < ranks_ && letter.call.root == TUTTI_ANY_RANK; ++peer) moved |= pull(peer);
  const int peer = letter.call.root;
  if (!sending && !letter.complete && peer != TUTTI_ANY_RANK) moved |= pull(peer);

  if (letter.mismatch) throw Mismatch(*letter.mismatch);
  if (!letter.complete) {
    if (!sending && peer != TUTTI_ANY_RANK && boxes_[peer].loss) throw LinkLost(*boxes_[peer].loss);
    task.cursors[0] = {
        .awaited = peer, .receiving = !sending, .link = peer == TUTTI_ANY_RANK ? nullptr : boxes_[peer].link};
    return moved;
  }
  if (letter.source) *letter.source = peer;
  letters_.erase(letter.self);
  task.running = false;
  return true;
}

void Mailroom::add_waits(const Task& task, Waits& waits) const {
  const int awaited = task.letter->call.root;
  for (int peer = 0; peer < ranks_; ++peer) {
    const Box& box = boxes_[peer];
    if ((awaited == peer || awaited == TUTTI_ANY_RANK) && box.link && !box.loss)
      box.link->add_waits(waits, task.call.kind == Kind::receive);
  }
}

std::uint64_t Mailroom::serial_of(const Letter& letter) const {
  if (letter.serial != 0) return letter.serial;
  return letter.call.root == TUTTI_ANY_RANK ? 0 : boxes_[letter.call.root].arrivals_ended + 1;
}

bool Mailroom::has_matched(int peer, Kind theirs, std::uint64_t serial) const {
  if (boxes_.empty()) return false;
  const Box& box = boxes_[peer];
  if (theirs == Kind::receive) return box.sends_begun >= serial;
  // Any receive from the peer takes all its messages off the link.
  const auto pulls = [&](const Letter* each) {
    return each->call.root == peer || each->call.root == TUTTI_ANY_RANK;
  };
  return box.arrivals_ended >= serial || (box.arriving && !box.arriving->early) ||
         std::ranges::any_of(expected_, pulls);
}

std::optional<Unreceived> Mailroom::unreceived() const {
  if (early_.empty()) return std::nullopt;
  return Unreceived{early_.front()->call.root, early_.front()->call};
}

Link* Mailroom::link_to(int peer) {
  Link*& link = boxes_[peer].link;
  return link ? link : link = links_.link(peer, kMailChannel);
}

bool Mailroom::push(Letter& letter) {
  std::list<Letter*>& outgoing = boxes_[letter.call.root].outgoing;
  Link* link = outgoing.front() == &letter ? link_to(letter.call.root) : nullptr;
  if (!link) return false;
  // An empty letter is one message too, so it counts as a byte.
  const bool all_committed = letter.moved >= std::max<std::size_t>(bytes_of(letter), 1);
  if (all_committed) {
    letter.complete = link->flush();
    if (letter.complete) outgoing.pop_front();
    return letter.complete;
  }
  const std::size_t bytes = std::min(bytes_of(letter) - letter.moved, links_.slot_bytes());
  if (!link->reserve(bytes)) return false;
  bytes > 0 ? link->commit_from(letter.call, letter.buffer + letter.moved, true) : link->commit(letter.call);
  letter.moved += std::max<std::size_t>(bytes, 1);
  return true;
}

bool Mailroom::pull(int peer) {
  Box& box = boxes_[peer];
  const auto next_bytes = [&] {
    return std::min(bytes_of(*box.arriving) - box.arriving->moved, links_.slot_bytes());
  };
  try {
    Link* link = box.loss ? nullptr : link_to(peer);
    if (!link) return false;
    Landing landing;
    if (box.arriving && !box.arriving->early)
      landing = {&box.arriving->call, box.arriving->buffer + box.arriving->moved, next_bytes()};
    const Message message = link->peek(landing);
    if (!message.call) return false;
    if (!box.arriving) box.arriving = &addressee(peer, *message.call);
    Letter& letter = *box.arriving;
    const std::size_t bytes = next_bytes();
    if (!link->length_is(bytes)) throw LinkLost{peer, "it sent a message of another length than it stated"};
    if (letter.early) {
      letter.kept.insert(letter.kept.end(), message.data, message.data + bytes);
    } else if (bytes > 0 && message.data != landing.place) {
      std::memcpy(letter.buffer + letter.moved, message.data, bytes);
    }
    letter.moved += bytes;
    letter.complete = letter.moved == bytes_of(letter);
    if (letter.complete) {
      box.arriving = nullptr;
      ++box.arrivals_ended;
    }
    link->release();
    return true;
  } catch (const LinkLost& loss) {
    box.loss = loss;  // an error only for a receive that needs this peer
    return false;
  }
}

Letter& Mailroom::addressee(int peer, const Call& theirs) {
  const auto expected = std::ranges::find_if(
      expected_, [&](const Letter* each) { return is_meant_for(each->call, peer, theirs); });
  if (expected != expected_.end()) {
    Letter& letter = **expected;
    expected_.erase(expected);
    letter.call.root = peer;
    if (matches(letter.call, theirs)) return letter;
    letter.mismatch.emplace(letter.call, peer, theirs);
  }
  Letter& letter = add({.call = theirs, .early = true});
  letter.call.root = peer;
  return *early_.emplace_back(&letter);
}

}  // namespace tutti::host
