// Host memory that other processes of this host can map, and so read in place. All of a process's lies in one
// sparse memfd.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

namespace tutti::shm {

// Aligned to a page, and freed when its last owner goes.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

}  // namespace tutti::shm
