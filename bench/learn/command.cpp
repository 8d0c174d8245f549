#include "bench/commands.hpp"

namespace tutti::bench {

void add_learning(CLI::App& /*app*/) {}

}  // namespace tutti::bench
