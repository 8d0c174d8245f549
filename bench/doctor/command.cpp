#include "bench/commands.hpp"

namespace tutti::bench {

void add_doctor(CLI::App& /*app*/) {}

}  // namespace tutti::bench
