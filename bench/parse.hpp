// The values of options, as people type them. Each error names `option`.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/call.hpp"

namespace tutti::bench {

// "8", "64K", "1.5m", "1MiB", "2 GB": every unit is a power of 1,024, as in nccl-tests.
std::size_t parse_size(std::string_view option, std::string_view text);
// The shortest exact spelling that parse_size reads.
std::string size_text(std::size_t bytes);

// These read lists, in which "all" stands for everything, and drop repeats.
std::vector<Kind> parse_collectives(std::string_view text);
std::vector<DataType> parse_types(std::string_view option, std::string_view text);
std::vector<Operator> parse_operators(std::string_view option, std::string_view text);
std::vector<std::string> parse_algorithms(std::string_view option, std::string_view text);
// Numbers below `limit`, of a thing called `noun`.
std::vector<int> parse_numbers(std::string_view option, std::string_view text, std::string_view noun,
                               int limit);

}  // namespace tutti::bench
