# The whole library, with its GPU path on the CUDA stand-in.
add_library(tutti_standin SHARED kernel_on_cpu.cpp)
target_compile_definitions(tutti_standin PRIVATE TUTTI_CUDA_DRIVER="$<TARGET_SONAME_FILE_NAME:cuda_standin>")
target_link_libraries(tutti_standin PUBLIC cuda_standin PRIVATE tutti_core tutti_gpu_sources)
target_link_options(tutti_standin PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map LINKER:-z,nodelete)
