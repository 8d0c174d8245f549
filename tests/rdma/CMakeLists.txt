if(NOT TUTTI_RDMA)
  return()
endif()

# The tests that need verbs skip here, and run in the guest.
tutti_test(rdma_test SOURCES choice_test.cpp links_test.cpp ranks_test.cpp LIBRARIES test_ranks tutti tutti_transport)
set_target_properties(rdma_test PROPERTIES UNITY_BUILD ON)
target_compile_options(rdma_test PRIVATE -O0)

# The program has this loaded already when the transport asks for libibverbs.so.1. No other may find it.
add_library(verbs_model SHARED model/nics.cpp)
target_link_libraries(verbs_model PRIVATE tutti_vocabulary)
target_include_directories(verbs_model SYSTEM PUBLIC ${VERBS_INCLUDE_DIR})
target_compile_options(verbs_model PUBLIC -O0)
set_target_properties(verbs_model PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/model)
tutti_test(rdma_cards_test SOURCES nics_test.cpp outages_test.cpp LIBRARIES verbs_model test_ranks tutti tutti_transport)

# A sanitizer on top of emulation is too slow.
if(NOT TUTTI_SANITIZE)
  configure_file(in_guest.sh . COPYONLY)
  add_test(NAME rdma_in_guest WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-soft-roce bash tests/rdma/in_guest.sh)
  set_tests_properties(rdma_in_guest PROPERTIES
    TIMEOUT 1300 ENVIRONMENT SOFT_ROCE_TIMEOUT=1200 SKIP_RETURN_CODE 77 COST 1000 LABELS rdma)
endif()
