tutti_test(strangers_test SOURCES strangers_test.cpp LIBRARIES test_ranks tutti_core tutti_gpu)
