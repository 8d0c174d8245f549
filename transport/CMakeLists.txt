add_library(tutti_transport STATIC shm/segment.cpp shm/transport.cpp)
target_link_libraries(tutti_transport PUBLIC tutti_vocabulary)
