// The trace file: a JSON array that many processes append to, and that is valid after each addition.
#pragma once

#include <string>
#include <string_view>

namespace tutti::host {

// `events` are objects separated by commas. A process keeps the file open from its first addition on, and the
// first to open it empties it. Throws, and adds nothing, if they cannot all be written.
void add_to_trace_file(const std::string& path, std::string_view events);

}  // namespace tutti::host
