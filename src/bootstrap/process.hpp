// What keeps one process apart from another, and from its own forked children.
#pragma once

#include <cstdint>
#include <functional>

#include "tutti/descriptor.hpp"

namespace tutti {

// Unlike a pid, it differs between containers. For naming a process, never for trusting one.
std::uint32_t own_process();

// The socket that `open` returns, which no forked child keeps: that would hide this process's death from its
// peers. Empty, with errno set, if `open` fails.
Descriptor own_socket(const std::function<int()>& open);

}  // namespace tutti
