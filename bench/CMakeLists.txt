find_package(nlohmann_json REQUIRED)

# Makes NAME_html.hpp, which holds FOLDER/NAME.html as a string. Each @file.css@ and @file.js@ in the page is
# replaced by that file, from FOLDER or from bench/results/pages.
function(tutti_embed_page folder name)
  file(GLOB parts CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/results/pages/* ${folder}/*)
  foreach(path IN LISTS parts)
    cmake_path(GET path FILENAME part)
    file(READ ${path} ${part})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  string(CONFIGURE "${${name}.html}" page @ONLY)
  file(CONFIGURE OUTPUT ${name}_html.hpp @ONLY CONTENT [[
#pragma once
namespace tutti {
inline constexpr const char* k_@name@_html = R"page(@page@)page";
}
]])
endfunction()

# This library leaves the C API and CUDA unresolved, so that the tests can link it to the CUDA stand-in too.
add_library(tutti_bench STATIC
  benchmark.cpp cell.cpp formats.cpp launch.cpp machine.cpp measure.cpp output_file.cpp parse.cpp pattern.cpp
  plan.cpp results/plots.cpp results/runs.cpp table.cpp
  tune/fit.cpp tune/gpu_slot.cpp tune/prices.cpp tune/profile_file.cpp workspace.cpp)
target_link_libraries(tutti_bench PUBLIC tutti_job PRIVATE tutti_algorithms tutti_profile tutti_transport nlohmann_json::nlohmann_json)
tutti_embed_page(results/pages plots)
target_include_directories(tutti_bench SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# These files only handle JSON, which takes several times as long to compile with the optimiser.
set_source_files_properties(results/plots.cpp results/runs.cpp PROPERTIES COMPILE_OPTIONS -O0)
if(TUTTI_SANITIZE)  # some tests link only a part of it
  set_target_properties(tutti_bench PROPERTIES UNITY_BUILD OFF)
endif()

if(CUDAToolkit_FOUND AND TUTTI_NVCC)
  add_library(tutti_bench_gpu OBJECT gpu.cpp)
  target_link_libraries(tutti_bench_gpu PUBLIC CUDA::cudart_static)
else()
  add_library(tutti_bench_gpu OBJECT gpu_absent.cpp)
endif()
target_link_libraries(tutti_bench_gpu PUBLIC tutti_vocabulary)

add_subdirectory(peers)
