// Speaks for one host at the hub during init: tells it of this host's ranks, and seats the others' on the
// board.
#pragma once

#include <optional>
#include <vector>

#include "src/bootstrap/unique_id.hpp"
#include "src/health/status_table.hpp"
#include "transport/socket/control_connection.hpp"

namespace tutti {

class RootClient {
 public:
  RootClient(const BootstrapHandle& ticket, const StatusTable& table);

  // True once every host knows all the ranks, or the hub is of no use. Throws if this host cannot go on.
  bool step(Waits& waits);

 private:
  void call(Waits& waits);
  void listen(const Waits& waits);
  void report();
  [[noreturn]] void lose_hub(std::string_view why) const;

  const BootstrapHandle& ticket_;
  const StatusTable& table_;
  std::optional<Connector> dial_;
  std::optional<ControlConnection> root_;
  std::vector<bool> announced_;
  bool said_last_word_ = false;
  bool finished_;
};

}  // namespace tutti
