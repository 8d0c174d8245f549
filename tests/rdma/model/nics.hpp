// A libibverbs.so.1 whose NICs are tables in this process. It holds its user to the rules of the manual that
// Soft-RoCE cannot show or does not enforce. A request takes effect as it is posted, except in an outage.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace tutti::model {

// It has one port, with one GID.
struct Nic {
  std::string name;
  ibv_transport_type transport = IBV_TRANSPORT_IB;
  std::uint8_t link_layer = IBV_LINK_LAYER_INFINIBAND;
  std::uint8_t port_flags = 0;
  std::uint8_t speed = 64;  // HDR
  ibv_mtu mtu = IBV_MTU_4096;
  std::uint32_t most_inline = 828;
  bool makes_queue_pairs = true;
  int lookups_that_time_out = 0;
  int timer_factor = 1;  // how many times the nominal ACK timeout it waits
};

struct Send {
  std::uint32_t bytes;
  bool is_inline;
  bool signalled;
};

struct Connection {
  std::string nic;
  int partition;
  ibv_mtu mtu;
  ibv_ah_attr route;
};

struct Log {
  std::vector<Connection> connections;
  std::vector<Send> sends;
  bool pinned_before_fork_init = false;
};

// Not while a link exists. Empties the log.
void install(const std::vector<Nic>& nics);
// For the test's thread, while no other is in a call.
Log& log();
// In an outage, address lookups fail and requests are lost. Afterwards a queue pair sends its lost requests
// again when its ACK timeout ends, and later requests wait behind them.
void set_outage(bool outage);
bool has_outage();
// Starts an outage as the next request is posted.
void start_outage_at_next_send();
// Moves the clock of the ACK timeouts, which otherwise stands still.
void elapse(double seconds);
// Counts from the last install().
int queue_pairs_made();
// How many memory regions hold that address.
int regions_at(const void* address);

}  // namespace tutti::model
#pragma GCC visibility pop
