// Poses as NCCL by calling Tutti, to exercise nccl_compare where there is no GPU. With NCCL_DOUBLE_FLAWED
// set, it takes int8 for uint8 in an all-reduce's max, and refuses to reduce e5m2 like an old GPU.
#include <cstdlib>

#include "tutti.h"

namespace {

bool flawed() { return std::getenv("NCCL_DOUBLE_FLAWED") != nullptr; }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

tuttiResult_t ncclGetVersion(int* version) { return tuttiGetVersion(version); }
const char* ncclGetLastError(tuttiComm_t comm) { return tuttiGetLastError(comm); }
tuttiResult_t ncclGetUniqueId(tuttiUniqueId* id) { return tuttiGetUniqueId(id); }
tuttiResult_t ncclCommDestroy(tuttiComm_t comm) { return tuttiCommDestroy(comm); }
tuttiResult_t ncclRedOpDestroy(tuttiRedOp_t op, tuttiComm_t comm) { return tuttiRedOpDestroy(op, comm); }

tuttiResult_t ncclCommInitRank(tuttiComm_t* comm, int ranks, tuttiUniqueId id, int rank) {
  tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
  config.algorithm = "ring";
  return tuttiCommInitRankConfig(comm, ranks, id, rank, &config);
}

tuttiResult_t ncclCommGetAsyncError(tuttiComm_t comm, tuttiResult_t* error) {
  return tuttiCommGetAsyncError(comm, error);
}

tuttiResult_t ncclRedOpCreatePreMulSum(tuttiRedOp_t* op, void* scalar, tuttiDataType_t type,
                                       tuttiScalarResidence_t residence, tuttiComm_t comm) {
  return tuttiRedOpCreatePreMulSum(op, scalar, type, residence, comm);
}

tuttiResult_t ncclBroadcast(const void* in, void* out, size_t count, tuttiDataType_t type, int root,
                            tuttiComm_t comm, tuttiStream_t stream) {
  return tuttiBroadcast(in, out, count, type, root, comm, stream);
}

tuttiResult_t ncclScatter(const void* in, void* out, size_t count, tuttiDataType_t type, int root,
                          tuttiComm_t comm, tuttiStream_t stream) {
  return tuttiScatter(in, out, count, type, root, comm, stream);
}

tuttiResult_t ncclGather(const void* in, void* out, size_t count, tuttiDataType_t type, int root,
                         tuttiComm_t comm, tuttiStream_t stream) {
  return tuttiGather(in, out, count, type, root, comm, stream);
}

tuttiResult_t ncclReduce(const void* in, void* out, size_t count, tuttiDataType_t type, tuttiRedOp_t op,
                         int root, tuttiComm_t comm, tuttiStream_t stream) {
  if (flawed() && type == tuttiFloat8e5m2) return tuttiInvalidArgument;
  return tuttiReduce(in, out, count, type, op, root, comm, stream);
}

tuttiResult_t ncclAllGather(const void* in, void* out, size_t count, tuttiDataType_t type, tuttiComm_t comm,
                            tuttiStream_t stream) {
  return tuttiAllGather(in, out, count, type, comm, stream);
}

tuttiResult_t ncclAllReduce(const void* in, void* out, size_t count, tuttiDataType_t type, tuttiRedOp_t op,
                            tuttiComm_t comm, tuttiStream_t stream) {
  if (flawed() && type == tuttiInt8 && op == tuttiMax) type = tuttiUint8;
  return tuttiAllReduce(in, out, count, type, op, comm, stream);
}

tuttiResult_t ncclReduceScatter(const void* in, void* out, size_t count, tuttiDataType_t type,
                                tuttiRedOp_t op, tuttiComm_t comm, tuttiStream_t stream) {
  return tuttiReduceScatter(in, out, count, type, op, comm, stream);
}

tuttiResult_t ncclAlltoAll(const void* in, void* out, size_t count, tuttiDataType_t type, tuttiComm_t comm,
                           tuttiStream_t stream) {
  return tuttiAlltoAll(in, out, count, type, comm, stream);
}
}
#pragma GCC visibility pop
