// The calls that are Tutti's own under another name.
#include "src/nccl/errors.hpp"
#include "src/nccl/export.hpp"

// clang-format off
TUTTI_NCCL_FORWARD(Broadcast,
    (const void* in, void* out, size_t count, tuttiDataType_t type, int root, tuttiComm_t comm, tuttiStream_t stream),
    (in, out, count, type, root, comm, stream))
TUTTI_NCCL_FORWARD(Bcast,
    (void* buffer, size_t count, tuttiDataType_t type, int root, tuttiComm_t comm, tuttiStream_t stream),
    (buffer, count, type, root, comm, stream))
TUTTI_NCCL_FORWARD(Scatter,
    (const void* in, void* out, size_t count, tuttiDataType_t type, int root, tuttiComm_t comm, tuttiStream_t stream),
    (in, out, count, type, root, comm, stream))
TUTTI_NCCL_FORWARD(Gather,
    (const void* in, void* out, size_t count, tuttiDataType_t type, int root, tuttiComm_t comm, tuttiStream_t stream),
    (in, out, count, type, root, comm, stream))
TUTTI_NCCL_FORWARD(Reduce,
    (const void* in, void* out, size_t count, tuttiDataType_t type, tuttiRedOp_t op, int root, tuttiComm_t comm,
     tuttiStream_t stream),
    (in, out, count, type, op, root, comm, stream))
TUTTI_NCCL_FORWARD(AllGather,
    (const void* in, void* out, size_t count, tuttiDataType_t type, tuttiComm_t comm, tuttiStream_t stream),
    (in, out, count, type, comm, stream))
TUTTI_NCCL_FORWARD(AllReduce,
    (const void* in, void* out, size_t count, tuttiDataType_t type, tuttiRedOp_t op, tuttiComm_t comm,
     tuttiStream_t stream),
    (in, out, count, type, op, comm, stream))
TUTTI_NCCL_FORWARD(ReduceScatter,
    (const void* in, void* out, size_t count, tuttiDataType_t type, tuttiRedOp_t op, tuttiComm_t comm,
     tuttiStream_t stream),
    (in, out, count, type, op, comm, stream))
TUTTI_NCCL_FORWARD(AlltoAll,
    (const void* in, void* out, size_t count, tuttiDataType_t type, tuttiComm_t comm, tuttiStream_t stream),
    (in, out, count, type, comm, stream))
TUTTI_NCCL_FORWARD(Send,
    (const void* in, size_t count, tuttiDataType_t type, int peer, tuttiComm_t comm, tuttiStream_t stream),
    (in, count, type, peer, comm, stream))
TUTTI_NCCL_FORWARD(Recv,
    (void* out, size_t count, tuttiDataType_t type, int peer, tuttiComm_t comm, tuttiStream_t stream),
    (out, count, type, peer, comm, stream))

TUTTI_NCCL_FORWARD(RedOpCreatePreMulSum,
    (tuttiRedOp_t* op, void* scalar, tuttiDataType_t type, tuttiScalarResidence_t residence, tuttiComm_t comm),
    (op, scalar, type, residence, comm))
TUTTI_NCCL_FORWARD(RedOpDestroy, (tuttiRedOp_t op, tuttiComm_t comm), (op, comm))

TUTTI_NCCL_FORWARD(CommCount, (tuttiComm_t comm, int* count), (comm, count))
TUTTI_NCCL_FORWARD(CommUserRank, (tuttiComm_t comm, int* rank), (comm, rank))
TUTTI_NCCL_FORWARD(CommCuDevice, (tuttiComm_t comm, int* device), (comm, device))

TUTTI_NCCL_FORWARD(CommRevoke, (tuttiComm_t comm, int flags), (comm, flags))
TUTTI_NCCL_FORWARD(CommDestroy, (tuttiComm_t comm), (comm))
TUTTI_NCCL_FORWARD(CommAbort, (tuttiComm_t comm), (comm))

TUTTI_NCCL_FORWARD(MemFree, (void* memory), (memory))
TUTTI_NCCL_FORWARD(CommRegister, (tuttiComm_t comm, void* buffer, size_t size, void** handle),
    (comm, buffer, size, handle))
TUTTI_NCCL_FORWARD(CommWindowRegister, (tuttiComm_t comm, void* buffer, size_t size, tuttiWindow_t* win, int flags),
    (comm, buffer, size, win, flags))
// clang-format on
