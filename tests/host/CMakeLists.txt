tutti_test(host_test
  SOURCES disagreement_test.cpp footprint_test.cpp init_test.cpp link_test.cpp waiting_test.cpp
  LIBRARIES test_ranks tutti_core tutti_gpu)
set_target_properties(host_test PROPERTIES UNITY_BUILD ON)

find_package(benchmark REQUIRED)
add_executable(link_benchmark ${PROJECT_SOURCE_DIR}/bench/micro/link.cpp)
target_link_libraries(link_benchmark PRIVATE tutti tutti_transport benchmark::benchmark_main)
