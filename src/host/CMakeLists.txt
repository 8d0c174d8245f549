find_package(hwy REQUIRED CONFIG)

add_library(tutti_reduce STATIC reduce.cpp)
target_link_libraries(tutti_reduce PUBLIC tutti_vocabulary)
# Only Highway's headers are used, as its shared library would load the system's libstdc++. Its assertions need that library.
target_include_directories(tutti_reduce SYSTEM PRIVATE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(tutti_reduce PRIVATE HWY_IS_DEBUG_BUILD=0)
