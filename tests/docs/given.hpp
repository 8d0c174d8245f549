// What the manual's C++ definitions take as given.
#include "algorithms/builder.hpp"
#include "cuda/kernel/device.hpp"

using namespace tutti;
using namespace tutti::algorithms;

struct Message {
  int* data;
  std::uint64_t* flag;
  std::uint64_t number;
};
