# Each page becomes a string in a header, with every @name.css@ and @name.js@ in it replaced by that file.
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/pages pages/*)
foreach(part IN LISTS parts)
  file(READ pages/${part} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pages/${part})
endforeach()
foreach(name explain plots)
  string(CONFIGURE "${${name}.html}" page @ONLY)
  file(CONFIGURE OUTPUT ${name}_html.hpp @ONLY CONTENT [[
#pragma once
namespace tutti::learn {
inline constexpr const char* k_@name@_html = R"page(@page@)page";
}
]])
endforeach()

add_library(tutti_simulator STATIC
  simulator/closed_form.cpp simulator/predictor.cpp simulator/stepwise.cpp simulator/traffic.cpp)
target_link_libraries(tutti_simulator PUBLIC tutti_algorithms)

add_library(tutti_learn STATIC
  choice.cpp compare.cpp described.cpp explain.cpp narration.cpp player.cpp plots.cpp runs.cpp simulate.cpp story.cpp
  storyboard.cpp summary.cpp units.cpp)
target_include_directories(tutti_learn SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tutti_learn PUBLIC tutti_simulator
  PRIVATE tutti_bench tutti_profile tutti_transport nlohmann_json::nlohmann_json)
# It only formats text, and JSON takes several times as long to compile with the optimiser.
target_compile_options(tutti_learn PRIVATE -O0)
set_target_properties(tutti_simulator tutti_learn PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include): a unity build")

# A cycle: `tutti bench --html` draws its page here, and these commands read sizes and write files as it does.
target_link_libraries(tutti_bench PUBLIC tutti_learn)
target_sources(tutti_main PRIVATE command.cpp)
