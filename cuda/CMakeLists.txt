add_library(tutti_gpu STATIC absent.cpp)
target_link_libraries(tutti_gpu PUBLIC tutti_vocabulary)
