# All but the search for a GPU. It leaves the C API unresolved, so that the tests can link it to the stand-in too.
add_library(tutti_nccl_core OBJECT
  calls.cpp communicators.cpp config.cpp errors.cpp settings.cpp translation.cpp unsupported.cpp variables.cpp)
target_link_libraries(tutti_nccl_core PUBLIC tutti_vocabulary)
set_target_properties(tutti_nccl_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(tutti_nccl SHARED)
target_link_libraries(tutti_nccl PRIVATE tutti_nccl_core tutti)
if(CUDAToolkit_FOUND AND TUTTI_NVCC)
  target_sources(tutti_nccl PRIVATE gpu.cpp)
  target_link_libraries(tutti_nccl PRIVATE CUDA::cudart_static)
else()
  target_sources(tutti_nccl PRIVATE gpu_absent.cpp)
  target_link_libraries(tutti_nccl PRIVATE ${CMAKE_DL_LIBS})
endif()
target_link_options(tutti_nccl PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
# In a folder of its own, so that no program finds it in place of NVIDIA's unless it is asked to.
set_target_properties(tutti_nccl PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tutti INSTALL_RPATH $ORIGIN/..)
