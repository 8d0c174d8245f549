add_library(tutti_algorithms STATIC builder.cpp catalogue.cpp cost.cpp layout.cpp planner.cpp preferences.cpp)
target_link_libraries(tutti_algorithms PUBLIC tutti_vocabulary)

add_library(tutti_verifier STATIC EXCLUDE_FROM_ALL verifier/form.cpp verifier/memory.cpp verifier/verifier.cpp)
target_link_libraries(tutti_verifier PUBLIC tutti_algorithms)
