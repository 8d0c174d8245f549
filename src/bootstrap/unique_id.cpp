#include "src/bootstrap/unique_id.hpp"

#include <cstring>
#include <filesystem>
#include <fstream>

#include "tutti/error.hpp"

namespace tutti {
namespace {

// Abstract sockets reach as far as one network namespace of one running kernel.
using Reach = std::array<char, 64>;

Reach own_reach() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code without_proc;
  const std::string text = boot + std::filesystem::read_symlink("/proc/self/ns/net", without_proc).string();
  Reach reach{};
  text.copy(reach.data(), reach.size());
  return reach;
}

struct Contents {
  std::array<char, 8> magic = {'t', 'u', 't', 't', 'i', '-', 'i', 'd'};
  Token key{};
  Reach reach{};
};
static_assert(sizeof(Contents) <= sizeof(tuttiUniqueId));

}  // namespace

tuttiUniqueId make_unique_id() {
  const Contents contents{.key = random_token(), .reach = own_reach()};
  tuttiUniqueId id{};
  std::memcpy(&id, &contents, sizeof contents);
  return id;
}

Secret secret_of(const tuttiUniqueId& id) {
  Contents contents;
  std::memcpy(static_cast<void*>(&contents), &id, sizeof contents);
  if (contents.magic != Contents{}.magic) {
    fail(tuttiInvalidArgument,
         "commId did not come from tuttiGetUniqueId. Pass all {} bytes of one rank's id to the others.",
         sizeof id);
  }
  if (contents.reach != own_reach()) {
    fail(tuttiInvalidUsage,
         "commId was made on another host or in another network namespace. All ranks must share one.");
  }
  return Secret(contents.key);
}

}  // namespace tutti
