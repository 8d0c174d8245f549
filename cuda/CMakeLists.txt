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
if(architectures MATCHES "^[0-9]")
  # The kernel is translated to PTX once, for the oldest GPU, and assembled for each.
  list(TRANSFORM architectures REPLACE "[^0-9].*" "")
  list(SORT architectures COMPARE NATURAL)
  list(GET architectures 0 oldest)
  list(JOIN architectures ",sm_" codes)
  set(targets -arch=compute_${oldest} -code=sm_${codes},compute_${oldest})
else()
  set(targets -arch=${architectures})
endif()

# The tests read the PTX and the assembler's report from nvcc/.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nvcc)
add_custom_command(
  OUTPUT kernel.o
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
