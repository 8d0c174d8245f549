add_library(fault_support OBJECT holdings.cpp trial.cpp fault_injector.cpp)
target_link_libraries(fault_support PUBLIC tutti_vocabulary ${CMAKE_DL_LIBS})

add_executable(soak soak.cpp soak_director.cpp soak_rank.cpp)
add_executable(fault_times times.cpp)
foreach(program soak fault_times)
  target_link_libraries(${program} PRIVATE fault_support tutti)
endforeach()
add_executable(faults_test delivery_test.cpp deadlock_test.cpp death_test.cpp network_test.cpp shortage_test.cpp surroundings_test.cpp)
# With the library's objects, since libtutti.so keeps to its own operator new.
target_link_libraries(faults_test PRIVATE fault_support test_ranks tutti_core tutti_gpu GTest::gmock GTest::gtest_main)
set_target_properties(fault_support soak faults_test PROPERTIES UNITY_BUILD ON)
foreach(program soak fault_times faults_test)
  target_compile_options(${program} PRIVATE -O0)
endforeach()

add_test(NAME soak COMMAND soak 1 60)
add_test(NAME faults_test COMMAND faults_test --gtest_brief=1 --gtest_filter=-Network.*)
add_test(NAME example_survive COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:example_survive>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/check_survive.cmake)
set_tests_properties(soak faults_test example_survive PROPERTIES TIMEOUT 600 ENVIRONMENT TUTTI_SOCKET_IFNAME=lo)
# It sleeps for most of its time, and so runs beside others.
if(NOT TUTTI_SANITIZE)
  add_test(NAME network_test COMMAND faults_test --gtest_brief=1 --gtest_filter=Network.*)
  set_tests_properties(network_test PROPERTIES TIMEOUT 600)
endif()
