# Leaves the C API undefined, for the program to take from tutti or tutti_standin.
add_library(test_ranks STATIC ranks.cpp)
target_link_libraries(test_ranks PUBLIC tutti_vocabulary GTest::gtest)

find_package(rapidcheck REQUIRED)
add_library(conformance OBJECT
  arguments_test.cpp collectives_test.cpp communicators_test.cpp reductions_test.cpp sequences_test.cpp
  main.cpp reference.cpp script.cpp workspace.cpp)
target_link_libraries(conformance PUBLIC test_ranks rapidcheck)
# Optimising the tests' own statements would take longer than it saves.
set_source_files_properties(
  arguments_test.cpp collectives_test.cpp communicators_test.cpp reductions_test.cpp sequences_test.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

tutti_test(conformance_host SOURCES arena_host.cpp LIBRARIES conformance test_ranks tutti)

if(CUDAToolkit_FOUND AND TUTTI_NVCC)
  tutti_test(conformance_gpu SOURCES arena_cuda.cpp LIBRARIES conformance test_ranks tutti CUDA::cudart_static LABELS gpu)
  target_compile_definitions(conformance_gpu PRIVATE ON_STANDIN=0)
  set_tests_properties(conformance_gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()

add_test(NAME example_all_reduce COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:example_all_reduce>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/check_example.cmake)
set_tests_properties(example_all_reduce PROPERTIES TIMEOUT 60)
