// Makes a program from a seed.
#pragma once

#include "tests/dice.hpp"
#include "tests/random/program.hpp"

namespace tutti::random_programs {

// A program that follows the manual. If there are GPUs, it uses them when its seed is a multiple of 8.
Program generate(std::uint64_t seed, bool has_gpus);

// Changes one call of one rank, so that the ranks disagree.
void change_one_call(Program& program);

// Gives the call a new buffer for each that it needs and lacks, and makes its buffers large enough.
void provide_buffers(Program& program, Call& call, Dice& dice);

}  // namespace tutti::random_programs
