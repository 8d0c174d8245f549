// Making a communicator from all the ranks of another, and new ones.
#include "src/api/from_parent.hpp"

namespace tutti::api {
namespace {

struct GrowInfo {
  int ranks = 0;
  int has_id = 0;
  Token salt = random_token();
  tuttiUniqueId id{};  // it is encrypted on its way, since it holds a key

  void apply_cipher(const Secret& secret) {
    secret.derive(salt).apply_cipher(std::as_writable_bytes(std::span(&id, 1)));
  }
};

// Every old rank makes the same checks, so all fail alike.
tuttiUniqueId agreed_id(std::vector<GrowInfo> infos, const Secret& secret) {
  std::optional<int> owner;
  for (int rank = 0; rank < std::ssize(infos); ++rank) {
    GrowInfo& info = infos[rank];
    if (info.ranks != infos[0].ranks) {
      fail(tuttiInvalidUsage,
           "grow: rank 0 passed nRanks {}, rank {} passed {}. Every rank must pass the same nRanks.",
           infos[0].ranks, rank, info.ranks);
    }
    if (info.has_id == 0) continue;
    info.apply_cipher(secret);
    if (owner && std::memcmp(&info.id, &infos[*owner].id, sizeof info.id) != 0)
      fail(tuttiInvalidUsage,
           "grow: rank {} and rank {} passed different ids. Only one rank of comm needs to pass it.", *owner,
           rank);
    owner = rank;
  }
  if (!owner)
    fail(tuttiInvalidUsage,
         "grow: no rank of comm passed an id. One must pass the id from tuttiCommGetUniqueId.");
  return infos[*owner].id;
}

void defer_grow(tuttiComm_t comm, int ranks, const tuttiUniqueId* id, int rank, tuttiComm_t* newcomm,
                const tuttiConfig_t* config) {
  const tuttiComm::Use parent(comm);
  refuse_if_finalized(*parent);
  in_range(ranks, "nRanks", parent->ranks() + 1, TUTTI_MAX_RANKS);
  if (rank != -1 && rank != parent->rank())
    fail(tuttiInvalidArgument, "rank is {}, but a rank of comm keeps its number. Pass -1.", rank);
  const Settings settings = configured(parent->settings(), config);
  GrowInfo own{ranks, id ? 1 : 0};
  std::optional<BootstrapHandle> own_handle;
  if (id) {
    own_handle = handle_for(own.id = *id, parent->rank(), ranks, settings);
    own.apply_cipher(parent->secret());
  }
  const auto gather = std::make_shared<ParentGather<GrowInfo>>(*comm, *parent, own);
  const auto grow = [=, secret = parent->secret(),
                     members = all_ranks(parent->ranks())](const Settings& final_settings) {
    const tuttiUniqueId agreed = agreed_id(gather->finish(final_settings), secret);
    const auto create = [&](const std::string& /*name*/, Settings its_settings,
                            const std::function<void()>& check_members) {
      BootstrapHandle handle = handle_for(agreed, gather->rank(), ranks, its_settings);
      handle.check_members = check_members;
      return join(handle, gather->rank(), ranks, std::move(its_settings));
    };
    return create_by_agreement(*comm, "grow", members, final_settings, create);
  };
  // The new ranks learn of a failure here through the id's root.
  defer_create(newcomm, settings, comm, [=](const Settings& final_settings) {
    try {
      return grow(final_settings);
    } catch (const std::exception& error) {
      if (own_handle) abandon(*own_handle, gather->rank(), error);
      throw;
    }
  });
}

void defer_arrival(int ranks, const tuttiUniqueId& id, int rank, tuttiComm_t* newcomm,
                   const tuttiConfig_t* config) {
  in_range(ranks, "nRanks", 2, TUTTI_MAX_RANKS);
  in_range(rank, "rank", 1, ranks - 1);
  const Settings settings = configured(default_settings(), config);
  defer_create(newcomm, settings, nullptr,
               [=, handle = handle_for(id, rank, ranks, settings)](const Settings& final_settings) {
                 std::unique_ptr<Communicator> communicator = join(handle, rank, ranks, final_settings);
                 commit(*communicator, "grow", final_settings);
                 return communicator;
               });
}

}  // namespace
}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiCommGetUniqueId(tuttiComm_t comm, tuttiUniqueId* uniqueId) {
  return api::guarded(__func__, [&] {
    const tutti::Settings settings =
        api::required(comm, "comm").inspect([](const tutti::Communicator& each) { return each.settings(); });
    tuttiUniqueId& id = api::required(uniqueId, "uniqueId");
    id = api::new_unique_id(settings);
  });
}

tuttiResult_t tuttiCommGrow(tuttiComm_t comm, int nRanks, const tuttiUniqueId* uniqueId, int rank,
                            tuttiComm_t* newcomm, tuttiConfig_t* config) {
  return api::as_group(__func__, [&] {
    api::required(newcomm, "newcomm") = nullptr;
    comm ? api::defer_grow(comm, nRanks, uniqueId, rank, newcomm, config)
         : api::defer_arrival(nRanks, api::required(uniqueId, "uniqueId"), rank, newcomm, config);
  });
}
