// The values of options, as people type them. Each error names `option`.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "algorithms/catalogue.hpp"

namespace tutti::bench {

// Reads sizes such as "8", "64K", "1.5m", "1MiB" and "2 GB". Every unit is a power of 1,024, as in
// nccl-tests.
std::size_t parse_size(std::string_view option, std::string_view text);
// The shortest exact spelling that parse_size reads.
std::string size_text(std::size_t bytes);

// Reads whole numbers such as "8", "1e5" and "100,000".
int parse_whole(std::string_view option, std::string_view text, int least, int most);
// Reads factors such as "2" and "1.5x".
double parse_factor(std::string_view option, std::string_view text);
// Reads times such as "0.5" and "20ms", of at most an hour.
double parse_seconds(std::string_view option, std::string_view text);
// Reads a kind of memory, and returns "host" or "cuda".
std::string parse_memory(std::string_view option, std::string_view text);

// These read lists, in which "all" stands for everything, and drop repeats.
std::vector<Kind> parse_collectives(std::string_view text);
std::vector<DataType> parse_types(std::string_view option, std::string_view text);
std::vector<Operator> parse_operators(std::string_view option, std::string_view text);
std::vector<std::string> parse_algorithms(std::string_view option, std::string_view text);
// Reads a list of numbers below `limit`. Errors call each of them a `noun`.
std::vector<int> parse_numbers(std::string_view option, std::string_view text, std::string_view noun,
                               int limit);

// The option that has the word among its values: "--algo", "--datatype", "--op", or null.
const char* option_that_knows(std::string_view word);

// The families, and then the algorithms that have names of their own.
std::vector<std::string_view> algorithm_names();
bool answers_to(const Algorithm& algorithm, std::string_view name);

}  // namespace tutti::bench
