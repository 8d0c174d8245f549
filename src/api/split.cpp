// Making communicators from the ranks of another, by color.
#include <algorithm>
#include <numeric>

#include "src/api/create.hpp"
#include "src/api/shrink.hpp"
#include "src/bootstrap/root.hpp"
#include "src/communicator/oob.hpp"
#include "src/health/diagnosis.hpp"

namespace tutti::api {
namespace {

struct SplitInfo {
  int color;
  int key;
  Token salt = random_token();  // the first member's makes the new communicator's secret its own
  Endpoint root{};              // where this rank opens the hub, should it be the first member
};

class Split {
 public:
  Split(tuttiComm& handle, Communicator& parent, const SplitInfo& info)
      : handle_(handle),
        rank_(parent.rank()),
        secret_(parent.secret()),
        revoked_(parent.watchdog().revoked()),
        listener_(parent.table().all_local() ? Listener{} : listen_on_tcp(parent.settings().listening)),
        infos_(parent.ranks(), info) {
    infos_[rank_].root = listener_.endpoint;
  }

  // The call that tells all ranks of each other's wishes.
  Checked gather() {
    Checked call;
    call.operation.call = {.count = sizeof(SplitInfo), .kind = Kind::all_gather, .type = DataType::uint8};
    call.operation.output = reinterpret_cast<std::byte*>(infos_.data());
    call.operation.input = call.operation.output + rank_ * sizeof(SplitInfo);
    call.operation.in_place = true;
    return call;
  }

  // A revoked parent carries no calls, so its ranks make a copy of it for that one.
  void gather_if_revoked(Settings settings) {
    if (!revoked_) return;
    settings.device.reset();
    const std::unique_ptr<Communicator> copy = shrink(handle_, all_ranks(), std::move(settings));
    infos_ = CommunicatorOob(*copy).all_gather(infos_[rank_]);
  }

  std::unique_ptr<Communicator> join(Settings settings) {
    gather_if_revoked(settings);
    std::vector<int> members = all_ranks();
    std::erase_if(members, [&](int rank) { return infos_[rank].color != infos_[rank_].color; });
    std::ranges::stable_sort(members, {}, [&](int rank) { return infos_[rank].key; });
    add_interrupt(settings, [this, members] { look_at_parent(members); });
    const SplitInfo& first = infos_[members.front()];
    BootstrapHandle ticket{secret_.derive(first.salt)};
    if (!handle_.inspect([&](Communicator& parent) { return parent.table().all_local(members); }))
      ticket.root = first.root;
    std::stop_source root;
    try {
      if (ticket.root && members.front() == rank_)
        start_root(std::move(listener_.sockets), ticket.secret, root);
      return std::make_unique<Communicator>(ticket, std::ranges::find(members, rank_) - members.begin(),
                                            members.size(), std::move(settings));
    } catch (const std::exception& exception) {
      // Members that have not met this rank yet can learn of it only there.
      root.request_stop();
      const Error error = as_error(exception);
      throw handle_.inspect([&](Communicator& parent) { return revoked_ ? error : parent.fail(error); });
    }
  }

 private:
  [[nodiscard]] std::vector<int> all_ranks() const {
    std::vector<int> ranks(infos_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  // A member may die before it has come to the new communicator.
  void look_at_parent(const std::vector<int>& members) {
    handle_.inspect([&](Communicator& parent) {
      if (!revoked_) parent.watchdog().check();
      for (const int member : members) {
        if (parent.table().state(member) == RankState::failed) throw death(parent.table(), member);
      }
    });
  }

  tuttiComm& handle_;
  const int rank_;
  const Secret secret_;
  const bool revoked_;
  Listener listener_;
  std::vector<SplitInfo> infos_;
};

void defer_split(tuttiComm_t comm, const SplitInfo& info, tuttiComm_t* newcomm, const tuttiConfig_t* config) {
  const tuttiComm::Use parent(comm);
  refuse_if_finalized(*parent);
  required(newcomm, "newcomm");
  if (info.color < 0 && info.color != TUTTI_SPLIT_NOCOLOR) {
    fail(tuttiInvalidArgument, "color is {}, but must be TUTTI_SPLIT_NOCOLOR or at least 0.", info.color);
  }
  const Settings settings = configured(parent->settings(), config);
  *newcomm = nullptr;

  const auto split = std::make_shared<Split>(*comm, *parent, info);
  const bool revoked = parent->watchdog().revoked();
  if (!revoked) defer(comm, split->gather());
  if (info.color == TUTTI_SPLIT_NOCOLOR) {
    defer([=](const std::shared_ptr<Request>& /*calls*/) {
      split->gather_if_revoked(settings);
      return true;
    });
  } else {
    defer_create(newcomm, settings, comm,
                 [=](Settings final_settings) { return split->join(std::move(final_settings)); });
  }
  // No rank may start a kernel that waits, while one of another color on its GPU still allocates.
  if (parent->engine() && parent->settings().blocking && !revoked)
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
