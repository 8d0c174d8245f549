// If a message costs one microsecond and nothing else costs anything, the library's estimate for a send is
// its number of tiles plus one. The size of a tile follows from that.
#include "bench/tune/gpu_slot.hpp"

#include <cmath>

#include "algorithms/tiling.hpp"
#include "src/settings/profile.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::bench {
namespace {

// The longest send that the library takes, so that its last, partial tile does not matter. It is never run.
constexpr std::uint64_t kProbeBytes = std::uint64_t{1} << 48;

std::vector<Communicator> connect_with(const Profile& profile, Meter& meter) {
  const std::string text = text_of(profile);
  const Descriptor file = anonymous_memory(0);
  checked(write(file.get(), text.data(), text.size()), "write a profile");
  check(tuttiSetDefault("TUTTI_PROFILE", fmt::format("/proc/self/fd/{}", file.get()).c_str()));
  std::vector<Communicator> comms = meter.connect(kAlgorithmSetting);
  check(tuttiSetDefault("TUTTI_PROFILE", nullptr));
  return comms;
}

double estimate_send_us(tuttiComm_t comm, Workspace& workspace, std::uint64_t bytes) {
  int rank = 0;
  check(tuttiCommUserRank(comm, &rank));
  tuttiSimInfo_t estimate = TUTTI_SIM_INFO_INITIALIZER;
  check(tuttiGroupStart());
  check(tuttiSend(workspace.memory(0), bytes, tuttiUint8, rank, comm, workspace.stream(0)));
  check(tuttiGroupSimulateEnd(&estimate));
  return estimate.estimatedTime;
}

}  // namespace

std::uint64_t gpu_slot_bytes(Meter& meter) {
  Profile counting;
  constexpr double kNegligible = 1e-30;  // 0 would be read as a typical cost
  counting.between_gpus = LinkCost{.hop_ns = kNegligible, .message_ns = 1000, .byte_ns = kNegligible};
  const std::vector<Communicator> comms = connect_with(counting, meter);
  const auto tiles = [&](std::uint64_t bytes) {
    return estimate_send_us(comms.front().get(), meter.workspace(), bytes) - 1;
  };
  if (tiles(1) != 1)
    fail(tuttiInvalidUsage,
         "the library does not take these GPUs' prices from a profile. Tune GPUs of one host, and let "
         "TUTTI_TRANSPORT allow cuda_ipc");
  return kCacheLine * std::llround(kProbeBytes / tiles(kProbeBytes) / kCacheLine);
}

}  // namespace tutti::bench
