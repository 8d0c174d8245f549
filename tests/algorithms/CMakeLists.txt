tutti_test(algorithms_test SOURCES algorithms_test.cpp planner_test.cpp verifier_test.cpp LIBRARIES tutti_verifier)
