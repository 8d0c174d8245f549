find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# These two leave the C API and CUDA unresolved, so that the tests can link them to the CUDA stand-in too.
add_library(tutti_bench STATIC
  benchmark.cpp cell.cpp formats.cpp launch.cpp machine.cpp measure.cpp output_file.cpp parse.cpp pattern.cpp
  plan.cpp table.cpp tune/fit.cpp tune/gpu_slot.cpp tune/prices.cpp tune/profile_file.cpp workspace.cpp)
target_link_libraries(tutti_bench PUBLIC tutti_job PRIVATE tutti_algorithms tutti_profile tutti_transport nlohmann_json::nlohmann_json)
if(TUTTI_SANITIZE)  # some tests link only a part of it
  set_target_properties(tutti_bench PROPERTIES UNITY_BUILD OFF)
endif()
add_library(tutti_main OBJECT main.cpp options.cpp)
target_link_libraries(tutti_main PUBLIC tutti_bench PRIVATE CLI11::CLI11)
# Parsing a command line needs no optimiser, and CLI11 takes three times as long to compile with one.
target_compile_options(tutti_main PRIVATE -O0)
set_target_properties(tutti_main PROPERTIES UNITY_BUILD ON)

if(CUDAToolkit_FOUND AND TUTTI_NVCC)
  add_library(tutti_bench_gpu OBJECT gpu.cpp)
  target_link_libraries(tutti_bench_gpu PUBLIC CUDA::cudart_static)
else()
  add_library(tutti_bench_gpu OBJECT gpu_absent.cpp)
endif()
target_link_libraries(tutti_bench_gpu PUBLIC tutti_vocabulary)

add_executable(tutti_command)
target_link_libraries(tutti_command PRIVATE tutti_main tutti_bench_gpu tutti_bench tutti)
set_target_properties(tutti_command PROPERTIES OUTPUT_NAME tutti)

add_subdirectory(doctor)
add_subdirectory(exec)
add_subdirectory(learn)
add_subdirectory(peers)
