#pragma once

#include <gmock/gmock.h>

#include <string>
#include <thread>
#include <vector>

#include "tests/conformance/ranks.hpp"

namespace tutti::test {

inline tuttiUniqueId new_id() {
  tuttiUniqueId id{};
  EXPECT_OK(tuttiGetUniqueId(&id));
  return id;
}

inline tuttiComm_t joined(const Seat& seat) {
  tuttiComm_t comm = nullptr;
  EXPECT_OK(init_on_host(host_of(seat.rank), &comm, seat));
  return comm;
}

inline tuttiResult_t barrier(tuttiComm_t comm) {
  int nothing = 0;
  return tuttiAllReduce(&nothing, &nothing, 1, tuttiInt, tuttiSum, comm, nullptr);
}

// Returns once every other rank is past init.
inline void hear_from_all(const Seat& seat, tuttiComm_t comm, int root) {
  std::vector<int> all(seat.ranks);
  EXPECT_OK(tuttiGather(&seat.rank, all.data(), 1, tuttiInt, root, comm, nullptr));
}

// Polls until the communicator's state is another than `state`.
inline tuttiResult_t state_after(tuttiResult_t state, tuttiComm_t comm) {
  tuttiResult_t news = state;
  while (tuttiCommGetAsyncError(comm, &news) == tuttiSuccess && news == state)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return news;
}
inline tuttiResult_t async_error(tuttiComm_t comm) { return state_after(tuttiSuccess, comm); }

inline tuttiRequest_t started(const std::function<tuttiResult_t()>& call) {
  tuttiRequest_t request = nullptr;
  EXPECT_OK(tuttiGroupStart());
  EXPECT_OK(call());
  EXPECT_OK(tuttiGroupEndAsync(&request, 0));
  return request;
}

inline tuttiResult_t ended(tuttiRequest_t request) {
  const tuttiResult_t result = tuttiRequestWait(request, -1);
  tuttiRequestFree(request);
  return result;
}

inline std::vector<int> failed_ranks(tuttiComm_t comm) {
  std::vector<int> ranks(TUTTI_MAX_RANKS);
  int count = 0;
  EXPECT_OK(tuttiCommGetFailedRanks(comm, ranks.data(), &count));
  ranks.resize(count);
  return ranks;
}

// Every rank's value, by a call on that communicator.
inline std::vector<int> all_of_them(tuttiComm_t comm, int value) {
  int ranks = 0;
  EXPECT_OK(tuttiCommCount(comm, &ranks));
  std::vector<int> all(ranks);
  EXPECT_OK(tuttiAllGather(&value, all.data(), 1, tuttiInt, comm, nullptr));
  return all;
}

// The call failed with that code, in words that include every phrase.
template <typename... Phrases>
void expect_error(tuttiResult_t result, tuttiResult_t code, const Phrases&... phrases) {
  const std::string text = tuttiGetLastError(nullptr);
  EXPECT_EQ(result, code) << text;
  for (const std::string& phrase : {std::string(phrases)...}) EXPECT_THAT(text, testing::HasSubstr(phrase));
}

}  // namespace tutti::test
