#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti::test {

// A forked process of another user. Its failed expectations fail the test.
class OtherUser {
 public:
  static constexpr uid_t kUid = 12345;

  explicit OtherUser(const std::function<void()>& body) {
    std::fflush(stdout);
    pid_ = checked(fork(), "fork");
    if (pid_ != 0) return;
    alarm(120);
    EXPECT_EQ(setresuid(kUid, kUid, kUid), 0);
    EXPECT_NO_THROW(body());
    std::fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  OtherUser(const OtherUser&) = delete;
  ~OtherUser() {
    int status = -1;
    waitpid(pid_, &status, 0);
    EXPECT_EQ(status, 0);
  }

 private:
  pid_t pid_ = 0;
};

}  // namespace tutti::test
