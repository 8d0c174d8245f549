// The executor's one fused step: it finds the sources and free slots, reduces or copies, and sends.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "src/host/executor.hpp"

namespace tutti::host {

// One attempt to run one repeat of a step, on one tile.
class Executor::StepRun {
 public:
  StepRun(Executor& executor, const Task& task, const Step& step, int channel, int stripe,
          Task::Cursor& cursor)
      : executor_(executor),
        task_(task),
        step_(step),
        from_(step.sources, step.source_count),
        to_(step.destinations, step.destination_count),
        cursor_(cursor),
        channel_(channel + stripe),
        stripe_(stripe),
        ranks_(executor.ranks_) {}

  // Returns false, and changes nothing, if a peer is not ready.
  bool run() {
    for (const Place& place : from_) note_user_block(place);
    for (const Place& place : to_) note_user_block(place);
    if (task_.uneven && !prepare_uneven()) [[unlikely]]
      return true;
    if (!find_sources() || !find_destinations()) return false;
    if (sources_ == 1 && step_.width == 1 && !(task_.reduction.scales_input && input_ != kNone)) {
      pass_on();
    } else if (step_.width == 1 && (sending_ > 0 || streams_result())) {
      combine_and_pass_on();
    } else {
      for (int member = 0;;) {
        combine({executor_.destinations_.data(), destinations_}, length_of(member));
        if (++member == step_.width) break;
        move_to(member, from_, executor_.sources_.data());
        move_to(member, to_, executor_.destinations_.data());
      }
      confirm_sources();
      for (const Queue::Unflushed& to : senders()) note_commit(to, to.link->commit(*header_));
    }
    for (Link* receiver : std::span(executor_.receivers_.data(), receiving_)) receiver->release();
    return true;
  }

 private:
  // Returns false if the step is to be skipped. The step's peers name the same block, and so skip it too.
  bool prepare_uneven() {
    if (user_block_ && has_pairwise_counts(task_.call)) {
      executor_.header_ = task_.call;
      executor_.header_.count = uneven_block(*user_block_, 0).bytes / size_of(task_.call.type);
      header_ = &executor_.header_;
    }
    return step_.width > 1 || length_of(0) > 0 || (cursor_.tile == 0 && task_.uneven->sends_empty_blocks);
  }

  bool find_sources() {
    for (const Place& place : from_) {
      if (place.where != Where::peer) {
        if (place.where == Where::input) input_ = sources_;
        executor_.sources_[sources_++] = address_of(place, 0);
        continue;
      }
      for (int k = 0; k < place.count; ++k) {
        const int peer = task_.schedule->rank_at(place.at(cursor_.repeat, k, ranks_));
        Link* link = executor_.links_.to(peer, channel_);
        const Message message = link ? link->peek(target()) : Message{};
        if (!message.call) return held_up_by(peer, link, true);
        if (!matches(*header_, *message.call)) [[unlikely]]
          throw Mismatch(*header_, peer, *message.call);
        executor_.sources_[sources_++] = message.data;
        if (message.zero_copy) {
          zero_copy_source_ = message.data;
          executor_.zero_copy_senders_[zero_copy_senders_++] = peer;
        }
        executor_.receivers_[receiving_++] = link;
      }
    }
    return true;
  }

  bool find_destinations() {
    const int last = step_.width - 1;
    const std::size_t message_bytes = last * task_.tiling.pitch(cursor_.tile) + length_of(last);
    for (const Place& place : to_) {
      if (place.where != Where::peer) {
        executor_.destinations_[destinations_++] = address_of(place, 0);
        continue;
      }
      for (int k = 0; k < place.count; ++k) {
        const int peer = task_.schedule->rank_at(place.at(cursor_.repeat, k, ranks_));
        Link* link = executor_.links_.to(peer, channel_);
        std::byte* slot = link ? link->reserve(message_bytes) : nullptr;
        if (!slot) return held_up_by(peer, link, false);
        executor_.destinations_[destinations_++] = slot;
        executor_.senders_[sending_++] = {link, peer};
      }
    }
    return true;
  }

  // Where the link may receive a large message directly, if the step only copies that message to the output.
  [[nodiscard]] RecvTarget target() const {
    if (task_.tiling.block < kLeastToReceiveInPlace || from_.size() > 1 || from_[0].count > 1 ||
        step_.width > 1 || !user_block_)
      return {};
    return {header_, address_of(*user_block_, 0), length_of(0), task_.output_copy.choice.method};
  }

  // Runs a step that only copies. A link may send the source zero-copy.
  void pass_on() {
    constexpr std::size_t kPage = 4096;  // a processor's own prefetching stops at the end of a page
    const std::byte* source = executor_.sources_[0];
    if (zero_copy_source_) return keep_and_pass_on(source, source + kPage);
    send(source, input_ != kNone ? task_.stable_input : source == user_address());
    const bool copied_to_peers = task_.queue->unflushed.empty();
    // A local copy prefetches for itself, so its input joins the lookahead only if nothing else is there.
    if (input_ != kNone && (sending_ > 0 ? copied_to_peers : executor_.lookahead_.empty()))
      executor_.lookahead_.add(source + length_of(0));
    keep(source, input_ != kNone ? source + kPage : nullptr);
  }

  // What lies in a peer's own buffer is good only once it has been read and confirmed, so peers get a copy.
  void keep_and_pass_on(const std::byte* source, const std::byte* ahead) const {
    if (sending_ > 0 && source != user_address()) {
      copy_bytes(CopyMethod::vector, executor_.scratch_.for_result(), source, length_of(0));
      source = executor_.scratch_.for_result();
    }
    keep(source, ahead);
    confirm_sources();
    send(source, source == user_address());
  }

  // Reduces into memory that this core has in its cache, and copies from there.
  void combine_and_pass_on() {
    if (input_ != kNone) executor_.lookahead_.add(executor_.sources_[input_] + length_of(0));
    if (zero_copy_source_) executor_.lookahead_.add(zero_copy_source_ + length_of(0));
    const auto output = std::ranges::find(to_, Where::output, &Place::where);
    const bool into_output = output != to_.end() && !streams_result();
    std::byte* result = into_output ? address_of(*output, 0) : executor_.scratch_.for_result();
    combine({&result, 1}, length_of(0));
    confirm_sources();
    send(result, into_output && step_.finishes);
    keep(result);
  }

  // True if the result should bypass the cache. Reducing straight into the output would first fetch it from
  // memory.
  [[nodiscard]] bool streams_result() const {
    return task_.output_copy.choice.method == CopyMethod::stream && step_.finishes && !task_.in_place;
  }

  void confirm_sources() const {
    for (const int sender : std::span(executor_.zero_copy_senders_.data(), zero_copy_senders_))
      executor_.links_.confirm_zero_copy(sender);
  }

  void send(const std::byte* source, bool stable) const {
    Multicast multicast{static_cast<int>(sending_)};
    for (const Queue::Unflushed& to : senders())
      note_commit(to, to.link->commit_multicast(*header_, source, stable, multicast));
  }

  // Copies to the destinations that are not peers.
  void keep(const std::byte* source, const std::byte* ahead = nullptr) const {
    std::byte* const* next = executor_.destinations_.data();
    for (const Place& place : to_) {
      std::byte* destination = *std::exchange(next, next + place.count);
      if (place.where == Where::peer || destination == source) continue;
      const CopyMethod method =
          place.where == Where::output ? task_.output_copy.choice.method : CopyMethod::vector;
      copy_bytes(method, destination, source, length_of(0), ahead ? ahead : executor_.lookahead_.take());
    }
  }

  [[nodiscard]] const std::byte* user_address() const {
    return user_block_ ? address_of(*user_block_, 0) : nullptr;
  }

  [[nodiscard]] std::span<const Queue::Unflushed> senders() const {
    return {executor_.senders_.data(), sending_};
  }

  void note_commit(const Queue::Unflushed& to, bool flushed) const {
    std::vector<Queue::Unflushed>& unflushed = task_.queue->unflushed;
    if (!flushed && std::ranges::find(unflushed, to) == unflushed.end()) unflushed.push_back(to);
  }

  bool held_up_by(int peer, Link* link, bool receiving) {
    cursor_.awaited = peer;
    cursor_.link = link;
    cursor_.receiving = receiving;
    return false;
  }

  void note_user_block(const Place& place) {
    if (!user_block_ && place.where <= Where::output) user_block_ = &place;
  }

  [[nodiscard]] int block_of(const Place& place, int member) const {
    return task_.schedule->block_at(task_.call.kind, place.where,
                                    place.at(cursor_.repeat, step_.offset_of(member), ranks_));
  }

  [[nodiscard]] const Block& uneven_block(const Place& place, int member) const {
    return (place.where == Where::input ? task_.uneven->input
                                        : task_.uneven->output)[block_of(place, member)];
  }

  [[nodiscard]] std::size_t length_of(int member) const {
    if (!user_block_) return task_.tiling.longest(cursor_.tile);
    if (task_.uneven) [[unlikely]]
      return uneven_block(*user_block_, member)
          .tile_length(cursor_.tile * task_.tiling.tile, task_.tiling.tile);
    return task_.tiling.length(block_of(*user_block_, member), cursor_.tile);
  }

  // Casting away const is safe, since the verifier proves that input is only read.
  [[nodiscard]] std::byte* address_of(const Place& place, int member) const {
    const int block = block_of(place, member);
    if (place.where == Where::scratch)
      return executor_.scratch_.of_schedule(stripe_) + block * task_.tiling.tile;
    std::byte* buffer = place.where == Where::input ? const_cast<std::byte*>(task_.input) : task_.output;
    if (task_.uneven) [[unlikely]]
      return buffer + uneven_block(place, member).offset + cursor_.tile * task_.tiling.tile;
    return buffer + task_.tiling.offset(block, cursor_.tile);
  }

  template <typename Pointer>
  void move_to(int member, std::span<const Place> places, Pointer* pointer) const {
    for (const Place& place : places) {
      for (int k = 0; k < place.count; ++k, ++pointer) {
        *pointer = place.where == Where::peer ? *pointer + task_.tiling.pitch(cursor_.tile)
                                              : address_of(place, member);
      }
    }
  }

  void combine(std::span<std::byte*> destinations, std::size_t bytes) const {
    if (bytes == 0) return;
    const std::span sources(executor_.sources_.data(), sources_);
    if (task_.reduction.scales_input && input_ != kNone) {
      std::byte* scaled = executor_.scratch_.for_scaled_input();
      scale(task_.call.type, task_.reduction.factor, sources[input_], scaled, bytes);
      sources[input_] = scaled;
    }
    if (sources.size() > 1)
      return task_.reduce_kernel(sources, destinations, bytes, task_.reduction.divisor(step_.finishes));
    for (std::byte* destination : destinations) {
      if (destination != sources[0]) copy_bytes(CopyMethod::vector, destination, sources[0], bytes);
    }
  }

  static constexpr std::size_t kNone = -1;
  static constexpr std::size_t kLeastToReceiveInPlace = 4096;

  Executor& executor_;
  const Task& task_;
  const Step& step_;
  const std::span<const Place> from_;
  const std::span<const Place> to_;
  Task::Cursor& cursor_;
  const int channel_;
  const int stripe_;
  const int ranks_;
  const Call* header_ = &task_.call;
  const Place* user_block_ = nullptr;
  const std::byte* zero_copy_source_ = nullptr;  // a source that lies in a peer's own buffer
  std::size_t input_ = kNone;
  std::size_t sources_ = 0;
  std::size_t destinations_ = 0;
  std::size_t receiving_ = 0;
  std::size_t zero_copy_senders_ = 0;
  std::size_t sending_ = 0;
};

}  // namespace tutti::host
