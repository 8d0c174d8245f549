add_library(tutti_doctor STATIC doctor.cpp host.cpp links.cpp slowness.cpp)
target_link_libraries(tutti_doctor PUBLIC tutti_bench PRIVATE tutti_topology tutti_transport)
set_target_properties(tutti_doctor PROPERTIES UNITY_BUILD ON)
# The tests link this one without the rest.
set_source_files_properties(slowness.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_sources(tutti_main PRIVATE command.cpp)
target_link_libraries(tutti_main PUBLIC tutti_doctor)
