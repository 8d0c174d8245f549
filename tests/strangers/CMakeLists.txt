tutti_test(strangers_test SOURCES door_test.cpp strangers_test.cpp LIBRARIES test_ranks tutti_core tutti_gpu)
set_target_properties(strangers_test PROPERTIES UNITY_BUILD ON)
target_compile_options(strangers_test PRIVATE -O0)
