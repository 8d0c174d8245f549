add_test(NAME docs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${PROJECT_BINARY_DIR})
add_test(NAME docs_checker COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(docs docs_checker PROPERTIES TIMEOUT 600)
