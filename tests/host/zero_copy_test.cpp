// Buffers that peers read in place, and senders that give up meanwhile.
#include <array>
#include <cstring>

#include "src/api/arguments.hpp"
#include "src/api/handle.hpp"
#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

TEST(ZeroCopy, ASendLastsUntilThePeerHasReadAndASenderThatGivesUpFailsIt) {
  constexpr std::size_t kBytes = 64 << 10;
  std::array<tuttiComm_t, 2> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 2, nullptr));
  void* zero_copy = nullptr;
  ASSERT_OK(tuttiMemAlloc(&zero_copy, kBytes));
  std::vector<char> received(kBytes);
  const auto receive = [&] { return tuttiRecv(received.data(), kBytes, tuttiChar, 0, comms[1], nullptr); };
  // The first message is copied, and offers the heap.
  ASSERT_OK(tuttiSend(zero_copy, kBytes, tuttiChar, 1, comms[0], nullptr));
  ASSERT_OK(receive());

  tuttiRequest_t request = nullptr;
  tuttiGroupStart();
  tuttiSend(zero_copy, kBytes, tuttiChar, 1, comms[0], nullptr);
  ASSERT_OK(tuttiGroupEndAsync(&request, 0.01));
  EXPECT_EQ(tuttiRequestWait(request, 0), tuttiInProgress);
  EXPECT_OK(tuttiCommAbort(comms[0]));
  tuttiRequestFree(request);
  EXPECT_OK(tuttiMemFree(zero_copy));
  expect_error(receive(), tuttiRemoteError, "rank 0", "gave up in the midst of a call");
  expect_error(tuttiMemFree(zero_copy), tuttiInvalidArgument, "ptr");
  EXPECT_OK(tuttiCommDestroy(comms[1]));
}

TEST(ZeroCopy, ASenderThatAbortsFailsNoRankThatDoesNotReadFromIt) {
  const Setting copy("TUTTI_COPY", "single");
  std::array<tuttiComm_t, 3> comms{};
  ASSERT_OK(tuttiCommInitAll(comms.data(), 3, nullptr));
  std::vector<char> data(16 << 20);
  tuttiRequest_t request =
      started([&] { return tuttiSend(data.data(), data.size(), tuttiChar, 1, comms[0], nullptr); });
  EXPECT_OK(tuttiCommAbort(comms[0]));
  tuttiRequestFree(request);
  EXPECT_OK(tuttiSend(data.data(), 4, tuttiChar, 2, comms[1], nullptr));
  EXPECT_OK(tuttiRecv(data.data(), 4, tuttiChar, 1, comms[2], nullptr));
  expect_error(tuttiRecv(data.data(), data.size(), tuttiChar, 0, comms[1], nullptr), tuttiRemoteError,
               "rank 0");
  for (const int rank : {1, 2}) EXPECT_OK(tuttiCommAbort(comms.at(rank)));
}

// The ring passes the message from rank 0 through rank 1 to rank 2, whose host hears of no failure in time.
TEST(ZeroCopy, WorksWithinOneOfSeveralHostsAndPassesOnNothingFromASenderThatGaveUp) {
  constexpr std::size_t kBytes = 64 << 10;
  const Setting algorithm("TUTTI_ALGO", "ring");
  std::array<tuttiComm_t, 3> comms{};
  const tuttiUniqueId id = new_id();
  tuttiGroupStart();
  for (int rank = 0; rank < 3; ++rank) init_on_host(rank < 2 ? "a" : "b", &comms.at(rank), {rank, 3, id});
  ASSERT_OK(tuttiGroupEnd());
  void* zero_copy = nullptr;
  ASSERT_OK(tuttiMemAlloc(&zero_copy, kBytes));
  std::array received{std::vector<char>(kBytes), std::vector<char>(kBytes)};
  const auto broadcast = [&](int rank) {
    return tuttiBcast(rank == 0 ? zero_copy : received.at(rank - 1).data(), kBytes, tuttiChar, 0,
                      comms.at(rank), nullptr);
  };
  for (const char value : {1, 2}) {
    std::memset(zero_copy, value, kBytes);
    tuttiGroupStart();
    for (const int rank : {0, 1, 2}) broadcast(rank);
    ASSERT_OK(tuttiGroupEnd());
  }

  tuttiRequest_t request = started([&] { return broadcast(0); });
  EXPECT_EQ(tuttiRequestWait(request, 0.01), tuttiInProgress);
  tuttiRequest_t last = started([&] { return broadcast(2); });
  {
    // Rank 1 is past its first look for a failure when rank 0 takes its buffer back.
    const tuttiComm::Use relay(comms[1]);
    api::Checked call = api::check(
        *relay, {Kind::broadcast, nullptr, received[0].data(), kBytes, tuttiChar, tuttiSum, 0, nullptr});
    ASSERT_FALSE(relay->start(call.operation, 0));
    EXPECT_OK(tuttiCommAbort(comms[0]));
    std::memset(zero_copy, 3, kBytes);
    EXPECT_THAT([&] { relay->advance(); }, testing::ThrowsMessage<Error>(testing::HasSubstr("gave up")));
  }
  EXPECT_OK(tuttiCommAbort(comms[1]));
  EXPECT_EQ(ended(last), tuttiRemoteError);
  EXPECT_THAT(received[1], testing::Each(2));
  tuttiRequestFree(request);
  EXPECT_OK(tuttiMemFree(zero_copy));
  EXPECT_OK(tuttiCommAbort(comms[2]));
}

}  // namespace
}  // namespace tutti::test
