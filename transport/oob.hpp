#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti {

class Link;

// The GPU proxy's links over the network, one to each rank. One thread uses them, and they last as long as
// the communicator.
class ProxyLinks {
 public:
  virtual ~ProxyLinks() = default;

  [[nodiscard]] virtual std::size_t slot_bytes() const = 0;  // the largest message; the same on all ranks
  // Null while the link is being connected, which needs no call by the peer. Throws LinkLost if that fails.
  virtual Link* link(int peer) = 0;
  // The peers with which a link has been requested, by either end.
  virtual std::vector<int> connected_peers() = 0;
};

// Out-of-band communication between the ranks, for a layer that is setting itself up. Every rank makes the
// same calls in the same order, and each call throws if a rank has failed.
class Oob {
 public:
  virtual ~Oob() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int ranks() const = 0;
  [[nodiscard]] virtual bool shares_host(int peer) const = 0;
  // Call this only if some ranks are on different hosts, or may not use the links within a host.
  virtual std::unique_ptr<ProxyLinks> proxy_links() = 0;
  // Prints a line on stderr, from this rank alone. A `routine` line is printed only under TUTTI_DEBUG.
  virtual void log(std::string_view text, bool routine) = 0;
  // Returns the descriptors of this host's other ranks, by rank. A rank may offer an empty one.
  virtual std::vector<Descriptor> share(const Descriptor& mine) = 0;
  virtual void all_gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all) = 0;

  template <typename Record>
  std::vector<Record> all_gather(const Record& mine) {
    static_assert(std::is_trivially_copyable_v<Record>);
    std::vector<Record> all(ranks());
    all_gather_bytes(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
    return all;
  }
  void barrier() { all_gather('\0'); }
};

}  // namespace tutti
