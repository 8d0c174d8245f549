#pragma once

#include <optional>

#include "bench/micro/pretend_host.hpp"
#include "tests/skip.hpp"

namespace tutti::test {

// Gives a fixture two network namespaces, with no cable yet.
template <typename Fixture = testing::Test>
class OnTwoHosts : public Fixture {
 protected:
  void SetUp() override {
    try {
      a.emplace();
      b.emplace();
    } catch (const Error& error) {
      SKIP_FOR_LACK_OF(fmt::format("root and iproute2: {}", error.what()));
    }
  }

  std::optional<PretendHost> a;
  std::optional<PretendHost> b;
};

}  // namespace tutti::test
