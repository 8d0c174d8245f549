find_package(hwy REQUIRED CONFIG)

add_library(tutti_reduce STATIC reduce.cpp)
target_link_libraries(tutti_reduce PUBLIC tutti_vocabulary hwy::hwy)
