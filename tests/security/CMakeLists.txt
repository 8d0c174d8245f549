tutti_test(security_test SOURCES acceptor_test.cpp id_holders_test.cpp unauthenticated_test.cpp LIBRARIES test_ranks tutti_core tutti_gpu)
set_target_properties(security_test PROPERTIES UNITY_BUILD ON)
target_compile_options(security_test PRIVATE -O0)
if(TUTTI_TCP)
  target_sources(security_test PRIVATE tag_matcher_test.cpp)
endif()

# scripts/fuzz builds these with clang. They are named here for the linter and for editors.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL
  fuzz/control.cpp fuzz/entry.cpp fuzz/handshake.cpp fuzz/links.cpp fuzz/settings.cpp)
set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD ON)
target_link_libraries(fuzz_targets PRIVATE tutti_vocabulary)
