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

# Everything but the GPU path, which the tests also link in another form. Each group is one translation unit. The path
# of a call is inlined from the C API down to the link only if all its files are in `calls`.
add_library(tutti_core OBJECT)
set_target_properties(tutti_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
function(core_group name)
  target_sources(tutti_core PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${name})
endfunction()
core_group(calls
  api/arguments.cpp api/calls.cpp api/group.cpp api/vector_collectives.cpp communicator/communicator.cpp
  communicator/progress.cpp communicator/progress_thread.cpp communicator/request.cpp host/executor.cpp host/plans.cpp)
# With its generic tuning, GCC clears a small record with `rep stos`, which takes a fifth of a small call.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(tutti_core PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-mtune=skylake>)
endif()
core_group(api
  api/create.cpp api/destroy.cpp api/errors.cpp api/from_parent.cpp api/grow.cpp api/handle.cpp api/init.cpp
  api/memory.cpp api/operators.cpp api/overlap.cpp api/queries.cpp api/registration.cpp api/shrink.cpp api/split.cpp)
core_group(communicator
  communicator/call_counts.cpp communicator/connection_manager.cpp communicator/init.cpp communicator/leave.cpp
  communicator/link_table.cpp communicator/oob.cpp communicator/review.cpp communicator/transport_selector.cpp
  host/cpu_pressure.cpp host/fast_path.cpp host/tag_matcher.cpp host/trace.cpp host/trace_file.cpp)
core_group(bootstrap
  api/init_from_env.cpp bootstrap/bootstrap.cpp bootstrap/host_leader.cpp bootstrap/root.cpp bootstrap/unique_id.cpp
  bootstrap/launcher/id_file.cpp bootstrap/launcher/id_server.cpp bootstrap/launcher/pmi.cpp
  bootstrap/launcher/rendezvous.cpp settings/settings.cpp)
core_group(health
  health/agreement.cpp health/control_channels.cpp health/deadlock.cpp health/gossip.cpp health/mismatch.cpp
  health/overlay.cpp health/wait_judge.cpp health/watchdog.cpp)

# `tutti status` reads the status table too.
add_library(tutti_status_table STATIC health/diagnosis.cpp health/status_table.cpp)
target_link_libraries(tutti_status_table PUBLIC tutti_transport)
# The `tutti` command reads the launcher's variables too.
add_library(tutti_job STATIC bootstrap/launcher/job.cpp)
target_link_libraries(tutti_job PUBLIC tutti_vocabulary)
target_link_libraries(tutti_core PUBLIC
  tutti_algorithms tutti_job tutti_profile tutti_reduce tutti_status_table tutti_topology tutti_transport)

add_library(tutti SHARED)
add_library(tutti::tutti ALIAS tutti)
target_link_libraries(tutti PRIVATE tutti_core tutti_gpu)
target_include_directories(tutti PUBLIC ${PROJECT_SOURCE_DIR}/include)
# A communicator's thread may outlive dlclose.
target_link_options(tutti PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
target_link_options(tutti PRIVATE ${own_runtime})
set_target_properties(tutti PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_subdirectory(nccl)
