find_package(nlohmann_json REQUIRED)

tutti_test(learn_test SOURCES commands_test.cpp simulator_test.cpp story_test.cpp ../bench/command.cpp
  LIBRARIES tutti_learn nlohmann_json::nlohmann_json)
target_compile_definitions(learn_test PRIVATE COMMAND_PATH="$<TARGET_FILE:tutti_command>")
target_compile_options(learn_test PRIVATE -O0)
set_target_properties(learn_test PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include): a unity build")
add_dependencies(learn_test tutti_command)
# Sanitized, the largest simulations take long and reach no more code than the small ones.
if(TUTTI_SANITIZE)
  set_property(TEST learn_test APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-*HundredThousand*)
  return()
endif()

# The course's program, as it stands there and with the mistake that the course plants.
set(course ${PROJECT_SOURCE_DIR}/docs/course.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${course})
file(READ ${course} text)
string(REGEX MATCH "```cpp\n(#include[^`]*)```" found "${text}")
set(master "${CMAKE_MATCH_1}")
string(REGEX MATCH "```diff\n-([^\n]*)\n\\+([^\n]*)\n```" found "${text}")
string(REPLACE "${CMAKE_MATCH_1}" "${CMAKE_MATCH_2}" mistaken "${master}")
foreach(name master mistaken)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@${name}@" @ONLY)
  add_executable(course_${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(course_${name} PRIVATE tutti_verifier)
  target_compile_options(course_${name} PRIVATE -O0)
endforeach()
add_test(NAME course COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/course.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

add_executable(shaped_links ${PROJECT_SOURCE_DIR}/bench/learn/shaped_links.cpp)
target_link_libraries(shaped_links PRIVATE tutti_learn tutti)
target_compile_options(shaped_links PRIVATE -O0)
