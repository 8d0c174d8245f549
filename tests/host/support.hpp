#pragma once

#include <gmock/gmock.h>

#include <string>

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

// The call failed with that code, in words that include every phrase.
template <typename... Phrases>
void expect_error(tuttiResult_t result, tuttiResult_t code, const Phrases&... phrases) {
  const std::string text = tuttiGetLastError(nullptr);
  EXPECT_EQ(result, code) << text;
  for (const std::string& phrase : {std::string(phrases)...}) EXPECT_THAT(text, testing::HasSubstr(phrase));
}

}  // namespace tutti::test
