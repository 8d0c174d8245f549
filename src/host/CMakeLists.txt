add_library(tutti_reduce STATIC reduce.cpp)
target_link_libraries(tutti_reduce PUBLIC tutti_vocabulary PRIVATE tutti_highway)
