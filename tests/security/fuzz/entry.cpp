// One program holds all the targets, so that the library is compiled once. FUZZ_TARGET picks one.
#include <cstdint>
#include <map>

#include "tests/security/fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tutti::fuzz;
  static const auto target = [] {
    const std::map<std::string_view, void (*)(std::string_view)> all = {
        {"handshake", handshake}, {"arrivals", arrivals}, {"news", news},
        {"frames", frames},       {"proxy", proxy},       {"settings", settings}};
    const char* name = std::getenv("FUZZ_TARGET");
    require(name != nullptr && all.contains(name), "FUZZ_TARGET names a target");
    return all.at(name);
  }();
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
