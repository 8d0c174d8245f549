// What all ways of making a communicator share.
#pragma once

#include "src/api/group.hpp"

namespace tutti::api {

// Set by tuttiFollowNccl.
inline thread_local constinit bool thread_follows_nccl = false;

// Returns the environment's settings, with the thread's GPU.
Settings default_settings();
// Overrides what the config defines.
Settings configured(Settings settings, const tuttiConfig_t* config);
std::optional<int> checked_device(int device, std::string_view argument);

tuttiUniqueId new_unique_id(const Settings& settings);
// Throws if that rank cannot use the id.
BootstrapHandle handle_for(const tuttiUniqueId& id, int rank, int ranks, const Settings& settings);
// Runs init, and sees to it that the id's root ends if this process has it.
std::unique_ptr<Communicator> join(const BootstrapHandle& handle, int rank, int ranks, Settings settings);

// Has the communicator made at the group's end, when the group's calls are done.
void defer_create(tuttiComm_t* comm, const Settings& settings, tuttiComm* parent,
                  const tuttiComm::Maker& maker);

// Makes every wait in init end if `check` throws.
void add_interrupt(Settings& settings, const std::function<void()>& check);

}  // namespace tutti::api
