# The whole library, with its GPU path on the CUDA stand-in. The arguments are the sources of its kernel.
add_library(tutti_standin_host OBJECT)
target_compile_definitions(tutti_standin_host PRIVATE TUTTI_CUDA_DRIVER="$<TARGET_SONAME_FILE_NAME:cuda_standin>")
target_link_libraries(tutti_standin_host PRIVATE cuda_standin tutti_gpu_sources)
function(tutti_standin_library name)
  add_library(${name} SHARED ${ARGN} $<TARGET_OBJECTS:tutti_standin_host>)
  target_link_libraries(${name} PUBLIC cuda_standin PRIVATE tutti_core ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map LINKER:-z,nodelete)
endfunction()
tutti_standin_library(tutti_standin kernel_on_cpu.cpp)

add_subdirectory(model)

# These leave CUDA and the C API undefined, for each program to take from the stand-in or the real ones.
add_library(gpu_tests OBJECT failures_test.cpp programs_test.cpp protocols_test.cpp proxy_test.cpp rig.cpp streams_test.cpp)
target_include_directories(gpu_tests SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gpu_tests PUBLIC test_ranks)
# Optimising the tests' own statements would take longer than it saves.
set_source_files_properties(cuda_calls_test.cpp failures_test.cpp machines_test.cpp paths_test.cpp
  programs_test.cpp protocols_test.cpp proxy_test.cpp sizes_test.cpp
  proxy_connection_test.cpp streams_test.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_library(machines_tests OBJECT cuda_calls_test.cpp machines_test.cpp paths_test.cpp)
target_link_libraries(machines_tests PRIVATE gpu_tests cuda_standin)
tutti_test(gpu_standin LIBRARIES machines_tests gpu_tests test_ranks tutti_standin)
# The control thread holds a mutex for each communicator, and ThreadSanitizer's deadlock detector allows only 64.
set_property(TEST gpu_standin APPEND PROPERTY ENVIRONMENT TSAN_OPTIONS=detect_deadlocks=0)
set_property(TEST gpu_standin PROPERTY COST 1)  # CTest then starts this long test first
# These three take long under ThreadSanitizer, and start no threads that the other tests do not.
if(TUTTI_SANITIZE STREQUAL thread)
  set_property(TEST gpu_standin APPEND PROPERTY ENVIRONMENT
    GTEST_FILTER=-Protocols.WordsThatALong*:Protocols.AReductionTakesMore*:Paths.CallsInPlace*)
endif()
tutti_test(proxy_connection_test SOURCES proxy_connection_test.cpp ${PROJECT_SOURCE_DIR}/cuda/proxy/connection.cpp)
tutti_test(gpu_sizes_test SOURCES sizes_test.cpp ${PROJECT_SOURCE_DIR}/cuda/program.cpp
  ${PROJECT_SOURCE_DIR}/cuda/memory/geometry.cpp LIBRARIES tutti_algorithms)

# Streams, graphs and failures are the same between hosts, and so is what the library asks of CUDA.
add_test(NAME gpu_${kernel}_on_ab COMMAND gpu_${kernel} --gtest_brief=1
  --gtest_filter=Streams.*:Groups.*:Graphs.*:Failures.*:Disagreement.*:AFailedCall.*:*EightSends*:*OneLaunch*:*Warps*:*NorAllocate:*IsFreed*-*ProcessesMay*)
set_tests_properties(gpu_${kernel}_on_ab PROPERTIES TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;TUTTI_TEST_HOSTS=ab")

# Two communicators' ranks on one small GPU ask for more blocks than it holds.
add_test(NAME gpu_standin_on_one_gpu COMMAND gpu_standin --gtest_brief=1 --gtest_filter=Groups.*)
set_tests_properties(gpu_standin_on_one_gpu PROPERTIES TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;CUDA_STANDIN=devices=1")

add_test(NAME gpu_check_runtime COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/bundle_runtime_test.sh)

# gpu_real's tests and no others, for `scripts/gpu-check rehearse`.
add_executable(gpu_real_standin)
target_link_libraries(gpu_real_standin PRIVATE gpu_tests test_ranks tutti_standin)

set(limits ${PROJECT_SOURCE_DIR}/bench/micro/gpu_limits)
add_library(gpu_limits_main OBJECT ${limits}/constants.cpp ${limits}/main.cpp ${limits}/sweep.cpp ${limits}/targets.cpp)
set_target_properties(gpu_limits_main PROPERTIES UNITY_BUILD ON)
target_include_directories(gpu_limits_main SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gpu_limits_main PUBLIC tutti_bench)
add_executable(gpu_limits_standin ${limits}/kernels.cpp)
target_link_libraries(gpu_limits_standin PRIVATE gpu_limits_main bench_gpu_standin tutti_bench tutti_standin)
# The benchmark checks its own results, so a small run of it is a test.
if(TUTTI_SANITIZE)
  set_target_properties(gpu_limits_main gpu_limits_standin gpu_real_standin PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  add_test(NAME gpu_limits_standin
    COMMAND bash ${PROJECT_SOURCE_DIR}/tests/bench/gpu_limits_test.sh $<TARGET_FILE:gpu_limits_standin>)
  set_tests_properties(gpu_limits_standin PROPERTIES TIMEOUT 600 ENVIRONMENT TUTTI_SOCKET_IFNAME=lo)
endif()

if(TUTTI_NVCC)
  # Hopper gets machine code of its own, so that no driver has to compile what is measured.
  add_custom_command(
    OUTPUT probe_kernels.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -x cu -arch=compute_80 -code=sm_90,compute_80
      -I${PROJECT_SOURCE_DIR} -c ${limits}/kernels.cpp -o probe_kernels.o
    DEPENDS ${limits}/kernels.cpp ${limits}/kernels.hpp ${PROJECT_SOURCE_DIR}/cuda/kernel/device.hpp
    COMMENT "Compiling the kernels of gpu_limits"
    VERBATIM)
  add_executable(gpu_limits ${CMAKE_CURRENT_BINARY_DIR}/probe_kernels.o)
  target_link_libraries(gpu_limits PRIVATE gpu_limits_main tutti_bench_gpu tutti_bench tutti)
  set_target_properties(gpu_limits PROPERTIES LINKER_LANGUAGE CXX)

  tutti_test(gpu_real LIBRARIES gpu_tests test_ranks tutti CUDA::cudart_static LABELS gpu)
  set_tests_properties(gpu_real PROPERTIES SKIP_RETURN_CODE 77)
  foreach(check ordering registers)
    add_test(NAME kernel_${check} COMMAND ${CMAKE_COMMAND} -DCHECK=${check}
      -DFOLDER=${PROJECT_BINARY_DIR}/cuda/nvcc -P ${CMAKE_CURRENT_SOURCE_DIR}/check_kernel.cmake)
  endforeach()
endif()

add_subdirectory(ptx)
