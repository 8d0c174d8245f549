#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>

namespace tutti::shm {

// Allocates ranges of offsets in a file. It takes the lowest that fits, to keep the file short.
class FreeList {
 public:
  std::uint64_t take(std::size_t bytes) {
    auto gap =
        gaps_.extract(std::ranges::find_if(gaps_, [&](const auto& each) { return each.second >= bytes; }));
    const std::uint64_t offset = gap.key();
    gap.key() += bytes;
    gap.mapped() -= bytes;
    if (gap.mapped() > 0) gaps_.insert(std::move(gap));
    return offset;
  }

  void give_back(std::uint64_t offset, std::size_t bytes) {
    const auto gap = gaps_.emplace(offset, bytes).first;
    join_with_next(gap);
    if (gap != gaps_.begin()) join_with_next(std::prev(gap));
  }

 private:
  using Gaps = std::map<std::uint64_t, std::uint64_t>;  // lengths by offset

  void join_with_next(Gaps::iterator gap) {
    if (const auto next = gaps_.extract(gap->first + gap->second)) gap->second += next.mapped();
  }

  Gaps gaps_{{0, INT64_MAX}};
};

}  // namespace tutti::shm
