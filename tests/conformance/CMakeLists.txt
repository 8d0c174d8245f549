# Leaves the C API undefined, for the program to take from tutti or tutti_standin.
add_library(test_ranks STATIC ranks.cpp)
target_link_libraries(test_ranks PUBLIC tutti_vocabulary GTest::gtest)
