// Times and bandwidths as people type them, and quantities as they like to read them.
#pragma once

#include <string>
#include <string_view>

namespace tutti::tools {

// Reads a time such as "5us" or "0.2ms", in seconds. A bare number is refused as ambiguous. Errors name
// `option`.
double parse_delay(std::string_view option, std::string_view text);
// Reads a bandwidth, in bytes a second: "10GB/s" is 10¹⁰, "1GiB/s" is 2³⁰, and "100Gb/s", "100Gbps" or
// "100GbE" are bits.
double parse_bandwidth(std::string_view option, std::string_view text);

std::string seconds_text(double seconds);
std::string bytes_text(double bytes);
std::string bandwidth_text(double bytes_a_second);

}  // namespace tutti::tools
