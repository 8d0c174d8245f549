#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "tests/conformance/arena.hpp"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // Turns a hang into an error that names the call.
  setenv("TUTTI_TIMEOUT", "60", 0);
  if (const auto obstacle = tutti::conformance::prepare_memory()) {
    std::cout << "Skipped: " << *obstacle << '\n';
    return 77;  // CTest's SKIP_RETURN_CODE
  }
  return RUN_ALL_TESTS();
}
