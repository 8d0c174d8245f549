tutti_test(hosts_test SOURCES hosts_test.cpp ../conformance/arena_host.cpp LIBRARIES conformance_support tutti)
target_compile_options(hosts_test PRIVATE -O0)

if(TUTTI_SANITIZE)  # no test runs the benchmarks
  return()
endif()
find_package(benchmark REQUIRED)
add_executable(hosts_benchmark ${PROJECT_SOURCE_DIR}/bench/micro/hosts.cpp)
target_link_libraries(hosts_benchmark PRIVATE tutti tutti_vocabulary benchmark::benchmark_main)
