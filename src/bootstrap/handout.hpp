// Hands a descriptor to the other ranks of this host, over an abstract Unix socket that the secret names.
// Both ends prove the secret first.
#pragma once

#include <functional>
#include <optional>

#include "src/bootstrap/secret.hpp"
#include "tutti/descriptor.hpp"

namespace tutti {

class Handout {
 public:
  // Empty if another rank already listens under this secret.
  static std::optional<Handout> open(const Secret& secret);

  // Serves all callers at once, so that a stranger delays nobody. `finished` gets the number served; it is
  // asked whenever a caller hangs up, and at least ten times a second.
  void serve(const Descriptor& item, const std::function<bool(int served)>& finished) const;

 private:
  Handout(const Secret& secret, Descriptor listener) : secret_(secret), listener_(std::move(listener)) {}

  Secret secret_;
  Descriptor listener_;
};

struct Fetched {
  Descriptor item;
  Descriptor connection;  // closing it makes the other end ask `finished` again
};

// Empty if nobody listens. `waiting` runs ten times a second while the other end is slow, and may throw.
std::optional<Fetched> fetch(const Secret& secret, const std::function<void()>& waiting);

}  // namespace tutti
