#pragma once

#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

#include "tutti/descriptor.hpp"

namespace tutti {

// What a layer needs of the other ranks while it sets itself up. Every rank makes the same calls in the
// same order; each throws if a rank has failed.
class Colleagues {
 public:
  virtual ~Colleagues() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int ranks() const = 0;
  // Returns the descriptors of this host's other ranks, by rank. A rank may offer an empty one.
  virtual std::vector<Descriptor> share(const Descriptor& mine) = 0;
  virtual void all_gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all) = 0;

  template <typename Card>
  std::vector<Card> all_gather(const Card& mine) {
    static_assert(std::is_trivially_copyable_v<Card>);
    std::vector<Card> all(ranks());
    all_gather_bytes(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
    return all;
  }
  void barrier() { all_gather('\0'); }
};

}  // namespace tutti
