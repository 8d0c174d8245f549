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
add_library(gpu_tests OBJECT failures_test.cpp programs_test.cpp proxy_test.cpp rig.cpp streams_test.cpp)
target_include_directories(gpu_tests SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gpu_tests PUBLIC test_ranks)
# Optimising the tests' own statements would take longer than it saves.
set_source_files_properties(cuda_calls_test.cpp failures_test.cpp machines_test.cpp programs_test.cpp proxy_test.cpp
  proxy_connection_test.cpp streams_test.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_library(machines_tests OBJECT cuda_calls_test.cpp machines_test.cpp)
target_link_libraries(machines_tests PRIVATE gpu_tests cuda_standin)
tutti_test(gpu_standin LIBRARIES machines_tests gpu_tests test_ranks tutti_standin)
tutti_test(proxy_connection_test SOURCES proxy_connection_test.cpp ${PROJECT_SOURCE_DIR}/cuda/proxy/connection.cpp)

# Streams, graphs and failures are the same between hosts, and so is what the library asks of CUDA.
add_test(NAME gpu_${kernel}_on_ab COMMAND gpu_${kernel} --gtest_brief=1
  --gtest_filter=Streams.*:Groups.*:Graphs.*:Failures.*:Disagreement.*:*OneLaunch*:*Warps*:*NorAllocate:*IsFreed*-*ProcessesMay*)
set_tests_properties(gpu_${kernel}_on_ab PROPERTIES TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;TUTTI_TEST_HOSTS=ab")

# Two communicators' ranks on one small GPU ask for more blocks than it holds.
add_test(NAME gpu_standin_on_one_gpu COMMAND gpu_standin --gtest_brief=1 --gtest_filter=Groups.*)
set_tests_properties(gpu_standin_on_one_gpu PROPERTIES TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;CUDA_STANDIN=devices=1")

add_test(NAME gpu_check_runtime COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/bundle_runtime_test.sh)

# The benchmark checks its own results, so a small run of it is a test.
set(empty_kernel ${PROJECT_SOURCE_DIR}/bench/micro/empty_kernel.cpp)
add_library(gpu_limits_main OBJECT ${PROJECT_SOURCE_DIR}/bench/micro/gpu_limits.cpp)
target_include_directories(gpu_limits_main SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gpu_limits_main PUBLIC tutti_bench)
add_executable(gpu_limits_standin ${empty_kernel})
target_link_libraries(gpu_limits_standin PRIVATE gpu_limits_main bench_gpu_standin tutti_bench tutti_standin)
if(NOT TUTTI_SANITIZE)
  add_test(NAME gpu_limits_standin COMMAND gpu_limits_standin 1M 1)
  set_tests_properties(gpu_limits_standin PROPERTIES TIMEOUT 600 ENVIRONMENT TUTTI_SOCKET_IFNAME=lo)
endif()

if(TUTTI_NVCC)
  add_custom_command(
    OUTPUT empty_kernel.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -x cu -arch=sm_80 -I${PROJECT_SOURCE_DIR}
      -c ${empty_kernel} -o empty_kernel.o
    DEPENDS ${empty_kernel} ${PROJECT_SOURCE_DIR}/cuda/kernel/device.hpp
    COMMENT "Compiling an empty kernel"
    VERBATIM)
  add_executable(gpu_limits ${CMAKE_CURRENT_BINARY_DIR}/empty_kernel.o)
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
