# The host side, compiled into each build of the GPU path: this one, and the tests' on their stand-in.
add_subdirectory(${PROJECT_SOURCE_DIR}/transport/cuda_ipc cuda_ipc)
add_library(tutti_gpu_sources INTERFACE)
target_sources(tutti_gpu_sources INTERFACE
  block_account.cpp gpu_engine.cpp group.cpp launch.cpp program.cpp queries.cpp setup.cpp stream_order.cpp tasks.cpp
  memory/allocate.cpp memory/geometry.cpp memory/resources.cpp proxy/connection.cpp proxy/proxy.cpp)
target_link_libraries(tutti_gpu_sources INTERFACE tutti_cuda_links tutti_algorithms)

add_library(tutti_gpu STATIC)
target_link_libraries(tutti_gpu PUBLIC tutti_vocabulary)
if(NOT (CUDAToolkit_FOUND AND TUTTI_NVCC))
  target_sources(tutti_gpu PRIVATE absent.cpp)
  return()
endif()

set(architectures 80 90 100 120)
if(CMAKE_CUDA_ARCHITECTURES)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
endif()
set(folder ${CMAKE_CURRENT_BINARY_DIR}/nvcc)
set(ptx_files "")
if(architectures MATCHES "^[0-9]")
  list(TRANSFORM architectures REPLACE "[^0-9].*" "")
  list(REMOVE_DUPLICATES architectures)
  list(SORT architectures COMPARE NATURAL)
  set(targets "")
  foreach(architecture IN LISTS architectures)
    # Nothing after compute_90 adds instructions that the kernel uses, so later GPUs are assembled from its PTX.
    if(architecture GREATER_EQUAL 90)
      set(virtual compute_90)
    elseif(architecture EQUAL 89)
      set(virtual compute_89)
    elseif(architecture GREATER_EQUAL 80)
      set(virtual compute_80)
    else()
      message(FATAL_ERROR "Tutti needs sm_80 or later. Take ${architecture} out of CMAKE_CUDA_ARCHITECTURES.")
    endif()
    list(APPEND targets -gencode arch=${virtual},code=sm_${architecture})
    list(APPEND ptx_files ${folder}/kernel.${virtual}.ptx)
  endforeach()
  # The driver compiles the newest PTX for GPUs that are newer than the list.
  list(APPEND targets -gencode arch=${virtual},code=${virtual})
  list(REMOVE_DUPLICATES ptx_files)
  if(NOT ptx_files MATCHES ";")
    set(ptx_files ${folder}/kernel.ptx)  # nvcc's name for the only one
  endif()
else()
  set(targets -arch=${architectures})
endif()

# The tests read the PTX, which is listed oldest first, and the assembler's report from nvcc/. The folder is
# emptied so that they find nothing from another list of architectures.
set_target_properties(tutti_gpu PROPERTIES TUTTI_PTX_FILES "${ptx_files}")
add_custom_command(
  OUTPUT kernel.o
  BYPRODUCTS ${ptx_files}
  COMMAND ${CMAKE_COMMAND} -E rm -rf nvcc
  COMMAND ${CMAKE_COMMAND} -E make_directory nvcc
  COMMAND sh -c [["$@" 2> nvcc/report.txt || ! cat nvcc/report.txt]] sh
    ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -O2 --fmad=false ${targets} --threads 0 -Xptxas -v
    -Xcompiler -fPIC,-fvisibility=hidden -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
    --keep --keep-dir nvcc -MD -MF kernel.d -c ${CMAKE_CURRENT_SOURCE_DIR}/kernel/kernel.cu -o kernel.o
  DEPENDS kernel/kernel.cu
  DEPFILE kernel.d
  COMMENT "Compiling the GPU kernel"
  VERBATIM)
target_sources(tutti_gpu PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel.o)
target_compile_definitions(tutti_gpu PRIVATE TUTTI_CUDA_DRIVER="libcuda.so.1")
target_link_libraries(tutti_gpu PRIVATE tutti_gpu_sources CUDA::cudart_static)
