add_library(tutti_algorithms STATIC builder.cpp catalogue.cpp cost.cpp planner.cpp preferences.cpp)
target_link_libraries(tutti_algorithms PUBLIC tutti_vocabulary)
