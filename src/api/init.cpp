// Making a communicator from an id.
#include <algorithm>

#include "src/api/create.hpp"
#include "src/bootstrap/root.hpp"

namespace tutti::api {
namespace {

void defer_join(tuttiComm_t* comm, const BootstrapHandle& handle, int rank, int ranks,
                const Settings& settings) {
  defer_create(comm, settings, nullptr, std::bind_front(join, handle, rank, ranks));
}

void init_rank(tuttiComm_t* comm, int ranks, const tuttiUniqueId& id, int rank, const tuttiConfig_t* config) {
  required(comm, "comm") = nullptr;
  in_range(ranks, "nranks", 1, TUTTI_MAX_RANKS);
  in_range(rank, "rank", 0, ranks - 1);
  const Settings settings = configured(default_settings(), config);
  // A lone rank has nobody to meet, and PyTorch gives it an id that was never filled in.
  const bool is_alone = ranks == 1 && !is_genuine(id);
  defer_join(comm, is_alone ? BootstrapHandle{Secret(random_token())} : handle_for(id, rank, ranks, settings),
             rank, ranks, settings);
}

// Only one rank of each host connects to the root, so one id is enough.
void init_scalable(tuttiComm_t* comm, int ranks, int rank, int id_count, const tuttiUniqueId* ids,
                   const tuttiConfig_t* config) {
  required(comm, "newcomm") = nullptr;
  in_range(id_count, "nId", 1);
  init_rank(comm, ranks, required(ids, "commIds"), rank, config);
  const std::string secret = settings_from_environment().rendezvous.secret;
  for (const tuttiUniqueId& id : std::span(ids, id_count).subspan(1)) {
    if (std::memcmp(&id, ids, sizeof id) != 0) stop_root(handle_of(id, secret, rank).secret);
  }
}

void init_all(tuttiComm_t* comms, int ranks, const int* devices) {
  required(comms, "comms");
  in_range(ranks, "ndev", 1, TUTTI_MAX_RANKS);
  std::fill_n(comms, ranks, nullptr);
  Settings settings = default_settings();
  const BootstrapHandle handle{Secret(random_token())};
  for (int rank = 0; rank < ranks; ++rank) {
    if (devices) {
      settings.device = checked_device(devices[rank], fmt::format("devlist[{}]", rank));
    } else if (settings.device) {
      settings.device = rank % cuda::device_count();
    }
    defer_join(&comms[rank], handle, rank, ranks, settings);
  }
}

}  // namespace
}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiSetDefault(const char* name, const char* value) {
  return api::guarded(__func__, [&] { tutti::set_default(&api::required(name, "name"), value); });
}

tuttiResult_t tuttiFollowNccl(int on) {
  api::thread_follows_nccl = on != 0;
  return tuttiSuccess;
}

tuttiResult_t tuttiGetUniqueId(tuttiUniqueId* uniqueId) {
  return api::guarded(__func__, [&] {
    tuttiUniqueId& id = api::required(uniqueId, "uniqueId");
    id = api::new_unique_id(tutti::settings_from_environment());
  });
}

tuttiResult_t tuttiCommInitRank(tuttiComm_t* comm, int nranks, tuttiUniqueId commId, int rank) {
  return api::as_group(__func__, [&] { api::init_rank(comm, nranks, commId, rank, nullptr); });
}

tuttiResult_t tuttiCommInitRankConfig(tuttiComm_t* comm, int nranks, tuttiUniqueId commId, int rank,
                                      tuttiConfig_t* config) {
  return api::as_group(__func__, [&] { api::init_rank(comm, nranks, commId, rank, config); });
}

tuttiResult_t tuttiCommInitAll(tuttiComm_t* comms, int ndev, const int* devlist) {
  return api::as_group(__func__, [&] { api::init_all(comms, ndev, devlist); });
}

tuttiResult_t tuttiCommInitRankScalable(tuttiComm_t* newcomm, int nranks, int myrank, int nId,
                                        tuttiUniqueId* commIds, tuttiConfig_t* config) {
  return api::as_group(__func__, [&] { api::init_scalable(newcomm, nranks, myrank, nId, commIds, config); });
}
