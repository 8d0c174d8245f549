// What split, shrink and grow share. Each chooses members among a parent's ranks, and runs the bootstrap of
// init.
#pragma once

#include "src/api/create.hpp"
#include "src/communicator/oob.hpp"

namespace tutti::api {

std::vector<int> all_ranks(int ranks);

// Runs the bootstrap among those ranks of the parent, under a secret that derives from the parent's and the
// salt. The member `root` starts the bootstrap root.
std::unique_ptr<Communicator> create_child(tuttiComm& parent, const std::vector<int>& members,
                                           std::string_view salt, int root, Settings settings,
                                           const std::function<void()>& check_members);

// Makes a communicator on all its ranks or on none; see src/health/agreement.hpp. The members first agree,
// and then each calls `create` with a name for that agreement, its root and a check of the other members.
// With `needs_healthy_parent`, a failure of the parent ends the vote.
using Create = std::function<std::unique_ptr<Communicator>(const std::string& name, int root, Settings,
                                                           const std::function<void()>& check_members)>;
std::unique_ptr<Communicator> create_by_agreement(tuttiComm& parent, const char* action,
                                                  const std::vector<int>& members, Settings settings,
                                                  const Create& create, bool needs_healthy_parent = false);
// Returns once all the new communicator's ranks keep it, or throws on all of them.
void commit(Communicator& child, const char* action, const Settings& settings);

std::unique_ptr<Communicator> shrink(tuttiComm& parent, const std::vector<int>& members, Settings settings);

// An all-gather of one record from each of the parent's ranks, as part of the open group.
template <typename Record>
class ParentGather {
 public:
  ParentGather(tuttiComm& handle, Communicator& parent, const Record& own)
      : handle_(handle),
        rank_(parent.rank()),
        revoked_(parent.watchdog().revoked()),
        records_(parent.ranks(), own) {
    if (revoked_) return;
    Checked call;
    call.operation.call = {.count = sizeof(Record), .kind = Kind::all_gather, .type = DataType::uint8};
    call.operation.output = reinterpret_cast<std::byte*>(records_.data());
    call.operation.input = call.operation.output + rank_ * sizeof(Record);
    call.operation.in_place = true;
    defer(&handle, call);
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] bool revoked() const { return revoked_; }

  // Call this once, after the group's calls. A revoked parent carries no calls, so its ranks make a copy of
  // it.
  const std::vector<Record>& finish(Settings settings) {
    if (!revoked_) return records_;
    settings.device.reset();
    const std::unique_ptr<Communicator> copy =
        shrink(handle_, all_ranks(records_.size()), std::move(settings));
    return records_ = CommunicatorOob(*copy).all_gather(records_[rank_]);
  }

 private:
  tuttiComm& handle_;
  const int rank_;
  const bool revoked_;
  std::vector<Record> records_;
};

}  // namespace tutti::api
