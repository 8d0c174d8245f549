// A resident block: one fiber for each CUDA thread. Only the executor's thread comes here.
#pragma once

#include <string>

#include "tests/standin/work.hpp"

namespace tutti::standin {

struct Block;

Block& start_block(const Work& work, int index);
bool take_turn(Block& block, unsigned most_passes);  // whether it got anywhere
bool retire_if_ended(Block& block);
std::string describe(const Block& block);

struct Shuffler {
  using result_type = std::uint32_t;
  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return UINT32_MAX; }
  result_type operator()() const;
};
void seed_shuffles(int seed);

// About the CUDA thread that is running.
int running_device();
bool is_private(const void* pointer);  // its stack, shared memory or arguments
void note_poll(const void* pointer);
void note_progress();
[[noreturn]] void kernel_fault(const std::string& message);

}  // namespace tutti::standin
