// Making a communicator from some ranks of another, which may have failed.
#include "src/api/from_parent.hpp"

namespace tutti::api {
namespace {

void defer_shrink(tuttiComm_t comm, const int* excluded, int excluded_count, tuttiComm_t* newcomm,
                  const tuttiConfig_t* config, int flags) {
  required(newcomm, "newcomm");
  std::vector<int> members;
  const Settings settings = required(comm, "comm").inspect([&](Communicator& parent) {
    refuse_if_finalized(parent);
    members = all_ranks(parent.ranks());
    if (flags != TUTTI_SHRINK_DEFAULT && flags != TUTTI_SHRINK_ABORT)
      fail(tuttiInvalidArgument, "shrinkFlags is {}, but must be TUTTI_SHRINK_DEFAULT or TUTTI_SHRINK_ABORT.",
           flags);
    if (in_range(excluded_count, "excludeRanksCount", 0) > 0) required(excluded, "excludeRanksList");
    for (const int rank : std::span(excluded, excluded_count)) {
      if (rank < 0 || rank >= parent.ranks() || rank == parent.rank()) {
        fail(tuttiInvalidArgument,
             "excludeRanksList has {}, but may have only ranks from 0 to {}, and not the caller's.", rank,
             parent.ranks() - 1);
      }
      std::erase(members, rank);
    }
    Settings inherited = configured(parent.settings(), config);
    if (flags == TUTTI_SHRINK_ABORT) parent.watchdog().revoke();
    return inherited;
  });
  *newcomm = nullptr;
  defer_create(newcomm, settings, comm,
               [=](Settings final_settings) { return shrink(*comm, members, std::move(final_settings)); });
}

}  // namespace
}  // namespace tutti::api

tuttiResult_t tuttiCommShrink(tuttiComm_t comm, int* excludeRanksList, int excludeRanksCount,
                              tuttiComm_t* newcomm, tuttiConfig_t* config, int shrinkFlags) {
  return tutti::api::as_group(__func__, [&] {
    tutti::api::defer_shrink(comm, excludeRanksList, excludeRanksCount, newcomm, config, shrinkFlags);
  });
}
