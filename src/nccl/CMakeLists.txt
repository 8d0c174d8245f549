# All but the search for a GPU and for libtutti.so, so that the tests can use it with the stand-in too.
add_library(tutti_nccl_core OBJECT
  calls.cpp communicators.cpp config.cpp errors.cpp properties.cpp settings.cpp translation.cpp unsupported.cpp
  variables.cpp)
target_link_libraries(tutti_nccl_core PUBLIC tutti_vocabulary ${CMAKE_DL_LIBS})
set_target_properties(tutti_nccl_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# It is preloaded into any program, so it may need no shared library but the C library's own.
add_library(tutti_nccl SHARED dlopen.cpp library.cpp)
add_dependencies(tutti_nccl tutti)
target_compile_definitions(tutti_nccl PRIVATE TUTTI_LIBRARY="$<TARGET_SONAME_FILE_NAME:tutti>")
set_source_files_properties(dlopen.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all" SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(tutti_nccl PRIVATE tutti_nccl_core)
target_link_options(tutti_nccl PRIVATE ${own_runtime})
if(CUDAToolkit_FOUND AND TUTTI_NVCC)
  target_sources(tutti_nccl PRIVATE gpu.cpp)
  target_link_libraries(tutti_nccl PRIVATE CUDA::cudart_static)
else()
  target_sources(tutti_nccl PRIVATE gpu_absent.cpp)
endif()
target_link_options(tutti_nccl PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
# In a folder of its own, so that no program finds it in place of NVIDIA's unless it is asked to.
set_target_properties(tutti_nccl PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tutti)
