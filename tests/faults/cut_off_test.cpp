// A host whose packets vanish.
#include <barrier>

#include "tests/faults/stage.hpp"
#include "tests/faults/two_hosts.hpp"

namespace tutti::faults {
namespace {

using CutOff = AsRoot;

tuttiResult_t slowly_polled(tuttiComm_t comm) {
  tuttiResult_t state = tuttiSuccess;
  eventually([&] { return tuttiCommGetAsyncError(comm, &state) != tuttiSuccess || state != tuttiSuccess; });
  return state;
}

TEST_F(CutOff, FailsBusyAndIdleRanksOnBothSidesWhichCanThenShrink) {
  if (std::system("command -v nft >/dev/null && command -v ip >/dev/null") != 0)
    SKIP_FOR_LACK_OF("nftables and iproute2");
  side_by_side(2, [](int busy) {
    unsetenv("TUTTI_SOCKET_IFNAME");
    setenv("TUTTI_NET_TIMEOUT", "1", 1);
    const TwoHosts hosts;
    const tuttiUniqueId id = hosts.a.inside(test::new_id);
    std::barrier all(4);
    const auto play_rank = [&](int rank) {
      (rank < 2 ? hosts.a : hosts.b).enter();
      tuttiComm_t comm = test::joined({rank, 4, id});
      EXPECT_OK(Trial{}.run(comm));
      all.arrive_and_wait();
      if (rank == 0) hosts.cut();
      all.arrive_and_wait();
      const tuttiResult_t result =
          busy != 0 ? Trial{Trial::all_reduce, 300'007}.run(comm) : slowly_polled(comm);
      expect_error(result, tuttiRemoteError, "its host was cut off");
      const int first = rank / 2 * 2;
      EXPECT_THAT(test::failed_ranks(comm), ElementsAre(2 - first, 3 - first));
      comm = without_the_failed(comm);
      EXPECT_THAT(test::all_of_them(comm, rank), ElementsAre(first, first + 1));
      EXPECT_OK(tuttiCommDestroy(comm));
    };
    std::vector<std::jthread> ranks(4);
    for (int rank = 0; rank < 4; ++rank) ranks[rank] = std::jthread(play_rank, rank);
  });
}

}  // namespace
}  // namespace tutti::faults
