# The `tutti` command reads the launcher's variables too.
add_library(tutti_job STATIC ../bootstrap/job.cpp)
target_link_libraries(tutti_job PUBLIC tutti_vocabulary)

set(sources desk.cpp from_env.cpp id_file.cpp meeting.cpp pmi.cpp)
target_sources(tutti_core PRIVATE ${sources})
set_source_files_properties(${sources} TARGET_DIRECTORY tutti_core PROPERTIES UNITY_GROUP launcher)
target_link_libraries(tutti_core PUBLIC tutti_job)
