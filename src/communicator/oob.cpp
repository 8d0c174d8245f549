#include "src/communicator/oob.hpp"

#include "transport/socket/fd_server.hpp"

namespace tutti {
namespace {

class ManagedProxyLinks final : public ProxyLinks {
 public:
  explicit ManagedProxyLinks(LinkTable& links)
      : connections_(*links.connections()), slot_bytes_(links.slot_bytes()) {}

  [[nodiscard]] std::size_t slot_bytes() const override { return slot_bytes_; }
  Link* link(int peer) override { return connections_.link(peer, kProxyChannel); }
  std::vector<int> connected_peers() override { return connections_.peers_on(kProxyChannel); }

 private:
  static constexpr int kProxyChannel = host::kHostChannels;  // the first that the host path leaves free

  ConnectionManager& connections_;
  std::size_t slot_bytes_;
};

}  // namespace

std::unique_ptr<ProxyLinks> CommunicatorOob::proxy_links() {
  return std::make_unique<ManagedProxyLinks>(communicator_.links());
}

void CommunicatorOob::all_gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all) {
  Operation operation;
  operation.call = {
      .count = mine.size(), .number = ++number_, .kind = Kind::all_gather, .type = DataType::uint8};
  operation.input = mine.data();
  operation.output = all.data();
  communicator_.executor().start(operation, communicator_.calls().add(), {});
  communicator_.finish_calls();
}

std::vector<Descriptor> CommunicatorOob::share(const Descriptor& mine) {
  const Secret round = communicator_.secret().derive(fmt::format("share {}", number_));
  const auto secret_of = [&](int owner) { return round.derive(std::to_string(owner)); };
  std::optional<FdServer> fd_server = mine ? FdServer::open(secret_of(rank())) : std::nullopt;
  if (mine && !fd_server)
    fail(tuttiSystemError, "another program holds the socket {}. Make a new id.",
         unix_target(secret_of(rank())).name);
  const std::vector<char> offers = all_gather(static_cast<char>(fd_server.has_value()));

  std::vector<Descriptor> all(ranks());
  WaitTimer timer;
  const auto waiting = [&] {
    communicator_.watchdog().check();
    timer.check(communicator_.settings(), [&] {
      return fmt::format("init: rank {} is waiting to share memory with its peers", rank());
    });
  };
  for (int owner = 0; owner < ranks(); ++owner) {
    if (offers[owner] == 0 || !shares_host(owner)) continue;
    if (owner == rank()) {
      const int others = communicator_.layout().host_with(owner).size - 1;
      for (Waits waits; fd_server->step(mine, waits) < others; waits.sleep()) waiting();
      continue;
    }
    try {
      all[owner] = receive_fd(secret_of(owner), rank(), waiting).attachment;
    } catch (const Unreachable&) {
      fail(tuttiRemoteError, "init: {} has died or given up. See its own error.",
           communicator_.table().who(owner));
    }
  }
  return all;
}

}  // namespace tutti
