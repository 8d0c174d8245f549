// The calls to which NCCL's settings, its config or its choice of GPU apply.
#include "src/nccl/config.hpp"
#include "src/nccl/errors.hpp"
#include "src/nccl/export.hpp"
#include "src/nccl/gpu.hpp"
#include "src/nccl/settings.hpp"
#include "tutti/detail/core/magic.hpp"

namespace tutti::nccl {
namespace {

// Marks the inits in its scope as those of an NCCL client. The thread may also make communicators by tutti.h.
struct FollowingNccl {
  FollowingNccl() {
    if (TUTTI_API(tuttiFollowNccl)(1) != tuttiSuccess) throw Error(tuttiSystemError, load_failure());
  }
  FollowingNccl(const FollowingNccl&) = delete;
  FollowingNccl& operator=(const FollowingNccl&) = delete;
  ~FollowingNccl() { TUTTI_API(tuttiFollowNccl)(0); }
};

// `call` gets Tutti's form of the config.
template <typename Call>
tuttiResult_t with_config(const char* function, tuttiComm_t* made, const Config* config, const Call& call) {
  if (made) *made = nullptr;
  return attempt(function, [&] {
    tuttiConfig_t translated = tutti_config(config, apply_settings());
    const FollowingNccl following;
    return call(&translated);
  });
}

tuttiResult_t init_rank(const char* function, tuttiComm_t* comm, int ranks, const tuttiUniqueId& id, int rank,
                        const Config* config) {
  return with_config(function, comm, config, [&](tuttiConfig_t* translated) {
    take_current_gpu();
    return TUTTI_API(tuttiCommInitRankConfig)(comm, ranks, id, rank, translated);
  });
}

tuttiResult_t reread_settings(const char* function) {
  return attempt(function, [] {
    apply_settings();
    return tuttiSuccess;
  });
}

}  // namespace
}  // namespace tutti::nccl

namespace nccl = tutti::nccl;

TUTTI_NCCL_EXPORT(tuttiResult_t, GetVersion, (int* version)) {
  if (!version) return nccl::refuse(tuttiInvalidArgument, "ncclGetVersion", "version is NULL.");
  *version = nccl::kVersion;
  return tuttiSuccess;
}

TUTTI_NCCL_EXPORT(void, ResetDebugInit, ()) { nccl::reread_settings("ncclResetDebugInit"); }
TUTTI_NCCL_EXPORT(void, ResetDebugInitInternal, ()) { nccl::reread_settings("ncclResetDebugInitInternal"); }

TUTTI_NCCL_EXPORT(tuttiResult_t, GetUniqueId, (tuttiUniqueId * id)) {
  return nccl::attempt("ncclGetUniqueId", [&] {
    nccl::apply_settings();
    return TUTTI_API(tuttiGetUniqueId)(id);
  });
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommInitRank, (tuttiComm_t * comm, int ranks, tuttiUniqueId id, int rank)) {
  return nccl::init_rank("ncclCommInitRank", comm, ranks, id, rank, nullptr);
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommInitRankConfig,
                  (tuttiComm_t * comm, int ranks, tuttiUniqueId id, int rank, nccl::Config* config)) {
  return nccl::init_rank("ncclCommInitRankConfig", comm, ranks, id, rank, config);
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommInitRankScalable,
                  (tuttiComm_t * comm, int ranks, int rank, int id_count, tuttiUniqueId* ids,
                   nccl::Config* config)) {
  return nccl::with_config("ncclCommInitRankScalable", comm, config, [&](tuttiConfig_t* translated) {
    nccl::take_current_gpu();
    return TUTTI_API(tuttiCommInitRankScalable)(comm, ranks, rank, id_count, ids, translated);
  });
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommInitAll, (tuttiComm_t * comms, int ranks, const int* devices)) {
  return nccl::attempt("ncclCommInitAll", [&] {
    nccl::apply_settings();
    if (!devices) nccl::take_current_gpu();
    const nccl::FollowingNccl following;
    return TUTTI_API(tuttiCommInitAll)(comms, ranks, devices);
  });
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommSplit,
                  (tuttiComm_t comm, int color, int key, tuttiComm_t* made, nccl::Config* config)) {
  return nccl::with_config("ncclCommSplit", made, config, [&](tuttiConfig_t* translated) {
    return TUTTI_API(tuttiCommSplit)(comm, color, key, made, translated);
  });
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommShrink,
                  (tuttiComm_t comm, int* excluded, int excluded_count, tuttiComm_t* made,
                   nccl::Config* config, int flags)) {
  return nccl::with_config("ncclCommShrink", made, config, [&](tuttiConfig_t* translated) {
    return TUTTI_API(tuttiCommShrink)(comm, excluded, excluded_count, made, translated, flags);
  });
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommGetUniqueId, (tuttiComm_t comm, tuttiUniqueId* id)) {
  return nccl::attempt("ncclCommGetUniqueId", [&] {
    nccl::apply_settings();
    return TUTTI_API(tuttiCommGetUniqueId)(comm, id);
  });
}

// A new rank takes the thread's GPU, as at init. An old rank keeps its parent's.
TUTTI_NCCL_EXPORT(tuttiResult_t, CommGrow,
                  (tuttiComm_t comm, int ranks, const tuttiUniqueId* id, int rank, tuttiComm_t* made,
                   nccl::Config* config)) {
  return nccl::with_config("ncclCommGrow", made, config, [&](tuttiConfig_t* translated) {
    if (!comm) nccl::take_current_gpu();
    return TUTTI_API(tuttiCommGrow)(comm, ranks, id, rank, made, translated);
  });
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommFinalize, (tuttiComm_t comm)) {
  return comm ? nccl::noted(TUTTI_API(tuttiCommFinalize)(comm)) : tuttiSuccess;
}

TUTTI_NCCL_EXPORT(tuttiResult_t, MemAlloc, (void** memory, size_t size)) {
  return nccl::attempt("ncclMemAlloc", [&] {
    nccl::take_current_gpu();
    return TUTTI_API(tuttiMemAlloc)(memory, size);
  });
}

// PyTorch gives back even a null handle, whatever state the communicator is in.
TUTTI_NCCL_EXPORT(tuttiResult_t, CommDeregister, (tuttiComm_t comm, void* handle)) {
  if (!handle && tutti::has_magic(comm, tutti::kCommMagic)) return tuttiSuccess;
  return nccl::noted(TUTTI_API(tuttiCommDeregister)(comm, handle));
}

TUTTI_NCCL_EXPORT(tuttiResult_t, CommWindowDeregister, (tuttiComm_t comm, tuttiWindow_t win)) {
  return pncclCommDeregister(comm, win);
}
