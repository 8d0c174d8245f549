find_package(nlohmann_json REQUIRED)
tutti_test(host_test
  SOURCES background_test.cpp mismatch_test.cpp ending_test.cpp fast_paths_test.cpp footprint_test.cpp grow_test.cpp
    independence_test.cpp init_test.cpp plans_test.cpp recovery_test.cpp stripes_test.cpp trace_test.cpp
    waiting_test.cpp zero_copy_test.cpp
  LIBRARIES test_ranks tutti_core tutti_gpu nlohmann_json::nlohmann_json)
set_target_properties(host_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Optimising the tests' own statements would take longer than it saves.
target_compile_options(host_test PRIVATE -O0)

# The same faults, with the ranks on pretended hosts and so over TCP.
foreach(hosts abab abcd)
  add_test(NAME host_test_on_${hosts} COMMAND host_test --gtest_brief=1 --gtest_filter=*Disagreement*:Ending*:Death*:Departure*:Init*:Lateness*:Shrink*:Grow*:Split*:Abort.DoesNotWait*:Revoke*:NonBlocking*:Background*:Tags*)
  set_tests_properties(host_test_on_${hosts} PROPERTIES TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;TUTTI_TEST_HOSTS=${hosts}")
endforeach()
