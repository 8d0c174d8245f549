#include "src/api/from_parent.hpp"

#include <numeric>

#include "src/bootstrap/root.hpp"
#include "src/health/agreement.hpp"
#include "src/health/diagnosis.hpp"

namespace tutti::api {

std::vector<int> all_ranks(int ranks) {
  std::vector<int> all(ranks);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::unique_ptr<Communicator> create_child(tuttiComm& parent, const std::vector<int>& members,
                                           std::string_view salt, int root, Settings settings,
                                           const std::function<void()>& check_members) {
  int rank = 0;
  BootstrapHandle handle = parent.inspect([&](Communicator& each) {
    const StatusTable& table = each.table();
    rank = static_cast<int>(std::ranges::find(members, each.rank()) - members.begin());
    BootstrapHandle made{.secret = each.secret().derive(hash_of(salt)),
                         .root_member = table.who(root),
                         .check_members = check_members};
    if (!std::ranges::all_of(members, [&](int member) { return table.is_local(member); }))
      made.root = table.info(root).endpoint;
    return made;
  });
  if (handle.root && members[rank] == root) start_root(SharedPort::open(settings.listening), handle.secret);
  try {
    return std::make_unique<Communicator>(handle, rank, members.size(), std::move(settings));
  } catch (const std::exception&) {
    stop_root(handle.secret);
    throw;
  }
}

std::unique_ptr<Communicator> create_by_agreement(tuttiComm& parent, const char* action,
                                                  const std::vector<int>& members, Settings settings,
                                                  const Create& create, bool needs_healthy_parent) {
  const auto with_status = [&](const auto& body) {
    return parent.inspect([&](Communicator& each) { return body(each.watchdog().status()); });
  };
  MemberAgreement agreement = parent.inspect([&](Communicator& each) {
    return MemberAgreement(each.watchdog().status(), action, members, each.watchdog().is_reachable());
  });
  const auto end = [&] {
    parent.inspect([&](Communicator& each) {
      agreement.end(each.watchdog().status());
      each.watchdog().flush();
    });
  };
  // An abort of the parent ends every wait below.
  add_interrupt(settings, [&] { with_status([](OwnStatus&) {}); });
  std::unique_ptr<Communicator> child;
  try {
    WaitTimer timer;
    poll_until([&](Seconds) {
      if (needs_healthy_parent) parent.inspect([](Communicator& each) { each.watchdog().check(); });
      if (with_status([&](OwnStatus& own) { return agreement.step(own, steady_now()); })) return true;
      timer.check(settings,
                  [&] { return with_status([&](OwnStatus& own) { return agreement.describe_wait(own); }); });
      return false;
    });
    // The new communicator's init needs the GPU, which the kernels of a failed parent may be holding.
    parent.inspect([](Communicator& each) { each.watchdog().release_streams(); });
    try {
      child = create(agreement.name(), agreement.root(), settings,
                     [&] { with_status([&](OwnStatus& own) { agreement.check_members(own); }); });
      commit(*child, action, settings);
    } catch (const Error& error) {
      // That error counts ranks in the new way. If it is about a death, the parent will soon know the old
      // rank.
      child.reset();
      poll_until([&](Seconds waited) {
        with_status([&](OwnStatus& own) { agreement.check_for_losses(own.table()); });
        return error.code() != tuttiRemoteError || waited > timeouts::kNoticeDelay;
      });
      throw;
    }
  } catch (const std::exception&) {
    end();
    throw;
  }
  // The other ranks keep the child, so this one does too, even if its parent has just been aborted.
  try {
    // A call that is still at work may yet fail for want of a rank that was left out.
    parent.inspect([](Communicator& each) {
      if (!each.at_work()) each.watchdog().hold_streams_again();
    });
    end();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the parent is gone, and its vote with it
  }
  return child;
}

void commit(Communicator& child, const char* action, const Settings& settings) {
  const StatusTable& table = child.table();
  Commit commit;
  WaitTimer timer;
  std::optional<bool> outcome;
  poll_until([&](Seconds) {
    if ((outcome = commit.step(child.watchdog().status()))) return true;
    timer.check(settings, [&] {
      return fmt::format("{}: new rank {} is waiting for new {}", action, child.rank(),
                         list_ranks(commit.awaited(table), &table));
    });
    return false;
  });
  child.watchdog().flush();
  if (outcome == true) return;
  throw table.failure().value_or(
      Error(tuttiRemoteError, fmt::format("{}: new {} has given up. See its error, and try again.", action,
                                          table.who(commit.lost().front()))));
}

std::unique_ptr<Communicator> shrink(tuttiComm& parent, const std::vector<int>& members, Settings settings) {
  return create_by_agreement(parent, "shrink", members, std::move(settings),
                             std::bind_front(create_child, std::ref(parent), members));
}

}  // namespace tutti::api
