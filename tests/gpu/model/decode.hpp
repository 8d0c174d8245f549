// Turns the text of one instruction into an Instruction.
#pragma once

#include <unordered_map>

#include "tests/gpu/model/instruction.hpp"

namespace tutti::gpu_model {

using Labels = std::unordered_map<std::string_view, std::uint32_t>;  // to addresses

// `low` and `high` are the halves of its encoding. Throws on anything that the model does not know.
Instruction decode(std::string_view text, std::uint64_t low, std::uint64_t high, const Labels& labels);

// Reads all of a decimal or hexadecimal number, which may be negative, modulo 2^64.
std::uint64_t number_in(std::string_view text);
// Removes and returns the text before the first of the `separators`. Skips any separators at the start.
std::string_view take_word(std::string_view& text, std::string_view separators);

}  // namespace tutti::gpu_model
