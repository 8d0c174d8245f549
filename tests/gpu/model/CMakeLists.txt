# The timing model behind scripts/gpu-model. It has the library's host code, and its own tutti::cuda::kernel().
find_package(CLI11 REQUIRED)
add_library(gpu_simulator STATIC
  barriers.cpp control.cpp decode.cpp floating_point.cpp integer.cpp load_store.cpp memory.cpp multiprocessor.cpp
  program.cpp simulation.cpp timing.cpp warp.cpp)
target_link_libraries(gpu_simulator PUBLIC cuda_standin)
# -O3 turns the loops over a warp's lanes into vector instructions. Some instructions change the rounding mode.
target_compile_options(gpu_simulator PRIVATE -O3 -frounding-math)
set_target_properties(gpu_simulator PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(gpu_model job.cpp launches.cpp main.cpp)
target_compile_definitions(gpu_model PRIVATE TUTTI_CUDA_DRIVER="$<TARGET_SONAME_FILE_NAME:cuda_standin>")
target_link_libraries(gpu_model PRIVATE
  gpu_simulator bench_gpu_standin tutti_bench tutti_core tutti_gpu_sources CLI11::CLI11)
# Parsing a command line needs no optimiser, and CLI11 takes three times as long to compile with one.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(NOT TUTTI_NVCC)  # there is no machine code to run
  set_target_properties(gpu_simulator gpu_model PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()
add_dependencies(gpu_model tutti_gpu)
add_test(NAME gpu_model COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/model_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(gpu_model PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
