// Making a communicator from all the ranks of another, and new ones.
#include "src/api/from_parent.hpp"

namespace tutti::api {
namespace {

// An id that a rank passes counts before one that a rank has only made.
enum class IdSource : int { none, made, passed };

struct GrowInfo {
  int ranks = 0;
  IdSource source = IdSource::none;
  Token salt = random_token();
  tuttiUniqueId id{};  // it is encrypted on its way, since it holds a key

  void apply_cipher(const Secret& secret) {
    secret.derive(salt).apply_cipher(std::as_writable_bytes(std::span(&id, 1)));
  }
};

// Every old rank makes the same checks, so all fail alike.
tuttiUniqueId agreed_id(std::vector<GrowInfo> infos, const Secret& secret) {
  const IdSource best = std::ranges::max(infos, {}, &GrowInfo::source).source;
  std::optional<int> owner;
  for (int rank = 0; rank < std::ssize(infos); ++rank) {
    GrowInfo& info = infos[rank];
    if (info.ranks != infos[0].ranks) {
      fail(tuttiInvalidUsage,
           "grow: rank 0 passed nRanks {}, rank {} passed {}. Every rank must pass the same nRanks.",
           infos[0].ranks, rank, info.ranks);
    }
    if (info.source == IdSource::none || info.source != best) continue;
    info.apply_cipher(secret);
    if (owner && std::memcmp(&info.id, &infos[*owner].id, sizeof info.id) != 0)
      fail(tuttiInvalidUsage,
           "grow: rank {} and rank {} have different ids. Only one rank of comm may call "
           "tuttiCommGetUniqueId for each grow.",
           *owner, rank);
    owner = rank;
  }
  if (!owner)
    fail(tuttiInvalidUsage,
         "grow: no rank of comm has an id. One must call tuttiCommGetUniqueId before each grow.");
  return infos[*owner].id;
}

// New ranks learn of an old rank's failure through the id's root. This tells the root, also when the group
// fails or is refused before the grow has begun.
class RootNotice {
 public:
  RootNotice(tuttiComm& parent, int rank) : parent_(parent), rank_(rank) {}
  RootNotice(const RootNotice&) = delete;
  RootNotice& operator=(const RootNotice&) = delete;
  ~RootNotice() {
    if (!handle) return;
    try {
      parent_.inspect([](Communicator& each) { each.watchdog().check(); });
      fail(tuttiRemoteError, "its group failed before the grow began. Try again with a new id.");
    } catch (const std::exception& error) {
      send(error);
    }
  }

  void send(const std::exception& error) noexcept {
    if (handle) abandon(*handle, rank_, error);
    handle.reset();
  }

  std::optional<BootstrapHandle> handle;  // empty if this rank has no id, or nothing more to tell

 private:
  tuttiComm& parent_;
  const int rank_;
};

void defer_grow(tuttiComm_t comm, int ranks, const tuttiUniqueId* id, int rank, tuttiComm_t* newcomm,
                const tuttiConfig_t* config) {
  const tuttiComm::Use parent(comm);
  refuse_if_finalized(*parent);
  in_range(ranks, "nRanks", parent->ranks() + 1, TUTTI_MAX_RANKS);
  if (rank != -1 && rank != parent->rank())
    fail(tuttiInvalidArgument, "rank is {}, but a rank of comm keeps its number. Pass -1.", rank);
  const Settings settings = configured(parent->settings(), config);
  const auto notice = std::make_shared<RootNotice>(*comm, parent->rank());
  if (id) notice->handle = handle_for(*id, parent->rank(), ranks, settings);
  GrowInfo own{ranks};
  if (const std::optional<tuttiUniqueId> made =
          comm->inspect([](Communicator& each) { return each.grow_ids().take_latest(); });
      id || made) {
    own.source = id ? IdSource::passed : IdSource::made;
    own.id = id ? *id : *made;
    if (!id) notice->handle = handle_for(own.id, parent->rank(), ranks, settings);
    own.apply_cipher(parent->secret());
  }
  const auto gather = std::make_shared<ParentGather<GrowInfo>>(*comm, *parent, own);
  const auto grow = [=, secret = parent->secret(),
                     members = all_ranks(parent->ranks())](const Settings& final_settings) {
    const tuttiUniqueId agreed = agreed_id(gather->finish(final_settings), secret);
    const auto create = [&](const std::string& /*name*/, int /*root*/, Settings its_settings,
                            const std::function<void()>& check_members) {
      BootstrapHandle handle = handle_for(agreed, gather->rank(), ranks, its_settings);
      handle.check_members = check_members;
      return join(handle, gather->rank(), ranks, std::move(its_settings));
    };
    // If the parent fails, the gather may have ended only on this rank, and the others will not come.
    return create_by_agreement(*comm, "grow", members, final_settings, create, !gather->revoked());
  };
  defer_create(newcomm, settings, comm, [=](const Settings& final_settings) {
    try {
      std::unique_ptr<Communicator> grown = grow(final_settings);
      notice->handle.reset();
      return grown;
    } catch (const std::exception& error) {
      notice->send(error);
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
    tuttiUniqueId& id = api::required(uniqueId, "uniqueId");
    api::required(comm, "comm").inspect([&](tutti::Communicator& each) {
      id = api::new_unique_id(each.settings());
      each.grow_ids().add(id, api::handle_for(id, each.rank(), each.ranks() + 1, each.settings()),
                          each.rank());
    });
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
