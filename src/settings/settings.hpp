#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "algorithms/planner.hpp"
#include "cuda/tuning.hpp"
#include "src/settings/profile.hpp"
#include "transport/copy.hpp"
#include "transport/network.hpp"
#include "transport/socket/endpoint.hpp"
#include "tutti/detail/os/timeouts.hpp"

namespace tutti {

// The settings on which all ranks must agree.
struct SharedSettings {
  Preferences preferences;
  std::uint32_t networks = (1U << all_networks().size()) - 1;  // a bit for each allowed row
  bool allows_shm = true;
  bool allows_cuda_ipc = true;
  bool allows_cuda_pinned = true;
  Profile profile{};
  cuda::Tuning gpu_tuning{};

  [[nodiscard]] bool allows_network(std::string_view name) const {
    const auto row = std::ranges::find(all_networks(), name, &NetworkRow::name);
    return row != all_networks().end() && row->open && (networks >> (row - all_networks().begin()) & 1) != 0;
  }
  // Whether the GPUs of one host may reach each other without a network.
  [[nodiscard]] bool allows_cuda_links() const { return allows_cuda_ipc || allows_cuda_pinned; }
};

// How tuttiCommInitFromEnv may find the job's other ranks.
struct RendezvousOptions {
  std::string id_file;
  std::string secret;  // it also guards the ids that programs pass themselves
  std::string root_host;
  std::uint16_t root_port = 0;
};

// What the environment and the config ask of one rank.
struct Settings {
  SharedSettings shared;
  std::map<std::string, std::string> shared_as_given;  // by the name of each setting
  bool reproducible = false;
  bool debug = false;
  bool graph_mixing = true;
  std::optional<Seconds> timeout;
  bool program_sets_timeout = false;  // so TUTTI_TIMEOUT has no effect, and no message may advise it
  void set_timeout(int milliseconds) {
    timeout = milliseconds > 0 ? std::optional(Seconds(milliseconds / 1e3)) : std::nullopt;
    program_sets_timeout = true;
  }
  std::string host_id;
  ListenOptions listening;
  NetworkOptions network;
  RendezvousOptions rendezvous;
  std::string trace;
  std::optional<CopyMethod> forced_copy;

  std::string name;
  bool blocking = true;
  bool follows_nccl = false;  // see tuttiFollowNccl
  std::optional<int> device;
  std::optional<int> max_blocks;

  // Every wait in init calls this, which may throw to end it.
  std::function<void()> interrupt;

  // Whether GPU memory would take a network even within a host.
  [[nodiscard]] bool gpus_need_network() const {
    return device && !shared.allows_cuda_links() && shared.networks != 0;
  }
};

// Throws for a bad value, naming the variable.
Settings settings_from_environment();
// Null removes it.
void set_default(std::string_view name, const char* value);

}  // namespace tutti
