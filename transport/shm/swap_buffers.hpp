// The buffers that a link's two ends pass back and forth with their messages. On some processors a read
// moves a modified cache line to the reader in the exclusive state, so the reader can write to it at no
// further cost. A buffer that only ever went one way would make each line cross between the cores twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace tutti::shm {

// One end's view. Only a buffer's owner touches it. Sending a message in it makes the receiver the owner.
class SwapBuffers {
 public:
  // Each end brings this many. A two-shot all-reduce has four in use at once.
  static constexpr std::uint32_t kEach = 4;

  SwapBuffers(std::byte* own, std::byte* peers, std::size_t slot_bytes)
      : own_(own), peers_(peers), slot_bytes_(slot_bytes) {
    borrowed_.reserve(kEach);
    for (std::uint32_t index = kEach; index > 0; --index) hold(index - 1);
  }

  // Each end numbers its own buffers first. This turns one end's index into the other's.
  static constexpr std::uint32_t at_other_end(std::uint32_t index) { return (index + kEach) % (2 * kEach); }
  [[nodiscard]] std::byte* at(std::uint32_t index) const {
    return (index < kEach ? own_ : peers_) + index % kEach * slot_bytes_;
  }

  [[nodiscard]] bool holds_one_of_the_peers() const { return !borrowed_.empty(); }
  void hold(std::uint32_t index) { (index < kEach ? unused_ : borrowed_).push_back(index); }
  // Gives up a buffer, the peer's before its own. The one read last is the likeliest to be in the cache.
  std::optional<std::uint32_t> take() {
    std::vector<std::uint32_t>& held = borrowed_.empty() ? unused_ : borrowed_;
    if (held.empty()) return std::nullopt;
    const std::uint32_t index = held.back();
    held.pop_back();
    return index;
  }

 private:
  std::byte* own_;
  std::byte* peers_;
  std::size_t slot_bytes_;
  std::vector<std::uint32_t> unused_;
  std::vector<std::uint32_t> borrowed_;
};

}  // namespace tutti::shm
