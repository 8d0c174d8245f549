find_package(nlohmann_json REQUIRED)

tutti_test(status_test SOURCES status_test.cpp verdict_test.cpp ../bench/command.cpp
  LIBRARIES tutti_status tutti nlohmann_json::nlohmann_json)
tutti_test(tools_test SOURCES commands_test.cpp simulator_test.cpp timeline_test.cpp ../bench/command.cpp
  LIBRARIES tutti_tools nlohmann_json::nlohmann_json)
foreach(program status_test tools_test)
  target_compile_definitions(${program} PRIVATE COMMAND_PATH="$<TARGET_FILE:tutti_command>")
  target_compile_options(${program} PRIVATE -O0)
  set_target_properties(${program} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include): a unity build")
  add_dependencies(${program} tutti_command)
endforeach()
# Sanitized, the largest simulations take long and reach no more code than the small ones.
if(TUTTI_SANITIZE)
  set_property(TEST tools_test APPEND PROPERTY ENVIRONMENT GTEST_FILTER=-*HundredThousand*)
  return()
endif()

add_executable(shaped_links ${PROJECT_SOURCE_DIR}/tools/simulate/shaped_links.cpp)
target_link_libraries(shaped_links PRIVATE tutti_tools tutti)
target_compile_options(shaped_links PRIVATE -O0)
