#pragma once

#include <array>
#include <vector>

#include "algorithms/step.hpp"
#include "transport/link.hpp"

namespace tutti::host {

inline constexpr int kTagChannel = kChannels;  // for tagged transfers
inline constexpr int kHostChannels = kChannels + 1;

// The host path's links, each opened at its first use.
class OpenLinks {
 public:
  OpenLinks(Links& links, int ranks) : links_(links), slot_bytes_(links.slot_bytes()), open_(ranks) {}

  // Returns null while the link is being connected.
  Link* to(int peer, int channel) {
    Link*& link = open_[peer][channel];
    if (!link) [[unlikely]]
      link = links_.link(peer, channel);
    return link;
  }
  [[nodiscard]] Link* if_open(int peer, int channel) const { return open_[peer][channel]; }

  // These two are as in Links.
  [[nodiscard]] std::size_t slot_bytes() const { return slot_bytes_; }
  void confirm_zero_copy(int sender) { links_.confirm_zero_copy(sender); }

 private:
  Links& links_;
  std::size_t slot_bytes_;
  std::vector<std::array<Link*, kHostChannels>> open_;
};

}  // namespace tutti::host
