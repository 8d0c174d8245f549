tutti_test(dropin_translation SOURCES translation_test.cpp
  ${PROJECT_SOURCE_DIR}/src/nccl/translation.cpp ${PROJECT_SOURCE_DIR}/src/nccl/variables.cpp)
set(targets dropin_translation)

# NVIDIA's header and library, from the toolkit's folders, the system's, or -DCMAKE_PREFIX_PATH.
if(CUDAToolkit_FOUND)
  find_path(NVIDIA_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NVIDIA_NCCL_LIBRARY libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()

add_test(NAME dropin_exports
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.sh $<TARGET_FILE:tutti_nccl> ${NVIDIA_NCCL_LIBRARY})
# A shell cannot preload a sanitized library.
if(NOT TUTTI_SANITIZE)
  add_test(NAME dropin_exec COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/exec_test.sh ${PROJECT_BINARY_DIR})
  add_test(NAME dropin_loading COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/loading_test.sh ${PROJECT_BINARY_DIR})
endif()

if(NVIDIA_NCCL_INCLUDE_DIR AND NVIDIA_NCCL_LIBRARY)
  add_library(dropin_calls OBJECT calls_test.cpp)
  target_include_directories(dropin_calls SYSTEM PUBLIC ${NVIDIA_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(dropin_calls PUBLIC tutti_vocabulary GTest::gmock GTest::gtest_main)

  # It knows nothing of Tutti, and has a DT_RPATH to NVIDIA's library, as PyTorch does.
  add_executable(dropin_program host_test.cpp settings_test.cpp)
  target_link_libraries(dropin_program PRIVATE dropin_calls ${NVIDIA_NCCL_LIBRARY} ${CMAKE_DL_LIBS})
  target_link_options(dropin_program PRIVATE LINKER:--disable-new-dtags)
  target_compile_definitions(dropin_program PRIVATE NAMES_PATH="${CMAKE_CURRENT_SOURCE_DIR}/names.txt")
  add_dependencies(dropin_program tutti_command)
  add_test(NAME dropin_program COMMAND tutti_command exec -- $<TARGET_FILE:dropin_program> --gtest_brief=1)
  set_tests_properties(dropin_program PROPERTIES TIMEOUT 300
    ENVIRONMENT "NCCL_SOCKET_IFNAME=lo;CUDA_VISIBLE_DEVICES=-1;ASAN_OPTIONS=verify_asan_link_order=0")

  tutti_test(dropin_standin SOURCES gpu_test.cpp streams_test.cpp
    ${PROJECT_SOURCE_DIR}/src/nccl/gpu.cpp ${PROJECT_SOURCE_DIR}/src/nccl/library.cpp
    LIBRARIES dropin_calls tutti_nccl_core tutti_standin)
  target_compile_definitions(dropin_standin PRIVATE TUTTI_LIBRARY="$<TARGET_SONAME_FILE_NAME:tutti_standin>")
  target_link_options(dropin_standin PRIVATE LINKER:--no-as-needed)
  list(APPEND targets dropin_calls dropin_program dropin_standin)
else()
  message(STATUS "NVIDIA's nccl.h and libnccl.so.2 were not found, so no NCCL program is tested")
endif()

foreach(target ${targets})
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
endforeach()
