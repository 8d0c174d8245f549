option(TUTTI_TCP "Build the TCP transport" ON)

add_library(tutti_transport STATIC interfaces.cpp networks.cpp wire.cpp shm/links.cpp shm/segment.cpp)
target_link_libraries(tutti_transport PUBLIC tutti_vocabulary)
target_compile_definitions(tutti_transport PRIVATE TUTTI_TCP=$<BOOL:${TUTTI_TCP}>)
set_target_properties(tutti_transport PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(TUTTI_TCP)
  target_sources(tutti_transport PRIVATE tcp/link.cpp tcp/network.cpp)
endif()
