find_package(PkgConfig REQUIRED)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET GLOBAL libsodium)
# Not every distribution has a libsodium.a that can be part of a shared library.
include(CheckLinkerFlag)
set(archive ${sodium_LIBDIR}/libsodium.a)
check_linker_flag(C "-shared;LINKER:--exclude-libs,ALL,-z,text,--whole-archive,${archive},--no-whole-archive" TUTTI_STATIC_SODIUM)
if(TUTTI_STATIC_SODIUM)
  set_target_properties(PkgConfig::sodium PROPERTIES INTERFACE_LINK_LIBRARIES ${archive})
endif()

# A program may have an older or a newer C++ runtime than this build's, and an operator new of its own. So each
# library has a hidden runtime, and may call other shared libraries only through C interfaces.
if(NOT TUTTI_SANITIZE)
  set(own_runtime -static-libstdc++ -static-libgcc LINKER:--no-undefined)
else()
  set(own_runtime "")
endif()

add_subdirectory(host)
add_subdirectory(topology)

find_package(nlohmann_json REQUIRED)
add_library(tutti_profile STATIC settings/profile.cpp)
target_link_libraries(tutti_profile PUBLIC tutti_vocabulary PRIVATE nlohmann_json::nlohmann_json)

# Everything but the GPU path, which the tests also link in another form.
add_library(tutti_core OBJECT
  api/arguments.cpp api/boundary.cpp api/calls.cpp api/ending.cpp api/group.cpp api/handle.cpp api/init.cpp
  api/making.cpp api/memory.cpp api/operators.cpp api/overlap.cpp api/queries.cpp api/registration.cpp api/shrink.cpp
  api/split.cpp api/uneven.cpp
  bootstrap/conversation.cpp bootstrap/endpoint.cpp bootstrap/handout.cpp bootstrap/handshake.cpp
  bootstrap/hub.cpp bootstrap/process.cpp bootstrap/secret.cpp bootstrap/unique_id.cpp
  communicator/assembly.cpp board/board.cpp communicator/communicator.cpp board/diagnosis.cpp
  communicator/call_counts.cpp communicator/leave.cpp
  communicator/deadlock.cpp communicator/monitor.cpp communicator/progress.cpp board/roll.cpp communicator/router.cpp
  settings/settings.cpp communicator/setup.cpp communicator/worker.cpp
  network/envoy.cpp network/gossip.cpp network/grapevine.cpp network/networks.cpp network/switchboard.cpp
  host/executor.cpp host/mailroom.cpp host/pace.cpp host/plans.cpp host/shortcut.cpp host/trace.cpp host/trace_file.cpp)
target_link_libraries(tutti_core PUBLIC tutti_algorithms tutti_profile tutti_reduce tutti_topology tutti_transport PkgConfig::sodium)
if(TUTTI_UNCHECKED)  # for checks_benchmark alone
  target_compile_definitions(tutti_core PRIVATE TUTTI_UNCHECKED)
endif()
# Within a translation unit a call's path is inlined from the C API down to the link; and three build far sooner
# than fifty.
set_target_properties(tutti_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
get_target_property(sources tutti_core SOURCES)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP setup)
list(FILTER sources INCLUDE REGEX "^api/|^host/|communicator.cpp|progress.cpp|worker.cpp")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP others)
list(FILTER sources INCLUDE REGEX "arguments|calls|uneven|group|communicator.cpp|progress|executor")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP calls)

add_subdirectory(launcher)

add_library(tutti SHARED)
add_library(tutti::tutti ALIAS tutti)
target_link_libraries(tutti PRIVATE tutti_core tutti_gpu)
target_include_directories(tutti PUBLIC ${PROJECT_SOURCE_DIR}/include)
# A communicator's thread may outlive dlclose.
target_link_options(tutti PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
target_link_options(tutti PRIVATE ${own_runtime})
set_target_properties(tutti PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_subdirectory(nccl)
