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

add_executable(shaped_links ${PROJECT_SOURCE_DIR}/bench/learn/shaped_links.cpp)
target_link_libraries(shaped_links PRIVATE tutti_learn tutti)
target_compile_options(shaped_links PRIVATE -O0)
