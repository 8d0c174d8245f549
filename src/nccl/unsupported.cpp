// The names that programs import, and that Tutti refuses. Without them the program would not load, or would
// hand Tutti's communicators to NVIDIA's library. They read no argument, so they declare none.
#include <array>

#include "src/nccl/errors.hpp"
#include "src/nccl/export.hpp"
#include "src/nccl/settings.hpp"
#include "tutti/detail/os/write.hpp"

namespace tutti::nccl {

struct Team {
  int ranks;
  int rank;
  int stride;
};

namespace {

constexpr Team kNoTeam{0, -1, 0};
constexpr const char* kDeviceSide = "Tutti does not support NCCL's device-side API.";
constexpr const char* kAfter228 = "Tutti does not support this call, which came after NCCL 2.28.";

// Refuses a call of a function that returns no result code.
void refuse_aloud(const char* function, const char* why) {
  refuse(tuttiInvalidUsage, function, why);
  std::array<char, 256> line{};
  std::snprintf(line.data(), line.size(), "%s: %s", function, why);
  if (!prints_errors()) print_to_stderr(line.data());
}

}  // namespace
}  // namespace tutti::nccl

#define REFUSE(Name, why)                                                          \
  TUTTI_NCCL_EXPORT(tuttiResult_t, Name, ()) {                                     \
    return tutti::nccl::refuse(tuttiInvalidUsage, "nccl" #Name, tutti::nccl::why); \
  }

#define REFUSE_WITH(Result, Name, value)                               \
  TUTTI_NCCL_EXPORT(Result, Name, ()) {                                \
    tutti::nccl::refuse_aloud("nccl" #Name, tutti::nccl::kDeviceSide); \
    return value;                                                      \
  }

REFUSE(DevCommCreate, kDeviceSide)
REFUSE(DevCommDestroy, kDeviceSide)
REFUSE(GetLsaDevicePointer, kDeviceSide)
REFUSE(GetLsaMultimemDevicePointer, kDeviceSide)
REFUSE(GetMultimemDevicePointer, kDeviceSide)
REFUSE(GetPeerDevicePointer, kDeviceSide)
REFUSE(GetCftDeviceLeInfo, kDeviceSide)
REFUSE(GetMultimemDeviceLeInfo, kDeviceSide)
REFUSE(GetPeerDeviceLeInfo, kDeviceSide)
REFUSE(GinBarrierCreateRequirement, kDeviceSide)
REFUSE(GinInboxA2ACreateRequirement, kDeviceSide)
REFUSE(GinOutboxCreateRequirement, kDeviceSide)
REFUSE(LLA2ACreateRequirement, kDeviceSide)
REFUSE(LsaBarrierCreateRequirement, kDeviceSide)

REFUSE_WITH(tutti::nccl::Team, TeamWorld, tutti::nccl::kNoTeam)
REFUSE_WITH(tutti::nccl::Team, TeamLsa, tutti::nccl::kNoTeam)
REFUSE_WITH(tutti::nccl::Team, TeamRail, tutti::nccl::kNoTeam)
REFUSE_WITH(tutti::nccl::Team, TeamCft, tutti::nccl::kNoTeam)
REFUSE_WITH(tutti::nccl::Team, TeamCftMultimem, tutti::nccl::kNoTeam)
REFUSE_WITH(int, TeamRankToWorld, -1)
REFUSE_WITH(int, TeamRankToLsa, -1)
REFUSE_WITH(int, LLA2ACalcSlots, -1)

REFUSE(CommSuspend, kAfter228)
REFUSE(CommResume, kAfter228)
REFUSE(CommMemStats, kAfter228)
REFUSE(PutSignal, kAfter228)
REFUSE(Signal, kAfter228)
REFUSE(WaitSignal, kAfter228)
REFUSE(WinGetUserPtr, kAfter228)
REFUSE(SetEncryption, kAfter228)
REFUSE(AllGatherConfig, kAfter228)
REFUSE(AllReduceConfig, kAfter228)
REFUSE(AlltoAllConfig, kAfter228)
REFUSE(BroadcastConfig, kAfter228)
REFUSE(GatherConfig, kAfter228)
REFUSE(ReduceConfig, kAfter228)
REFUSE(ReduceScatterConfig, kAfter228)
REFUSE(ScatterConfig, kAfter228)
REFUSE(ParamBind, kAfter228)
REFUSE(ParamGet, kAfter228)
REFUSE(ParamGetAllParameterKeys, kAfter228)
REFUSE(ParamGetParameter, kAfter228)
REFUSE(ParamGetStr, kAfter228)
REFUSE(ParamGetI8, kAfter228)
REFUSE(ParamGetI16, kAfter228)
REFUSE(ParamGetI32, kAfter228)
REFUSE(ParamGetI64, kAfter228)
REFUSE(ParamGetU8, kAfter228)
REFUSE(ParamGetU16, kAfter228)
REFUSE(ParamGetU32, kAfter228)
REFUSE(ParamGetU64, kAfter228)

TUTTI_NCCL_EXPORT(void, ParamDumpAll, ()) {
  tutti::nccl::refuse_aloud("ncclParamDumpAll", tutti::nccl::kAfter228);
}
