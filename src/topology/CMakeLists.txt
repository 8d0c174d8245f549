pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.1)

add_library(tutti_topology STATIC machine.cpp)
target_link_libraries(tutti_topology PUBLIC tutti_vocabulary PRIVATE PkgConfig::hwloc)
