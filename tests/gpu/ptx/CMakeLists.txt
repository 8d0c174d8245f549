# Runs nvcc's PTX on the stand-in. The test programs are linked from the objects of those that run g++'s kernel.
add_library(ptx_support STATIC EXCLUDE_FROM_ALL arithmetic.cpp thread.cpp)
target_link_libraries(ptx_support PUBLIC cuda_standin)
add_library(ptx_kernel OBJECT EXCLUDE_FROM_ALL kernel.cpp)
target_link_libraries(ptx_kernel PRIVATE cuda_standin)
add_library(ptx_instructions OBJECT EXCLUDE_FROM_ALL instructions_test.cpp)
target_link_libraries(ptx_instructions PRIVATE cuda_standin GTest::gtest)
target_compile_options(ptx_instructions PRIVATE -O0)

# Without nvcc there is no PTX, and the targets above serve only clang-tidy.
if(NOT ptx_files)
  return()
endif()
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# Translates the file `ptx` into the source `output`. Further arguments are the targets that make the file.
function(translate_ptx ptx output optimisation)
  add_custom_command(
    OUTPUT ${output}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/translate.py ${ptx} ${output}
    DEPENDS ${ptx} ${ARGN} arithmetic.py instructions.py operands.py syntax.py translate.py
    COMMENT "Translating PTX into ${output}"
    VERBATIM)
  # PTX declares more registers than it uses, and reads the same bytes as several types.
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${output} PROPERTIES
    COMPILE_OPTIONS "${optimisation};-w;-fno-strict-aliasing;-fno-exceptions" SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

function(ptx_library name ptx optimisation)
  translate_ptx(${ptx} ${name}.cpp ${optimisation} tutti_gpu)
  tutti_standin_library(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ptx_kernel ptx_support)
endfunction()

# Runs the tests of `program` that `filter` selects, on the stand-in's `machine`.
function(ptx_run name program machine filter)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;CUDA_STANDIN=${machine}")
endfunction()

add_test(NAME ptx_translator COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/translate_test.py)
translate_ptx(${CMAKE_CURRENT_SOURCE_DIR}/instructions.ptx instructions.cpp -O0)
tutti_test(ptx_instructions_test SOURCES instructions.cpp LIBRARIES ptx_instructions ptx_support)

set(suite arena_standin conformance conformance_support test_ranks)
list(POP_BACK ptx_files newest)
ptx_library(tutti_ptx ${newest} -O1)
tutti_test(gpu_ptx LIBRARIES machines_tests gpu_tests test_ranks tutti_ptx)
tutti_test(conformance_ptx LIBRARIES ${suite} tutti_ptx)

# One H100. The tests of other machines set up their own, so they are left out.
set(own_machines CudaCalls.*:Machines.*:Paths.*:Prices.*)
set(h100 devices=1,resident_blocks=132)
ptx_run(gpu_ptx_h100 gpu_ptx ${h100} -${own_machines})
ptx_run(conformance_ptx_h100 conformance_ptx ${h100} *)
# Blocks of full size. Each fiber takes two of the 65,530 mappings that Linux allows, so there are fewer blocks.
set(full_blocks devices=1,resident_blocks=56,block_threads=512)
ptx_run(gpu_ptx_512_threads gpu_ptx ${full_blocks} -${own_machines})
ptx_run(conformance_ptx_512_threads conformance_ptx ${full_blocks} -Every*:Re*:Random*)

# The older PTX differs only in its arithmetic.
if(ptx_files)
  ptx_library(tutti_ptx_80 ${ptx_files} -O0)
  add_executable(conformance_ptx_80)
  target_link_libraries(conformance_ptx_80 PRIVATE ${suite} tutti_ptx_80)
  ptx_run(conformance_ptx_80 conformance_ptx_80 "" Red*:Reproducible.*:AutomaticChoice.*:Bitwise.*:PreMulSum.*)
endif()
