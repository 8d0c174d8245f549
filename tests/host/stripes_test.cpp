// Tiles that overlap between hosts.
#include <latch>

#include "src/api/arguments.hpp"
#include "src/api/handle.hpp"
#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

TEST(Stripes, LetARingBetweenHostsSendItsSecondTileBeforeAnyReply) {
  const Setting algorithm("TUTTI_ALGO", "ring");
  std::latch has_sent(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiComm_t comm = nullptr;
    ASSERT_OK(init_on_host(std::to_string(seat.rank), &comm, seat));
    std::vector<int> data(700'001, seat.rank + 1);
    if (seat.rank == 1) has_sent.wait();
    {
      const tuttiComm::Use communicator(comm);
      api::Checked call = api::check(*communicator, {Kind::all_reduce, data.data(), data.data(), data.size(),
                                                     tuttiInt, tuttiSum, 0, nullptr});
      communicator->start(call.operation, 0);
      const host::Task& task = communicator->calls().all().front();
      EXPECT_EQ(task.stripes, 2);
      while (seat.rank == 0 && task.cursors[0].step + task.cursors[1].step < task.stripes)
        communicator->advance();
      if (seat.rank == 0) has_sent.count_down();
      communicator->finish_calls();
    }
    EXPECT_EQ(std::ranges::count(data, 3), std::ssize(data));
    EXPECT_OK(tuttiCommDestroy(comm));
  });
}

}  // namespace
}  // namespace tutti::test
