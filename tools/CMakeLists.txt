find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(tutti_doctor STATIC doctor/doctor.cpp doctor/host.cpp doctor/links.cpp doctor/slowness.cpp)
target_link_libraries(tutti_doctor PUBLIC tutti_bench PRIVATE tutti_topology tutti_transport)
# The tests link this file without the rest.
set_source_files_properties(doctor/slowness.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(tutti_simulator STATIC
  simulate/simulator/closed_form.cpp simulate/simulator/predictor.cpp simulate/simulator/stepwise.cpp
  simulate/simulator/traffic.cpp)
target_link_libraries(tutti_simulator PUBLIC tutti_algorithms)

# The work of `tutti explain`, `simulate` and `report`.
add_library(tutti_tools STATIC
  choice.cpp units.cpp
  explain/explain.cpp explain/render_html.cpp explain/render_svg.cpp explain/render_text.cpp explain/summary.cpp
  explain/timeline.cpp
  report/report.cpp
  simulate/cluster_options.cpp simulate/simulate.cpp)
tutti_embed_page(explain/pages explain)
target_include_directories(tutti_tools SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tutti_tools PUBLIC tutti_simulator tutti_bench
  PRIVATE tutti_profile tutti_transport nlohmann_json::nlohmann_json)

add_library(tutti_status STATIC status/output.cpp status/snapshot.cpp status/tables.cpp status/verdict.cpp)
target_link_libraries(tutti_status PUBLIC tutti_status_table PRIVATE tutti_tools nlohmann_json::nlohmann_json)

# The command line. It leaves the C API and CUDA unresolved, so that the tests can link it to the CUDA stand-in too.
add_library(tutti_main OBJECT
  main.cpp options.cpp bench_command.cpp doctor/command.cpp exec/command.cpp exec/preload.cpp exec/program.cpp
  explain/command.cpp report/command.cpp simulate/command.cpp status/command.cpp)
target_link_libraries(tutti_main PUBLIC tutti_doctor tutti_status tutti_tools ${CMAKE_DL_LIBS} PRIVATE CLI11::CLI11)

# These only parse and format text, and CLI11 and JSON take several times as long to compile with the optimiser.
target_compile_options(tutti_main PRIVATE -O0)
target_compile_options(tutti_status PRIVATE -O0)
target_compile_options(tutti_tools PRIVATE -O0)
set_target_properties(tutti_doctor tutti_simulator tutti_status tutti_tools tutti_main PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include): a unity build")

add_executable(tutti_command)
target_link_libraries(tutti_command PRIVATE tutti_main tutti_bench_gpu tutti_bench tutti)
set_target_properties(tutti_command PROPERTIES OUTPUT_NAME tutti)
add_dependencies(tutti_command tutti_nccl)
