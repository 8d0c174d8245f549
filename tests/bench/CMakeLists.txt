find_package(nlohmann_json REQUIRED)

add_library(bench_corrupting_shim MODULE corrupting_shim.cpp)
target_link_libraries(bench_corrupting_shim PRIVATE tutti_vocabulary tutti ${CMAKE_DL_LIBS})

tutti_test(bench_test
  SOURCES command.cpp command_test.cpp planning_test.cpp tune_test.cpp typing_test.cpp
  LIBRARIES tutti_bench nlohmann_json::nlohmann_json)
target_compile_definitions(bench_test PRIVATE
  COMMAND_PATH="$<TARGET_FILE:tutti_command>" CORRUPTING_SHIM_PATH="$<TARGET_FILE:bench_corrupting_shim>")
# Its time goes to the programs that it starts, so optimising it would only slow the build.
target_compile_options(bench_test PRIVATE -O0)
set_target_properties(bench_test PROPERTIES UNITY_BUILD ON)
add_dependencies(bench_test tutti_command bench_corrupting_shim)

add_test(NAME compare_table COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/compare_table_test.sh)
add_test(NAME gpu_check_runner COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.sh)

if(CUDAToolkit_FOUND)
  add_library(bench_gpu_standin OBJECT ${PROJECT_SOURCE_DIR}/bench/gpu.cpp)
  target_link_libraries(bench_gpu_standin PUBLIC cuda_standin)
  add_executable(tutti_command_standin)
  target_link_libraries(tutti_command_standin PRIVATE tutti_main bench_gpu_standin tutti_bench tutti_standin)
  add_subdirectory(../nccl nccl)

  target_sources(bench_test PRIVATE standin_test.cpp)
  set_property(SOURCE standin_test.cpp PROPERTY COMPILE_DEFINITIONS
    STANDIN_COMMAND_PATH="$<TARGET_FILE:tutti_command_standin>"
    COMPARE_PATH="$<TARGET_FILE:nccl_compare_standin>" NCCL_DOUBLE_PATH="$<TARGET_FILE:nccl_double>")
  add_dependencies(bench_test tutti_command_standin nccl_compare_standin nccl_double)
endif()
