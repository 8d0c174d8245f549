tutti_test(algorithms_test SOURCES algorithms_test.cpp hosts_test.cpp planner_test.cpp verifier_test.cpp LIBRARIES tutti_verifier)
set_target_properties(algorithms_test PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include): a unity build")
target_compile_options(algorithms_test PRIVATE -O0)
