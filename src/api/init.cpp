// Making a communicator from an id.
#include <algorithm>

#include "src/api/create.hpp"
#include "src/bootstrap/launcher/job.hpp"
#include "src/bootstrap/unique_id.hpp"
#include "src/settings/wait_timer.hpp"

namespace tutti::api {
namespace {

// Any program may use ids, whatever its launcher's variables hold, so a bad value is no error here.
bool launcher_says_one_host() try {
  const std::optional<LaunchedJob> job = job_from_environment();
  return job && job->ranks > 1 && job->on_one_host;
} catch (const Error&) {
  return false;
}

bool job_is_on_one_host(const Settings& settings) {
  return launcher_says_one_host() ||
         (has_torch_store() &&
          std::ranges::all_of(offered_addresses(settings.listening), &Address::is_loopback));
}

tuttiUniqueId new_unique_id() {
  const Settings settings = settings_from_environment();
  return make_unique_id(settings.listening, settings.rendezvous.secret, job_is_on_one_host(settings));
}

void defer_join(tuttiComm_t* comm, const BootstrapHandle& ticket, int rank, int ranks,
                const Settings& settings) {
  defer_create(comm, settings, nullptr, [=](Settings final_settings) {
    WaitTimer timer;
    const BootstrapHandle whole = contact_maker(ticket, rank, [&] {
      timer.check(final_settings, [&] {
        return fmt::format("init: rank {} is waiting for the process that made the id", rank);
      });
    });
    return join(whole, rank, ranks, std::move(final_settings));
  });
}

void init_rank(tuttiComm_t* comm, int ranks, const tuttiUniqueId& id, int rank, const tuttiConfig_t* config) {
  required(comm, "comm") = nullptr;
  in_range(ranks, "nranks", 1, TUTTI_MAX_RANKS);
  in_range(rank, "rank", 0, ranks - 1);
  const Settings settings = configured(default_settings(), config);
  // A lone rank has nobody to meet, and PyTorch gives it an id that was never filled in.
  BootstrapHandle ticket = ranks == 1 && !is_genuine(id) ? BootstrapHandle{Secret(random_token())}
                                                         : handle_of(id, settings.rendezvous.secret, rank);
  // Anyone may have supplied an unguarded id, for example by writing to PyTorch's store.
  ticket.local_only =
      ranks > 1 && !ticket.lacks_key && settings.rendezvous.secret.empty() && job_is_on_one_host(settings);
  defer_join(comm, ticket, rank, ranks, settings);
}

// Only one rank of each host calls the hub, so one is enough.
void init_scalable(tuttiComm_t* comm, int ranks, int rank, int id_count, const tuttiUniqueId* ids,
                   const tuttiConfig_t* config) {
  required(comm, "newcomm") = nullptr;
  in_range(id_count, "nId", 1);
  init_rank(comm, ranks, required(ids, "commIds"), rank, config);
  const std::string secret = settings_from_environment().rendezvous.secret;
  for (const tuttiUniqueId& id : std::span(ids, id_count).subspan(1)) {
    if (std::memcmp(&id, ids, sizeof id) != 0) discard(handle_of(id, secret, rank));
  }
}

void init_all(tuttiComm_t* comms, int ranks, const int* devices) {
  required(comms, "comms");
  in_range(ranks, "ndev", 1, TUTTI_MAX_RANKS);
  std::fill_n(comms, ranks, nullptr);
  Settings settings = default_settings();
  const BootstrapHandle ticket{Secret(random_token())};
  for (int rank = 0; rank < ranks; ++rank) {
    if (devices) {
      settings.device = checked_device(devices[rank], fmt::format("devlist[{}]", rank));
    } else if (settings.device) {
      settings.device = rank % cuda::device_count();
    }
    defer_join(&comms[rank], ticket, rank, ranks, settings);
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
    id = api::new_unique_id();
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
