// With this server rank 0 hands the id of one communicator to the other ranks of its job. It is open only
// while that communicator is being made, so nothing that an earlier call, program or attempt has left can be
// taken for it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "src/bootstrap/launcher/job.hpp"
#include "src/settings/settings.hpp"
#include "transport/socket/event_loop.hpp"
#include "transport/socket/handshake.hpp"

namespace tutti::launcher {

// One rank's part in one call of tuttiCommInitFromEnv.
struct JobRank {
  LaunchedJob job;
  int call = 0;          // counts this process's calls
  std::string secret{};  // its TUTTI_SECRET
};

// One way to reach an id server.
struct ServerSocket {
  ListeningSockets listeners;
  Token key;
};

class IdServer {
 public:
  // Serves each rank once, on the control thread. A client must know its socket's key and, on a Unix
  // socket, be this user. The id travels encrypted.
  IdServer(std::vector<ServerSocket> server_sockets, const JobRank& owner, const tuttiUniqueId& id);
  ~IdServer();

 private:
  EventLoop& loop_ = EventLoop::get();
  std::optional<EventLoop::Task> task_;
};

struct ServerAddress {
  Token key;
  std::vector<SocketAddress> targets;
  bool doubtful = false;  // true if rank 0 is unlikely ever to listen at the targets
};

struct Search {
  // This is asked again and again. It throws a Retry if there is no address so far.
  std::function<ServerAddress()> address;
  // If given, a listener that keeps failing to prove the key is an error, with this advice.
  std::string advice_on_wrong_key{};
  // What to do if rank 0 runs but is not reached. Reports of the wait include it, and with a doubtful
  // address the first comes within seconds.
  std::string advice_on_absence{};
};
// Says why rank 0 cannot be asked for the id so far.
struct Retry : Error {
  explicit Retry(const std::string& why) : Error(tuttiRemoteError, why) {}
};

// Waits for the id server to start, and tries all the ways to it at once.
tuttiUniqueId fetch_id(const std::vector<Search>& searches, const JobRank& job_rank,
                       const Settings& settings);

// Whether an id server answers there within a second.
bool is_open(const ServerAddress& address);

}  // namespace tutti::launcher
