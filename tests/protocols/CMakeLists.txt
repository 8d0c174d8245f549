tutti_test(protocols_test
  SOURCES agreement_test.cpp deadlock_test.cpp gossip_test.cpp overlay_test.cpp shared_record_test.cpp simulation.cpp
  LIBRARIES tutti_core tutti_gpu)
set_target_properties(protocols_test PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include): a unity build")
target_compile_options(protocols_test PRIVATE -O1)
