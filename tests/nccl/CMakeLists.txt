add_library(nccl_comparison OBJECT compare.cpp)
target_link_libraries(nccl_comparison PUBLIC tutti_bench ${CMAKE_DL_LIBS})

# This one needs a GPU and NCCL, so scripts/gpu-check runs it rather than CTest.
if(TUTTI_NVCC)
  add_executable(nccl_compare)
  target_link_libraries(nccl_compare PRIVATE nccl_comparison tutti_bench_gpu tutti_bench tutti)
endif()

add_executable(nccl_compare_standin)
target_link_libraries(nccl_compare_standin PRIVATE nccl_comparison bench_gpu_standin tutti_bench tutti_standin)
add_library(nccl_double MODULE double.cpp)
target_link_libraries(nccl_double PRIVATE tutti_vocabulary tutti_standin)

add_test(NAME nccl_timing_standin COMMAND nccl_compare_standin --time $<TARGET_FILE:nccl_double> 16K)
set_tests_properties(nccl_timing_standin PROPERTIES TIMEOUT 600 ENVIRONMENT CUDA_STANDIN=devices=1
  PASS_REGULAR_EXPRESSION "16384 bytes: Tutti over tcp [0-9]+ us" FAIL_REGULAR_EXPRESSION "nccl_compare:|Sanitizer")
