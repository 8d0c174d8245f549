add_library(cuda_standin SHARED
  accessor.cpp allocation.cpp block.cpp copies.cpp devices.cpp entry_points.cpp errors.cpp fiber.cpp
  graphs.cpp kernels.cpp memory.cpp runtime.cpp sharing.cpp streams.cpp work.cpp)
target_include_directories(cuda_standin PUBLIC include)
target_include_directories(cuda_standin SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_standin PUBLIC tutti_vocabulary PRIVATE ${CMAKE_DL_LIBS})
# Its threads never end, so it must never be unloaded.
target_link_options(cuda_standin PRIVATE LINKER:-z,nodelete)
# These run on the fibers, whose bookkeeping ThreadSanitizer would take for races.
set_source_files_properties(accessor.cpp block.cpp fiber.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
set_target_properties(cuda_standin PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

tutti_test(standin_strictness SOURCES strictness_test.cpp LIBRARIES cuda_standin ${CMAKE_DL_LIBS})
tutti_test(cuda_behaviour_standin SOURCES behaviour_test.cpp LIBRARIES cuda_standin)

if(TUTTI_NVCC)
  add_custom_command(
    OUTPUT behaviour_gpu.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -x cu -arch=sm_80 -I${PROJECT_SOURCE_DIR}
      -MD -MF behaviour_gpu.d -c ${CMAKE_CURRENT_SOURCE_DIR}/behaviour_test.cpp -o behaviour_gpu.o
    DEPENDS behaviour_test.cpp
    DEPFILE behaviour_gpu.d
    COMMENT "Compiling the CUDA behaviour tests for a GPU"
    VERBATIM)
  tutti_test(cuda_behaviour_gpu SOURCES ${CMAKE_CURRENT_BINARY_DIR}/behaviour_gpu.o
    LIBRARIES CUDA::cudart_static LABELS gpu)
  set_target_properties(cuda_behaviour_gpu PROPERTIES LINKER_LANGUAGE CXX)
endif()
