#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

// Skips a test for which this machine lacks something, or fails it under TUTTI_TEST_NO_SKIP=1.
#define SKIP_FOR_LACK_OF(what)                                                               \
  do {                                                                                       \
    const char* no_skip = std::getenv("TUTTI_TEST_NO_SKIP");                                 \
    if (no_skip && std::string_view(no_skip) == "1") FAIL() << "this test needs " << (what); \
    GTEST_SKIP() << "this test needs " << (what);                                            \
  } while (false)
