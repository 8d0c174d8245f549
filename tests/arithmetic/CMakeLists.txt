tutti_test(arithmetic_test SOURCES arithmetic_test.cpp LIBRARIES tutti_reduce)

find_package(benchmark REQUIRED)
add_executable(reduce_benchmark ${PROJECT_SOURCE_DIR}/bench/micro/reduce.cpp)
target_link_libraries(reduce_benchmark PRIVATE tutti_reduce benchmark::benchmark)
