#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

namespace tutti::test {

// These tests need rxe0 and rxe1, and break the network between them.
class InGuest : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::getenv("SOFT_ROCE_GUEST")) GTEST_SKIP() << "it runs in the guest, under the test rdma_in_guest";
  }
};

// Drops all that goes between rxe0 and rxe1, while both ports stay active.
struct Blackout {
  Blackout() {
    EXPECT_EQ(
        std::system("for n in 0 1; do /sbin/tc qdisc add dev veth$n root netem loss 100% || exit; done"), 0);
  }
  Blackout(const Blackout&) = delete;
  ~Blackout() {
    EXPECT_EQ(std::system("for n in 0 1; do /sbin/tc qdisc del dev veth$n root || exit; done"), 0);
  }
};

}  // namespace tutti::test
