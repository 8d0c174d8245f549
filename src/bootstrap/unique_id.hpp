#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "transport/socket/endpoint.hpp"
#include "transport/socket/secret.hpp"
#include "tutti.h"

namespace tutti {

// What a rank needs in order to join.
struct BootstrapHandle {
  Secret secret;
  std::optional<Endpoint> root{};  // not needed if all ranks are known to share a host
  std::uint32_t root_process = 0;  // its own_process(), if known
  bool lacks_key = false;          // if so, the secret is incomplete until contact_maker has run
  // If so, the id's maker and all ranks must be this user's processes on this host. A job on one host asks
  // that of an id whose bytes would let anyone in.
  bool local_only = false;

  // These two are for a communicator that is made from the ranks of another.
  std::string root_member{};              // names the rank that starts the root, which may be late
  std::function<void()> check_members{};  // it throws if one of them will never come
};

// Starts the bootstrap root in this process. `secret` is TUTTI_SECRET, which guards the id unless it is
// empty. With no secret, `for_own_user` keeps the id to this user's processes on this host.
tuttiUniqueId make_unique_id(const ListenOptions& options, std::string_view secret,
                             bool for_own_user = false);

// Fails the init of all who wait at the id's root, if this process made the id. This rank may have failed
// before it reached the root.
void abandon(const BootstrapHandle& handle, int rank, const std::exception& error) noexcept;

bool is_genuine(const tuttiUniqueId& id);
// Throws if the id is not genuine, or was made under another TUTTI_SECRET than that rank's.
BootstrapHandle handle_of(const tuttiUniqueId& id, std::string_view secret = {}, int rank = 0);
// If the handle lacks its key or is local only, checks that the id's maker is this user's process on this
// host, and gets the key from it. `waiting` runs before each sleep, and may throw.
BootstrapHandle contact_maker(BootstrapHandle handle, int rank, const std::function<void()>& waiting);

// The ids that a rank has made for growing its communicator. As in NCCL, it need not pass the latest. If the
// communicator ends first, the new ranks that wait at their roots are told.
class GrowIds {
 public:
  GrowIds() = default;
  GrowIds(const GrowIds&) = delete;
  GrowIds& operator=(const GrowIds&) = delete;
  ~GrowIds();

  void add(const tuttiUniqueId& id, BootstrapHandle handle, int rank);
  std::optional<tuttiUniqueId> take_latest() { return std::exchange(latest_, std::nullopt); }

 private:
  std::optional<tuttiUniqueId> latest_;
  std::vector<BootstrapHandle> handles_;
  int rank_ = 0;
};

}  // namespace tutti
