# tutti.Communicator. The PyTorch backend, in tutti/backend/, is compiled on the user's machine.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are built here too.
add_compile_options(-Wno-shadow)
nanobind_add_module(_native NOMINSIZE STABLE_ABI NB_SUPPRESS_WARNINGS
  native/array.cpp native/communicator.cpp native/module.cpp)
target_link_libraries(_native PRIVATE tutti tutti_fmt)
set_target_properties(_native PROPERTIES UNITY_BUILD ON INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _native LIBRARY DESTINATION .)
