#include "src/host/tag_matcher.hpp"

#include <algorithm>
#include <cstring>

namespace tutti::host {
namespace {

std::size_t bytes_of(const TagRequest& tag_request) {
  return tag_request.call.count * size_of(tag_request.call.type);
}

bool is_meant_for(const Call& receive, int sender, const Call& message) {
  return receive.number == message.number && (receive.root == sender || receive.root == TUTTI_ANY_RANK);
}

}  // namespace

TagRequest& TagMatcher::add(TagRequest tag_request) {
  const auto self = requests_.insert(requests_.end(), std::move(tag_request));
  self->self = self;
  return *self;
}

void TagMatcher::start(const Operation& operation, Task& task) {
  peers_.resize(ranks_);
  const Call& call = operation.call;
  if (call.kind == Kind::send) {
    task.tag_request = &add({call, const_cast<std::byte*>(operation.input)});
    task.tag_request->serial = ++peers_[call.root].sends_begun;
    return peers_[call.root].outgoing.push_back(task.tag_request);
  }
  const auto unexpected = std::ranges::find_if(
      unexpected_, [&](const TagRequest* each) { return is_meant_for(call, each->call.root, each->call); });
  if (unexpected == unexpected_.end())
    return posted_.push_back(task.tag_request = &add({call, operation.output, operation.source}));

  TagRequest& tag_request = *(task.tag_request = *unexpected);
  unexpected_.erase(unexpected);
  if (!matches(call, tag_request.call)) {
    tag_request.mismatch.emplace(call, tag_request.call.root, tag_request.call);
    return;
  }
  std::ranges::copy(std::exchange(tag_request.unexpected_data, {}), operation.output);
  tag_request.unexpected = false;
  tag_request.buffer = operation.output;
  tag_request.source = operation.source;
}

bool TagMatcher::advance(Task& task) {
  TagRequest& tag_request = *task.tag_request;
  const bool sending = task.call.kind == Kind::send;
  bool moved = sending && push(tag_request);
  // A rank that sends to itself may have no receive yet, and nobody else can drain the link.
  if (sending && tag_request.call.root == rank_) moved |= pull(rank_);
  for (int peer = 0; peer < ranks_ && tag_request.call.root == TUTTI_ANY_RANK; ++peer) moved |= pull(peer);
  const int peer = tag_request.call.root;
  if (!sending && !tag_request.complete && peer != TUTTI_ANY_RANK) moved |= pull(peer);

  if (tag_request.mismatch) throw Mismatch(*tag_request.mismatch);
  if (!tag_request.complete) {
    if (!sending && peer != TUTTI_ANY_RANK && peers_[peer].loss) throw LinkLost(*peers_[peer].loss);
    task.cursors[0] = {
        .awaited = peer, .receiving = !sending, .link = peer == TUTTI_ANY_RANK ? nullptr : peers_[peer].link};
    return moved;
  }
  if (tag_request.source) *tag_request.source = peer;
  requests_.erase(tag_request.self);
  task.running = false;
  return true;
}

void TagMatcher::add_waits(const Task& task, Waits& waits) const {
  const int awaited = task.tag_request->call.root;
  for (int peer = 0; peer < ranks_; ++peer) {
    const PeerQueues& queues = peers_[peer];
    if ((awaited == peer || awaited == TUTTI_ANY_RANK) && queues.link && !queues.loss)
      queues.link->add_waits(waits, task.call.kind == Kind::receive);
  }
}

std::uint64_t TagMatcher::serial_of(const TagRequest& tag_request) const {
  if (tag_request.serial != 0) return tag_request.serial;
  return tag_request.call.root == TUTTI_ANY_RANK ? 0 : peers_[tag_request.call.root].arrivals_ended + 1;
}

bool TagMatcher::has_matched(int peer, Kind theirs, std::uint64_t serial) const {
  if (peers_.empty()) return false;
  const PeerQueues& queues = peers_[peer];
  if (theirs == Kind::receive) return queues.sends_begun >= serial;
  // Any receive from the peer takes all its messages off the link.
  const auto pulls = [&](const TagRequest* each) {
    return each->call.root == peer || each->call.root == TUTTI_ANY_RANK;
  };
  return queues.arrivals_ended >= serial || (queues.arriving && !queues.arriving->unexpected) ||
         std::ranges::any_of(posted_, pulls);
}

std::optional<Unreceived> TagMatcher::unreceived() const {
  if (unexpected_.empty()) return std::nullopt;
  return Unreceived{unexpected_.front()->call.root, unexpected_.front()->call};
}

Link* TagMatcher::link_to(int peer) {
  Link*& link = peers_[peer].link;
  return link ? link : link = links_.link(peer, kTagChannel);
}

bool TagMatcher::push(TagRequest& tag_request) {
  std::list<TagRequest*>& outgoing = peers_[tag_request.call.root].outgoing;
  Link* link = outgoing.front() == &tag_request ? link_to(tag_request.call.root) : nullptr;
  if (!link) return false;
  // An empty send is one message too, so it counts as a byte.
  const bool all_committed = tag_request.moved >= std::max<std::size_t>(bytes_of(tag_request), 1);
  if (all_committed) {
    tag_request.complete = link->flush();
    if (tag_request.complete) outgoing.pop_front();
    return tag_request.complete;
  }
  const std::size_t bytes = std::min(bytes_of(tag_request) - tag_request.moved, links_.slot_bytes());
  if (!link->reserve(bytes)) return false;
  bytes > 0 ? link->commit_from(tag_request.call, tag_request.buffer + tag_request.moved, true)
            : link->commit(tag_request.call);
  tag_request.moved += std::max<std::size_t>(bytes, 1);
  return true;
}

bool TagMatcher::pull(int peer) {
  PeerQueues& queues = peers_[peer];
  const auto next_bytes = [&] {
    return std::min(bytes_of(*queues.arriving) - queues.arriving->moved, links_.slot_bytes());
  };
  try {
    Link* link = queues.loss ? nullptr : link_to(peer);
    if (!link) return false;
    RecvTarget target;
    if (queues.arriving && !queues.arriving->unexpected)
      target = {&queues.arriving->call, queues.arriving->buffer + queues.arriving->moved, next_bytes()};
    const Message message = link->peek(target);
    if (!message.call) return false;
    if (!queues.arriving) queues.arriving = &match_request(peer, *message.call);
    TagRequest& tag_request = *queues.arriving;
    const std::size_t bytes = next_bytes();
    if (!link->length_is(bytes)) throw LinkLost{peer, "it sent a message of another length than it stated"};
    if (tag_request.unexpected) {
      tag_request.unexpected_data.insert(tag_request.unexpected_data.end(), message.data,
                                         message.data + bytes);
    } else if (bytes > 0 && message.data != target.place) {
      std::memcpy(tag_request.buffer + tag_request.moved, message.data, bytes);
    }
    tag_request.moved += bytes;
    tag_request.complete = tag_request.moved == bytes_of(tag_request);
    if (tag_request.complete) {
      queues.arriving = nullptr;
      ++queues.arrivals_ended;
    }
    link->release();
    return true;
  } catch (const LinkLost& loss) {
    queues.loss = loss;  // an error only for a receive that needs this peer
    return false;
  }
}

TagRequest& TagMatcher::match_request(int peer, const Call& theirs) {
  const auto posted = std::ranges::find_if(
      posted_, [&](const TagRequest* each) { return is_meant_for(each->call, peer, theirs); });
  if (posted != posted_.end()) {
    TagRequest& tag_request = **posted;
    posted_.erase(posted);
    tag_request.call.root = peer;
    if (matches(tag_request.call, theirs)) return tag_request;
    tag_request.mismatch.emplace(tag_request.call, peer, theirs);
  }
  TagRequest& tag_request = add({.call = theirs, .unexpected = true});
  tag_request.call.root = peer;
  return *unexpected_.emplace_back(&tag_request);
}

}  // namespace tutti::host
