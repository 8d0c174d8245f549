#include "src/host/tag_matcher.hpp"

#include <algorithm>

#include "transport/copy.hpp"

namespace tutti::host {
namespace {

std::size_t bytes_of(const Call& call) { return call.count * size_of(call.type); }

}  // namespace

void TagMatcher::await(int peer, int change) {
  if (peer == TUTTI_ANY_RANK) {
    any_receives_ += change;
    return;
  }
  peers_[peer].awaiting += change;
  if (!std::exchange(peers_[peer].is_listed, true)) awaited_.push_back(peer);
}

TagMatcher::ByTag::iterator TagMatcher::oldest_unexpected(const Call& receive) {
  auto oldest = unexpected_.end();
  // This visits the oldest message of each sender that the receive takes.
  for (auto next = unexpected_.lower_bound({receive.number, receive.root});
       next != unexpected_.end() && next->first.first == receive.number;
       next = unexpected_.upper_bound(next->first)) {
    if (receive.root != TUTTI_ANY_RANK) return next->first.second == receive.root ? next : oldest;
    if (oldest == unexpected_.end() || next->second.age < oldest->second.age) oldest = next;
  }
  return oldest;
}

void TagMatcher::start(Task& task, std::vector<Task*>& ended) {
  peers_.resize(ranks_);
  const Call& call = task.call;
  if (call.kind == Kind::send) {
    task.tagged.peer = call.root;
    task.tagged.serial = ++peers_[call.root].sends_begun;
    // A rank that sends to itself may have no receive yet, and nobody else can drain the link.
    if (call.root == rank_) await(rank_, 1);
    return;
  }
  await(task.tagged.peer = call.root, 1);
  const auto found = oldest_unexpected(call);
  if (found == unexpected_.end()) {
    posted_.emplace(std::pair(call.number, call.root), Unmatched{++age_, &task});
    return;
  }
  const Unmatched& message = found->second;
  match(task, message.call.root, message.call);
  std::ranges::copy(message.data, task.output);
  task.tagged.moved = message.data.size();
  if (Peer& peer = peers_[task.tagged.peer]; peer.unexpected == &message) {
    peer.unexpected = nullptr;
    peer.receive = &task;
  } else {
    end(task, ended);
  }
  unexpected_.erase(found);
}

void TagMatcher::match(Task& receive, int sender, const Call& theirs) {
  if (!matches(receive.call, theirs)) {
    Call mine = receive.call;
    mine.root = sender;
    throw Mismatch(mine, sender, theirs);
  }
  await(std::exchange(receive.tagged.peer, sender), -1);
  await(sender, 1);
}

void TagMatcher::end(Task& receive, std::vector<Task*>& ended) {
  await(receive.tagged.peer, -1);
  if (receive.tagged.source) *receive.tagged.source = receive.tagged.peer;
  ended.push_back(&receive);
}

bool TagMatcher::push(Task& send) {
  Link* link = links_.to(send.call.root, kTagChannel);
  send.cursors[0] = {.awaited = send.call.root, .link = link};
  if (!link) return false;
  const std::size_t total = bytes_of(send.call);
  std::size_t& moved = send.tagged.moved;
  // An empty send is one message too, so it counts as a byte.
  const auto all_committed = [&] { return moved >= std::max<std::size_t>(total, 1); };
  const bool commits = !all_committed();
  if (commits) {
    const std::size_t bytes = std::min(total - moved, links_.slot_bytes());
    if (!link->reserve(bytes)) return false;
    bytes > 0 ? link->commit_from(send.call, send.input + moved, true) : link->commit(send.call);
    moved += std::max<std::size_t>(bytes, 1);
  }
  if (!all_committed() || !link->flush()) return commits;
  if (send.call.root == rank_) await(rank_, -1);
  send.running = false;
  return true;
}

bool TagMatcher::pull_all(std::vector<Task*>& ended) {
  bool moved = false;
  for (int peer = 0; peer < ranks_ && any_receives_ > 0; ++peer) moved |= pull_piece(peer, ended);
  for (std::size_t i = 0; i < awaited_.size();) {
    Peer& peer = peers_[awaited_[i]];
    if (peer.awaiting > 0) moved |= pull_piece(awaited_[i], ended);
    if (peer.awaiting > 0) {
      ++i;
      continue;
    }
    peer.is_listed = false;
    awaited_[i] = awaited_.back();
    awaited_.pop_back();
  }
  return moved;
}

bool TagMatcher::pull_piece(int sender, std::vector<Task*>& ended) {
  Peer& peer = peers_[sender];
  const auto bytes_left = [&] {
    return peer.receive ? bytes_of(peer.receive->call) - peer.receive->tagged.moved
                        : bytes_of(peer.unexpected->call) - peer.unexpected->data.size();
  };
  const auto next_place = [&] { return peer.receive->output + peer.receive->tagged.moved; };
  try {
    Link* link = peer.loss ? nullptr : links_.to(sender, kTagChannel);
    if (!link) return false;
    RecvTarget target;
    if (peer.receive)
      target = {&peer.receive->call, next_place(), std::min(bytes_left(), links_.slot_bytes())};
    const Message message = link->peek(target);
    if (!message.call) return false;
    if (!peer.arriving) begin_message(sender, *message.call);
    const std::size_t bytes = std::min(bytes_left(), links_.slot_bytes());
    if (!link->length_is(bytes)) throw LinkLost{sender, "it sent a message of another length than it stated"};
    if (peer.receive) {
      if (message.data != target.place) copy_bytes(CopyMethod::vector, next_place(), message.data, bytes);
      peer.receive->tagged.moved += bytes;
    } else {
      peer.unexpected->data.insert(peer.unexpected->data.end(), message.data, message.data + bytes);
    }
    if (message.zero_copy) links_.confirm_zero_copy(sender);
    ++peer.pieces;
    if (bytes_left() == 0) {
      peer.arriving = false;
      peer.unexpected = nullptr;
      ++peer.arrivals_ended;
      if (peer.receive) end(*std::exchange(peer.receive, nullptr), ended);
    }
    link->release();
    return true;
  } catch (const LinkLost& loss) {
    peer.loss = loss;  // an error only for a receive that needs this peer
    return true;
  }
}

void TagMatcher::begin_message(int sender, const Call& theirs) {
  Peer& peer = peers_[sender];
  auto oldest = posted_.end();
  for (const int taken : {sender, TUTTI_ANY_RANK}) {
    const auto found = posted_.lower_bound({theirs.number, taken});
    if (found == posted_.end() || found->first != std::pair(theirs.number, taken)) continue;
    if (oldest == posted_.end() || found->second.age < oldest->second.age) oldest = found;
  }
  if (oldest != posted_.end()) {
    match(*oldest->second.receive, sender, theirs);
    peer.receive = posted_.extract(oldest).mapped().receive;
  } else {
    peer.unexpected =
        &unexpected_.emplace(std::pair(theirs.number, sender), Unmatched{++age_, nullptr, theirs})->second;
    peer.unexpected->call.root = sender;
  }
  peer.arriving = true;
}

void TagMatcher::describe_wait(Task& receive) const {
  const int sender = receive.tagged.peer;
  receive.cursors[0] = {.awaited = sender, .receiving = true};
  if (sender == TUTTI_ANY_RANK) return;
  receive.cursors[0].link = links_.if_open(sender, kTagChannel);
  receive.loss = peers_[sender].loss;
  receive.moves = peers_[sender].pieces;
}

void TagMatcher::add_waits(Waits& waits) const {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    Link* link = links_.if_open(rank, kTagChannel);
    if (link && !peers_[rank].loss && (any_receives_ > 0 || peers_[rank].awaiting > 0))
      link->add_waits(waits, true);
  }
}

std::uint64_t TagMatcher::serial_of(const Task& task) const {
  if (task.call.kind == Kind::send) return task.tagged.serial;
  return task.tagged.peer == TUTTI_ANY_RANK ? 0 : peers_[task.tagged.peer].arrivals_ended + 1;
}

bool TagMatcher::has_matched(int peer, Kind theirs, std::uint64_t serial) const {
  if (peers_.empty()) return false;
  if (theirs == Kind::receive) return peers_[peer].sends_begun >= serial;
  // Any receive from the peer takes all its messages off the link.
  return peers_[peer].arrivals_ended >= serial || peers_[peer].awaiting > 0 || any_receives_ > 0;
}

std::optional<Unreceived> TagMatcher::unreceived() const {
  if (unexpected_.empty()) return std::nullopt;
  const Call& oldest = std::ranges::min_element(unexpected_, {}, [](const auto& each) {
                         return each.second.age;
                       })->second.call;
  return Unreceived{oldest.root, oldest};
}

}  // namespace tutti::host
