// Transports between hosts. Each is one folder and one row of the table in networks.cpp.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transport/link.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti {

// An authenticated TCP connection to one peer, over which a thread at each end sets up a link. Its calls
// block, and throw LinkLost if the connection is lost or this rank ends.
class SetupSocket {
 public:
  virtual ~SetupSocket() = default;
  void send(std::span<const std::byte> bytes);
  void receive(std::span<std::byte> bytes);
  // Opens one more connection to the same peer. Both ends ask for the same number, in the same order.
  virtual Descriptor another() = 0;

  // Gives the peer this end's record, and returns its own.
  template <typename Record>
  Record exchange(const Record& mine) {
    send(std::as_bytes(std::span(&mine, 1)));
    Record theirs{};
    receive(std::as_writable_bytes(std::span(&theirs, 1)));
    return theirs;
  }

  Descriptor socket;  // does not block; the link that succeeds may take it
  int peer = 0;
  std::size_t slot_bytes = 0;

 private:
  // Sleeps until the socket may be ready for that poll event.
  virtual void await(short event) = 0;
  std::size_t moved(ssize_t result, short event);
};

struct NetworkOptions {
  static constexpr int kMostSockets = 16;
  struct Port {
    std::string device;
    std::optional<int> number;  // any, if not given
  };
  // A network outage shorter than this is survived.
  std::chrono::duration<double> timeout{30};
  // False for the last allowed transport, which must wait out an outage since no other can take over.
  bool has_fallback = true;
  std::optional<int> sockets;                // for each TCP link
  std::vector<std::string> nearest_devices;  // verbs device names, the nearest to this rank first
  std::vector<Port> rdma_devices;            // the allowed devices; all, if empty
  std::optional<int> rdma_gid;               // for RoCE ports
  int rdma_traffic_class = 0;
  int rdma_service_level = 0;
  int rdma_partition = 0;  // an index into the port's table of keys

  [[nodiscard]] bool allows_rdma_port(std::string_view device, int number) const {
    return rdma_devices.empty() || std::ranges::any_of(rdma_devices, [&](const Port& port) {
             return plain(port.device) == plain(device) && port.number.value_or(number) == number;
           });
  }
};

// Memory from which a link may send, and in which it may land a message, without a copy.
struct UserBuffer {
  std::span<std::byte> memory;
  bool on_gpu = false;  // for GPUDirect, which no transport has
};

// One rank's use of a transport. It outlives its links, and several threads may connect at once.
class Network {
 public:
  virtual ~Network() = default;
  // Either both ends get a link that has been proved with data, or both throw an Error that says why not,
  // with nothing left unread on the socket, so that the next transport can be tried.
  virtual std::unique_ptr<Link> connect(SetupSocket& setup) = 0;
  // Adds the buffer to the registration cache, and returns the user's handle. Null if it would gain nothing.
  virtual void* register_buffer(const UserBuffer&) { return nullptr; }
  // False unless register_buffer() gave that handle, and it has not been deregistered.
  virtual bool deregister_buffer(const void* /*handle*/) { return false; }
};

struct NetworkRow {
  const char* name;
  // `open` is null if the transport was left out of the build. It throws an Error with the remedy:
  // tuttiInvalidUsage if this host has no such hardware, tuttiInvalidArgument for a bad option, and another
  // code for a cause that deserves a warning.
  std::unique_ptr<Network> (*open)(const NetworkOptions& options);
};

// The transports, in order of preference.
std::span<const NetworkRow> all_networks();

}  // namespace tutti
