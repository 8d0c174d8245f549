option(TUTTI_TCP "Build the TCP transport" ON)
option(TUTTI_RDMA "Build the RDMA transport, which needs libibverbs' header" ON)

pkg_check_modules(sodium REQUIRED IMPORTED_TARGET GLOBAL libsodium)
# Not every distribution has a libsodium.a that can be part of a shared library.
include(CheckLinkerFlag)
set(archive ${sodium_LIBDIR}/libsodium.a)
check_linker_flag(C "-shared;LINKER:--exclude-libs,ALL,-z,text,--whole-archive,${archive},--no-whole-archive" TUTTI_STATIC_SODIUM)
if(TUTTI_STATIC_SODIUM)
  set_target_properties(PkgConfig::sodium PROPERTIES INTERFACE_LINK_LIBRARIES ${archive})
endif()

add_library(tutti_socket STATIC
  interfaces.cpp socket/control_connection.cpp socket/dialer.cpp socket/endpoint.cpp socket/event_loop.cpp
  socket/fd_server.cpp socket/handshake.cpp socket/process.cpp socket/secret.cpp socket/shared_port.cpp socket/socket.cpp)
target_link_libraries(tutti_socket PUBLIC tutti_vocabulary PkgConfig::sodium)
set_target_properties(tutti_socket PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(tutti_copy STATIC copy.cpp copy_chooser.cpp)
target_link_libraries(tutti_copy PUBLIC tutti_vocabulary PRIVATE tutti_highway)

add_library(tutti_transport STATIC
  doorbell.cpp networks.cpp nic_speed.cpp registration_cache.cpp setup_socket.cpp shm/heap.cpp shm/links.cpp shm/receiving_end.cpp
  shm/segment.cpp shm/sending_end.cpp)
target_link_libraries(tutti_transport PUBLIC tutti_copy tutti_socket)
target_compile_definitions(tutti_transport PRIVATE TUTTI_TCP=$<BOOL:${TUTTI_TCP}> TUTTI_RDMA=$<BOOL:${TUTTI_RDMA}>)
set_target_properties(tutti_transport PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(TUTTI_TCP)
  target_sources(tutti_transport PRIVATE tcp/link.cpp tcp/network.cpp)
endif()
if(TUTTI_RDMA)
  target_include_directories(tutti_transport SYSTEM PRIVATE ${VERBS_INCLUDE_DIR})
  target_link_libraries(tutti_transport PRIVATE ${CMAKE_DL_LIBS})
  target_sources(tutti_transport PRIVATE
    rdma/choice.cpp rdma/handshake.cpp rdma/link.cpp rdma/network.cpp rdma/queue_pair.cpp rdma/verbs.cpp)
endif()
