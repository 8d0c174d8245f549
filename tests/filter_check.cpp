// Fails a test program if a pattern in its --gtest_filter matches no test, as happens after a rename.
#include <fnmatch.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <sstream>

namespace tutti::test {
namespace {

bool matches_a_test(const testing::UnitTest& program, const std::string& pattern) {
  for (int s = 0; s < program.total_test_suite_count(); ++s) {
    const testing::TestSuite& suite = *program.GetTestSuite(s);
    for (int t = 0; t < suite.total_test_count(); ++t) {
      const std::string name = std::string(suite.name()) + "." + suite.GetTestInfo(t)->name();
      if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return true;
    }
  }
  return false;
}

class FilterCheck : public testing::EmptyTestEventListener {
  void OnTestProgramStart(const testing::UnitTest& program) override {
    std::string filter = GTEST_FLAG_GET(filter);
    std::ranges::replace(filter, '-', ':');
    std::istringstream patterns(filter);
    for (std::string pattern; std::getline(patterns, pattern, ':');) {
      if (pattern.empty() || matches_a_test(program, pattern)) continue;
      std::cerr << "The filter's pattern " << pattern << " matches no test.\n";
      std::_Exit(1);
    }
  }
};

[[maybe_unused]] const bool registered = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new FilterCheck);
  return true;
}();

}  // namespace
}  // namespace tutti::test
