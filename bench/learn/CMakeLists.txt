target_sources(tutti_main PRIVATE command.cpp)
