add_executable(launched_rank rank.cpp)
target_link_libraries(launched_rank PRIVATE tutti tutti_vocabulary)

tutti_test(launcher_test
  SOURCES ../bench/command.cpp doctor_test.cpp rendezvous_test.cpp real_launchers_test.cpp
  LIBRARIES tutti_doctor tutti_job tutti)
target_compile_definitions(launcher_test PRIVATE SANITIZED=$<BOOL:${sanitizers}>
  COMMAND_PATH="$<TARGET_FILE:tutti_command>" RANK_PATH="$<TARGET_FILE:launched_rank>")
set_target_properties(launcher_test PROPERTIES UNITY_BUILD ON)
target_compile_options(launcher_test PRIVATE -O0)
add_dependencies(launcher_test launched_rank tutti_command)
