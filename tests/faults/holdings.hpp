// What this process holds of the system's, for finding leaks.
#pragma once

#include <string>

namespace tutti::faults {

struct Holdings {
  int descriptors = 0;  // sockets among them
  int threads = 0;
  int shared_mappings = 0;

  static Holdings now();
  // Gives threads that are ending their time. Empty if no more is held than then; otherwise says what is.
  [[nodiscard]] std::string leaks() const;
};

// A file under /dev/shm, or a System V segment, that is open or mapped. Either would outlive a kill.
std::string named_memory();

}  // namespace tutti::faults
