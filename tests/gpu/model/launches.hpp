// Puts the machine code in the place of the library's kernel on the CUDA stand-in.
#pragma once

#include <functional>
#include <vector>

#include "tests/gpu/model/program.hpp"
#include "tests/standin/control.hpp"

namespace tutti::gpu_model {

// Gives the stand-in the shape of `gpus` H100s. From now on a launch runs the program, alone and untimed,
// which suits those that prove links. The program must outlive all launches.
void install_program(const Program& program, int gpus);

// Returns the launches that `work` makes and waits for, none of which has run.
std::vector<standin::Launch> gather_launches(const std::function<void()>& work);

}  // namespace tutti::gpu_model
