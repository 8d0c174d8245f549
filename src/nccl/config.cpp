#include "src/nccl/config.hpp"

#include <algorithm>
#include <cstring>

#include "tutti/detail/core/error.hpp"

namespace tutti::nccl {

struct Config {
  std::size_t size;
  unsigned magic;
  unsigned version;
};

namespace {

// Tutti's config starts as NCCL 2.28's does. Past that, later releases and Tutti have different fields.
constexpr std::size_t kCommonBytes = offsetof(tuttiConfig_t, device);

// An older struct may have padding where a newer one has a field, so its size alone does not tell.
std::size_t bytes_defined_by(unsigned version) {
  if (version >= 22800) return kCommonBytes;
  if (version >= 22700) return offsetof(tuttiConfig_t, nChannelsPerNetPeer);
  if (version >= 22500) return offsetof(tuttiConfig_t, commName);
  if (version >= 21800) return offsetof(tuttiConfig_t, trafficClass);
  if (version >= 21700) return offsetof(tuttiConfig_t, splitShare);
  return version >= 21400 ? offsetof(tuttiConfig_t, cgaClusterSize) : sizeof(Config);
}

}  // namespace

tuttiConfig_t tutti_config(const Config* config, const Overrides& overrides) {
  tuttiConfig_t result = TUTTI_CONFIG_INITIALIZER;
  if (config) {
    if (config->magic != TUTTI_CONFIG_MAGIC || config->size < sizeof(Config) ||
        config->size % sizeof(size_t) != 0)
      fail(tuttiInvalidArgument, "config did not start from NCCL_CONFIG_INITIALIZER.");
    std::memcpy(reinterpret_cast<std::byte*>(&result) + sizeof(Config), config + 1,
                std::min(config->size, bytes_defined_by(config->version)) - sizeof(Config));
    // In NCCL a child communicator inherits `blocking` only if it has no config at all.
    if (result.blocking == TUTTI_CONFIG_UNDEF_INT) result.blocking = 1;
  }
  result.blocking = overrides.blocking.value_or(result.blocking);
  result.maxCTAs = overrides.max_blocks.value_or(result.maxCTAs);
  return result;
}

}  // namespace tutti::nccl
