// Making communicators from the ranks of another, by color.
#include <algorithm>

#include "src/api/from_parent.hpp"
#include "src/health/agreement.hpp"

namespace tutti::api {
namespace {

struct SplitInfo {
  int color;
  int key;
  std::uint64_t reachable = 0;
  std::uint64_t salt = random_word();  // the first member's makes the new communicator's secret its own
};

void check_members(Communicator& parent, const std::vector<int>& members) {
  parent.watchdog().check();
  for (const int member : members) {
    const RankState state = parent.table().state(member);
    if (state < RankState::revoked) continue;
    fail(tuttiRemoteError, "split: rank {} is waiting for {}, which has {}.", parent.rank(),
         parent.table().who(member),
         state == RankState::revoked ? "revoked its communicator" : "left or died");
  }
}

std::unique_ptr<Communicator> join_color(tuttiComm& parent, ParentGather<SplitInfo>& gather,
                                         Settings settings) {
  const std::vector<SplitInfo>& infos = gather.finish(settings);
  std::vector<int> members = all_ranks(static_cast<int>(infos.size()));
  std::erase_if(members, [&](int rank) { return infos[rank].color != infos[gather.rank()].color; });
  std::ranges::stable_sort(members, {}, [&](int rank) { return infos[rank].key; });
  // A revoked parent cannot carry a member's failure, so the members vote on it as for a shrink.
  if (gather.revoked())
    return create_by_agreement(parent, "split", members, std::move(settings),
                               std::bind_front(create_child, std::ref(parent), members));
  add_interrupt(settings, [&] { parent.inspect([](Communicator& each) { each.watchdog().check(); }); });
  const int root =
      choose_root(members, [&](std::size_t index) { return infos[members[index]].reachable != 0; });
  try {
    return create_child(parent, members, fmt::format("split {}", infos[members.front()].salt), root,
                        std::move(settings),
                        [&] { parent.inspect([&](Communicator& each) { check_members(each, members); }); });
  } catch (const std::exception& exception) {
    // Members that have not met this rank yet can learn of its failure only through the parent.
    const Error error = as_error(exception);
    throw parent.inspect([&](Communicator& each) { return each.fail(error); });
  }
}

void defer_split(tuttiComm_t comm, SplitInfo info, tuttiComm_t* newcomm, const tuttiConfig_t* config) {
  const tuttiComm::Use parent(comm);
  refuse_if_finalized(*parent);
  required(newcomm, "newcomm");
  if (info.color < 0 && info.color != TUTTI_SPLIT_NOCOLOR) {
    fail(tuttiInvalidArgument, "color is {}, but must be TUTTI_SPLIT_NOCOLOR or at least 0.", info.color);
  }
  const Settings settings = configured(parent->settings(), config);
  *newcomm = nullptr;

  info.reachable = parent->watchdog().is_reachable() ? 1 : 0;
  const auto gather = std::make_shared<ParentGather<SplitInfo>>(*comm, *parent, info);
  if (info.color == TUTTI_SPLIT_NOCOLOR) {
    defer([=](const std::shared_ptr<Request>& /*calls*/) {
      gather->finish(settings);
      return true;
    });
  } else {
    defer_create(newcomm, settings, comm, [=](Settings final_settings) {
      return join_color(*comm, *gather, std::move(final_settings));
    });
  }
  // No rank may start a kernel that waits, while one of another color on its GPU still allocates.
  if (parent->engine() && parent->settings().blocking && !gather->revoked())
    defer_past_async_jobs(comm, barrier_on(*parent));
}

}  // namespace
}  // namespace tutti::api

tuttiResult_t tuttiCommSplit(tuttiComm_t comm, int color, int key, tuttiComm_t* newcomm,
                             tuttiConfig_t* config) {
  return tutti::api::as_group(__func__, [&] {
    tutti::api::defer_split(comm, {color, key}, newcomm, config);
  });
}
