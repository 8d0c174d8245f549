// What keeps one process apart from another and from its own forked children, and the library's threads apart
// from the program's.
#pragma once

#include <cstdint>
#include <functional>

#include "tutti/descriptor.hpp"

namespace tutti {

// Unlike a pid, it differs between containers. For naming a process, never for trusting one.
std::uint32_t own_process();

// Whether the calling thread is the program's, and not one of the library's own.
bool on_programs_thread();
// Whether the program has just one thread. False if /proc does not tell.
bool program_has_one_thread();

// The socket that `open` returns, which no forked child keeps: that would hide this process's death from its
// peers. Empty, with errno set, if `open` fails.
Descriptor own_socket(const std::function<int()>& open);

}  // namespace tutti
