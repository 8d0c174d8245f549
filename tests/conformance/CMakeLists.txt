# Leaves the C API undefined, for the program to take from tutti or tutti_standin.
add_library(test_ranks STATIC ranks.cpp)
target_link_libraries(test_ranks PUBLIC tutti_vocabulary GTest::gtest INTERFACE $<TARGET_OBJECTS:filter_check>)
add_dependencies(test_ranks filter_check)

find_package(rapidcheck REQUIRED)
add_library(conformance_support STATIC algorithms.cpp reference.cpp script.cpp trial.cpp workspace.cpp)
target_link_libraries(conformance_support PUBLIC test_ranks PRIVATE tutti_algorithms)

# One unoptimised translation unit, as compiling and linting these takes far longer than running them.
add_library(conformance OBJECT
  additions_test.cpp arguments_test.cpp bits_test.cpp bounds_test.cpp collectives_test.cpp communicators_test.cpp
  overlap_test.cpp reductions_test.cpp sequences_test.cpp uneven_test.cpp main.cpp)
set_target_properties(conformance conformance_support PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(conformance PRIVATE -O0)
target_link_libraries(conformance PUBLIC conformance_support rapidcheck)

set(suite conformance conformance_support test_ranks)
tutti_test(conformance_host SOURCES arena_host.cpp LIBRARIES ${suite} tutti)
# The algorithms that follow the layout, on unequal hosts and on interleaved ones.
foreach(hosts aab abab)
  add_test(NAME conformance_host_on_${hosts} COMMAND conformance_host --gtest_brief=1
    --gtest_filter=*/hierarchical:*/two_level:Uneven*:Overlap.*:Every*/auto:Every*/ring:Every*/tree)
  set_tests_properties(conformance_host_on_${hosts} PROPERTIES
    TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;TUTTI_TEST_HOSTS=${hosts}")
endforeach()
if(CUDAToolkit_FOUND)
  add_library(arena_standin OBJECT arena_cuda.cpp)
  target_link_libraries(arena_standin PRIVATE conformance_support cuda_standin)
  target_compile_definitions(arena_standin PRIVATE ON_STANDIN=1)
  tutti_test(conformance_standin LIBRARIES arena_standin ${suite} tutti_standin cuda_standin)
  # Ranks that share a GPU can block each other. The large tables of calls would add nothing here.
  add_test(NAME conformance_${kernel}_one_gpu
    COMMAND conformance_${kernel} --gtest_brief=1 --gtest_filter=-Every*:Re*:AutomaticChoice.*)
  set_tests_properties(conformance_${kernel}_one_gpu PROPERTIES ENVIRONMENT CUDA_STANDIN=devices=1 TIMEOUT 600)
  # Through proxies: beside CUDA's own links, and alone.
  add_test(NAME conformance_${kernel}_on_aab COMMAND conformance_${kernel} --gtest_brief=1)
  add_test(NAME conformance_${kernel}_over_tcp COMMAND conformance_${kernel} --gtest_brief=1 --gtest_filter=-Re*:EveryAlgorithm.*Threads*)
  set_tests_properties(conformance_${kernel}_on_aab PROPERTIES
    TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;TUTTI_TEST_HOSTS=aab")
  set_tests_properties(conformance_${kernel}_over_tcp PROPERTIES
    TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;TUTTI_TRANSPORT=tcp")
endif()
if(CUDAToolkit_FOUND AND TUTTI_NVCC)
  tutti_test(conformance_gpu SOURCES arena_cuda.cpp LIBRARIES ${suite} tutti CUDA::cudart_static LABELS gpu)
  target_compile_definitions(conformance_gpu PRIVATE ON_STANDIN=0)
  set_tests_properties(conformance_gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()

# The sanitizers would shadow every byte of these buffers.
if(NOT TUTTI_SANITIZE)
  set(sources large_counts_test.cpp main.cpp)
  set(support conformance_support test_ranks)
  tutti_test(large_counts_host SOURCES ${sources} arena_host.cpp LIBRARIES ${support} tutti)
  if(CUDAToolkit_FOUND AND TUTTI_NVCC)
    tutti_test(large_counts_gpu SOURCES ${sources} arena_cuda.cpp LIBRARIES ${support} tutti CUDA::cudart_static LABELS gpu)
    target_compile_definitions(large_counts_gpu PRIVATE ON_GPU ON_STANDIN=0)
    set_tests_properties(large_counts_gpu PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endif()

set(examples example_all_reduce)
if(CUDAToolkit_FOUND)
  add_executable(example_cuda_standin ${PROJECT_SOURCE_DIR}/examples/all_reduce_cuda.c)
  target_link_libraries(example_cuda_standin PRIVATE tutti_standin)
  list(APPEND examples example_cuda_standin)
endif()
foreach(example IN LISTS examples)
  add_test(NAME ${example} COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${example}>
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check_example.cmake)
  set_tests_properties(${example} PROPERTIES TIMEOUT 60 ENVIRONMENT TUTTI_SOCKET_IFNAME=lo)
endforeach()
