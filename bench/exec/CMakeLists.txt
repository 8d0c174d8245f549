target_sources(tutti_main PRIVATE command.cpp preload.cpp program.cpp)
target_link_libraries(tutti_main PUBLIC ${CMAKE_DL_LIBS})
add_dependencies(tutti_command tutti_nccl)
