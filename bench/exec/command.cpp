#include "bench/commands.hpp"

namespace tutti::bench {

void add_exec(CLI::App& /*app*/) {}

}  // namespace tutti::bench
