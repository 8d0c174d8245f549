tutti_test(arithmetic_test SOURCES arithmetic_test.cpp LIBRARIES tutti_reduce hwy::hwy)

if(CUDAToolkit_FOUND AND NOT TUTTI_SANITIZE)
  tutti_test(far_offsets_test SOURCES far_offsets_test.cpp ../gpu/kernel_on_cpu.cpp ${PROJECT_SOURCE_DIR}/cuda/program.cpp
    LIBRARIES cuda_standin)
  target_compile_options(far_offsets_test PRIVATE -O0)
endif()

if(TUTTI_SANITIZE)  # no test runs the benchmarks
  return()
endif()
find_package(benchmark REQUIRED)
add_executable(reduce_benchmark ${PROJECT_SOURCE_DIR}/bench/micro/reduce.cpp)
target_link_libraries(reduce_benchmark PRIVATE tutti_reduce hwy::hwy benchmark::benchmark)
