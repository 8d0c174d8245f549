#include "src/communicator/setup.hpp"

#include "src/bootstrap/handout.hpp"
#include "src/communicator/progress.hpp"

namespace tutti {
namespace {

class SwitchboardTrunks final : public Trunks {
 public:
  explicit SwitchboardTrunks(Router& router)
      : switchboard_(*router.switchboard()), slot_bytes_(router.slot_bytes()) {}

  [[nodiscard]] std::size_t slot_bytes() const override { return slot_bytes_; }
  Link* link(int peer) override { return switchboard_.link(peer, kTrunkChannel); }
  std::vector<int> callers() override { return switchboard_.peers_on(kTrunkChannel); }

 private:
  static constexpr int kTrunkChannel = host::kHostChannels;  // the first that the host path leaves free

  Switchboard& switchboard_;
  std::size_t slot_bytes_;
};

}  // namespace

std::unique_ptr<Trunks> Setup::trunks() {
  return std::make_unique<SwitchboardTrunks>(communicator_.router());
}

void Setup::all_gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all) {
  Operation operation;
  operation.call = {
      .count = mine.size(), .number = ++number_, .kind = Kind::all_gather, .type = DataType::uint8};
  operation.input = mine.data();
  operation.output = all.data();
  Job job{&communicator_};
  communicator_.executor().start(operation, job.task);
  work_on({&job, 1});
}

std::vector<Descriptor> Setup::share(const Descriptor& mine) {
  const Secret round = communicator_.secret().derive(fmt::format("share {}", number_));
  const auto secret_of = [&](int owner) { return round.derive(std::to_string(owner)); };
  std::optional<Handout> handout = mine ? Handout::open(secret_of(rank())) : std::nullopt;
  if (mine && !handout)
    fail(tuttiSystemError, "another program holds the socket {}. Make a new id.",
         unix_target(secret_of(rank())).name);
  const std::vector<char> offers = all_gather(static_cast<char>(handout.has_value()));

  std::vector<Descriptor> all(ranks());
  Patience patience;
  const auto waiting = [&] {
    communicator_.monitor().check();
    patience.check(communicator_.settings(), [&] {
      return fmt::format("init: rank {} is waiting to share memory with its peers", rank());
    });
  };
  for (int owner = 0; owner < ranks(); ++owner) {
    if (offers[owner] == 0 || !shares_host(owner)) continue;
    if (owner == rank()) {
      const int others = communicator_.layout().host_with(owner).size - 1;
      for (Waits waits; handout->step(mine, waits) < others; waits.sleep()) waiting();
      continue;
    }
    try {
      all[owner] = fetch(secret_of(owner), rank(), waiting).attachment;
    } catch (const Unreachable&) {
      fail(tuttiRemoteError, "init: {} has died or given up. See its own error.",
           communicator_.board().who(owner));
    }
  }
  return all;
}

}  // namespace tutti
