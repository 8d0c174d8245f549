# Compiled into each build of the GPU path, which supplies a CUDA runtime and TUTTI_CUDA_DRIVER.
add_library(tutti_cuda_links INTERFACE)
target_sources(tutti_cuda_links INTERFACE links.cpp runtime.cpp slab.cpp)
target_link_libraries(tutti_cuda_links INTERFACE ${CMAKE_DL_LIBS})
