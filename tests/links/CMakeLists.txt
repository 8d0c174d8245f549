tutti_test(link_test SOURCES copy_test.cpp heap_test.cpp link_test.cpp nic_speed_test.cpp single_copy_test.cpp
  swap_test.cpp LIBRARIES tutti_transport)
target_compile_definitions(link_test PRIVATE TUTTI_TCP=$<BOOL:${TUTTI_TCP}>)

if(TUTTI_SANITIZE)  # no test runs the benchmarks
  return()
endif()
find_package(benchmark REQUIRED)
add_executable(link_benchmark ${PROJECT_SOURCE_DIR}/bench/micro/link.cpp)
target_link_libraries(link_benchmark PRIVATE tutti tutti_transport benchmark::benchmark_main)

foreach(name copies uneven ways)
  add_executable(${name}_benchmark ${PROJECT_SOURCE_DIR}/bench/micro/${name}.cpp)
  target_link_libraries(${name}_benchmark PRIVATE tutti_bench tutti_bench_gpu tutti)
endforeach()
