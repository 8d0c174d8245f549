// Gets a fresh id from rank 0 to the other ranks of a job, by a way that keeps it from everyone else.
#pragma once

#include <optional>

#include "src/bootstrap/launcher/id_file.hpp"

namespace tutti::launcher {

// It must last until the communicator is made, since rank 0 goes on handing out the id meanwhile.
class Rendezvous {
 public:
  // Throws, with the remedy, if the launcher and the settings offer no such way.
  Rendezvous(const JobRank& job_rank, const Settings& settings);

  [[nodiscard]] const tuttiUniqueId& id() const { return id_; }

 private:
  void meet();
  void by_file();
  void by_sockets(bool over_tcp);
  [[nodiscard]] ServerAddress address_over_tcp() const;
  [[nodiscard]] Search search_over_tcp() const;
  [[nodiscard]] std::optional<ServerSocket> socket_over_tcp() const;
  [[nodiscard]] Token key_on_one_host() const;
  [[nodiscard]] ServerSocket socket_on_one_host() const;
  void by_pmi();
  void start_id_server(std::vector<ServerSocket> server_sockets);

  const JobRank& job_rank_;
  const Settings& settings_;
  tuttiUniqueId id_{};
  std::optional<IdServer> id_server_;
  std::optional<IdFile> file_;
};

}  // namespace tutti::launcher
