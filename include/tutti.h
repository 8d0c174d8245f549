/* Tutti: collective communication on host and GPU memory. Licensed under Apache-2.0.
 *
 * Names, arguments, enum values and in-place rules are NCCL's, with "tutti" for "nccl".
 * A call on host memory returns when this rank's part is done, and ignores its stream.
 * A call on GPU memory is enqueued on its stream. One thread at a time may issue calls on a
 * communicator; the queries, tuttiCommRevoke and tuttiCommAbort are safe from any thread. */
#ifndef TUTTI_H
#define TUTTI_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <limits.h>
#include <stddef.h>

#define TUTTI_MAJOR 0
#define TUTTI_MINOR 2
#define TUTTI_PATCH 0
#define TUTTI_VERSION(major, minor, patch) ((major)*10000 + (minor)*100 + (patch))
#define TUTTI_VERSION_CODE TUTTI_VERSION(TUTTI_MAJOR, TUTTI_MINOR, TUTTI_PATCH)

#define TUTTI_MAX_RANKS 1024
#define TUTTI_MAX_GROUP_CALLS 65536
#define TUTTI_UNIQUE_ID_BYTES 128
#define TUTTI_COMM_NULL NULL
#define TUTTI_SPLIT_NOCOLOR (-1)
#define TUTTI_NO_DEVICE (-1)
#define TUTTI_ANY_RANK (-1)
#define TUTTI_SHRINK_DEFAULT 0
#define TUTTI_SHRINK_ABORT 1
#define TUTTI_REVOKE_DEFAULT 0
#define TUTTI_WIN_DEFAULT 0
#define TUTTI_WIN_COLL_SYMMETRIC 1
#define TUTTI_CONFIG_UNDEF_INT INT_MIN
#define TUTTI_CONFIG_UNDEF_PTR NULL
#define TUTTI_CONFIG_MAGIC 0xcafebeef
#define TUTTI_SIM_INFO_MAGIC 0x74685283

#ifdef __cplusplus
extern "C" {
/* In C++ an enum holds only the range of its names, unless it has a fixed type. */
#define TUTTI_ENUM enum : int
#else
#define TUTTI_ENUM enum
#endif
#pragma GCC visibility push(default)

typedef struct tuttiComm* tuttiComm_t;
typedef struct tuttiRequest* tuttiRequest_t;
typedef struct tuttiWindow* tuttiWindow_t;
/* The same type as cudaStream_t. */
typedef struct CUstream_st* tuttiStream_t;

/* Unless TUTTI_SECRET is set, whoever holds the id may be able to join, so keep it among the job's ranks. */
typedef struct {
  char internal[TUTTI_UNIQUE_ID_BYTES];
} tuttiUniqueId;

/* clang-format off */
typedef TUTTI_ENUM {
  tuttiSuccess = 0,
  tuttiUnhandledCudaError = 1,
  tuttiSystemError = 2,
  tuttiInternalError = 3,
  tuttiInvalidArgument = 4,
  tuttiInvalidUsage = 5,
  tuttiRemoteError = 6,
  tuttiInProgress = 7,
  tuttiNumResults = 8
} tuttiResult_t;

typedef TUTTI_ENUM {
  tuttiInt8 = 0,    tuttiChar = 0,
  tuttiUint8 = 1,
  tuttiInt32 = 2,   tuttiInt = 2,
  tuttiUint32 = 3,
  tuttiInt64 = 4,
  tuttiUint64 = 5,
  tuttiFloat16 = 6, tuttiHalf = 6,
  tuttiFloat32 = 7, tuttiFloat = 7,
  tuttiFloat64 = 8, tuttiDouble = 8,
  tuttiBfloat16 = 9,
  tuttiFloat8e4m3 = 10,
  tuttiFloat8e5m2 = 11,
  tuttiNumTypes = 12
} tuttiDataType_t;

/* Values from tuttiNumOps on come from tuttiRedOpCreatePreMulSum. The bitwise operators take integers. */
typedef TUTTI_ENUM {
  tuttiSum = 0,
  tuttiProd = 1,
  tuttiMax = 2,
  tuttiMin = 3,
  tuttiAvg = 4,
  tuttiNumOps = 5,
  tuttiBitAnd = INT_MAX - 3,
  tuttiBitOr = INT_MAX - 2,
  tuttiBitXor = INT_MAX - 1,
  tuttiMaxRedOp = INT_MAX
} tuttiRedOp_t;

typedef TUTTI_ENUM {
  tuttiScalarDevice = 0,       /* read each time a reduction runs, from the same kind of memory as its buffers */
  tuttiScalarHostImmediate = 1 /* read from host memory once, when the operator is created */
} tuttiScalarResidence_t;
/* clang-format on */
#undef TUTTI_ENUM

/* Start from TUTTI_CONFIG_INITIALIZER. Fields with no comment are accepted and have no effect. */
typedef struct tuttiConfig {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int blocking; /* 0: a call that would wait returns tuttiInProgress; see tuttiCommGetAsyncError */
  int cgaClusterSize;
  int minCTAs;
  int maxCTAs; /* the most thread blocks that one rank's GPU call may use */
  const char* netName;
  int splitShare;
  int trafficClass;
  const char* commName; /* starts the communicator's lines on stderr */
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
  int device;            /* a GPU's number, or TUTTI_NO_DEVICE; by default the thread's current GPU, if any */
  const char* algorithm; /* replaces TUTTI_ALGO, and is written the same way */
  int timeoutMs;         /* replaces TUTTI_TIMEOUT; 0 for no limit */
} tuttiConfig_t;

#define TUTTI_CONFIG_INITIALIZER                                                                        \
  {                                                                                                     \
    sizeof(tuttiConfig_t), TUTTI_CONFIG_MAGIC, TUTTI_VERSION_CODE, TUTTI_CONFIG_UNDEF_INT,              \
        TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_PTR, \
        TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_PTR, TUTTI_CONFIG_UNDEF_INT, \
        TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_INT, \
        TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_INT, TUTTI_CONFIG_UNDEF_PTR, TUTTI_CONFIG_UNDEF_INT  \
  }

typedef struct tuttiSimInfo {
  size_t size;
  unsigned int magic;
  unsigned int version;
  float estimatedTime; /* microseconds */
} tuttiSimInfo_t;

#define TUTTI_SIM_INFO_INITIALIZER \
  { sizeof(tuttiSimInfo_t), TUTTI_SIM_INFO_MAGIC, TUTTI_VERSION_CODE, -1.0F }

/* Gives a TUTTI_ setting a value for later inits in this process, unless the environment has one. A NULL
 * value takes that back. Unlike setenv, it is safe while other threads run. */
tuttiResult_t tuttiSetDefault(const char* name, const char* value);

/* ---- Making and ending communicators ---- */

/* One rank makes an id and hands it to the others. An id serves one communicator. The ranks meet at a
 * TCP port of the process that made it, so that process must live until all have joined. Ranks need
 * the TUTTI_SECRET that it has. With none, a job that its launcher has put on one host admits only its own
 * user there, as a rank or as the id's maker. */
tuttiResult_t tuttiGetUniqueId(tuttiUniqueId* uniqueId);
/* Waits until all nranks ranks have called. Inside a group, that happens at the group's end. */
tuttiResult_t tuttiCommInitRank(tuttiComm_t* comm, int nranks, tuttiUniqueId commId, int rank);
tuttiResult_t tuttiCommInitRankConfig(tuttiComm_t* comm, int nranks, tuttiUniqueId commId, int rank,
                                      tuttiConfig_t* config);
/* Joins the ranks that torchrun, mpirun or srun has started, as that launcher numbers them; with no launcher,
 * makes a lone rank. It fails if the environment speaks of other ranks but does not number them, or if
 * launchers disagree on which ranks belong together. Every rank calls, as often as the others. config may be
 * NULL. */
tuttiResult_t tuttiCommInitFromEnv(tuttiComm_t* comm, tuttiConfig_t* config);
/* Every rank passes the same nId ids. */
tuttiResult_t tuttiCommInitRankScalable(tuttiComm_t* newcomm, int nranks, int myrank, int nId,
                                        tuttiUniqueId* commIds, tuttiConfig_t* config);
/* Makes ndev ranks in this process; rank i gets GPU devlist[i], which may repeat or be TUTTI_NO_DEVICE.
 * With no devlist, the ranks take the GPUs in turn if this thread has a current GPU, and none otherwise. */
tuttiResult_t tuttiCommInitAll(tuttiComm_t* comms, int ndev, const int* devlist);
/* Every rank calls. Those of one color form a communicator, ordered by key and then by old rank.
 * TUTTI_SPLIT_NOCOLOR gives NULL. What config leaves undefined is inherited. */
tuttiResult_t tuttiCommSplit(tuttiComm_t comm, int color, int key, tuttiComm_t* newcomm,
                             tuttiConfig_t* config);
/* Every rank that is not excluded calls, with the same list, and gets a communicator of those ranks in their
 * old order. It works on a failed or revoked comm. Either all get one or none does, and then they may try
 * again. TUTTI_SHRINK_ABORT revokes comm first. */
tuttiResult_t tuttiCommShrink(tuttiComm_t comm, int* excludeRanksList, int excludeRanksCount,
                              tuttiComm_t* newcomm, tuttiConfig_t* config, int shrinkFlags);
/* Makes the id for one tuttiCommGrow. One rank of comm calls, and passes the id to the new ranks. */
tuttiResult_t tuttiCommGetUniqueId(tuttiComm_t comm, tuttiUniqueId* uniqueId);
/* Makes a communicator of nRanks ranks: those of comm, which keep their numbers, and new ones after them.
 * Every rank of comm calls with rank -1, and may pass NULL for the id. Each new rank
 * calls with comm NULL, the id and its rank. Either all get a communicator or none does. comm stays usable,
 * so they may try again with a new id. */
tuttiResult_t tuttiCommGrow(tuttiComm_t comm, int nRanks, const tuttiUniqueId* uniqueId, int rank,
                            tuttiComm_t* newcomm, tuttiConfig_t* config);
/* Ends this rank's calls in progress with an error, and refuses new ones. comm can still be split, shrunk and
 * destroyed. Never waits for a peer. */
tuttiResult_t tuttiCommRevoke(tuttiComm_t comm, int revokeFlags);
/* Replaces config.timeoutMs, also for the calls in progress. */
tuttiResult_t tuttiCommSetTimeout(tuttiComm_t comm, int timeoutMs);
/* Waits for this rank's calls in progress, and refuses new calls. */
tuttiResult_t tuttiCommFinalize(tuttiComm_t comm);
/* Finalizes, waits until what this rank has sent is on its peers' hosts, and frees, even if it fails. It
 * fails if a message is lost, if the ranks' calls differed, or with a failure that no call has yet returned.
 */
tuttiResult_t tuttiCommDestroy(tuttiComm_t comm);
/* Ends this rank's calls in progress with an error, and frees. Never waits for a peer. */
tuttiResult_t tuttiCommAbort(tuttiComm_t comm);

/* ---- Queries ---- */

tuttiResult_t tuttiGetVersion(int* version);
const char* tuttiGetErrorString(tuttiResult_t result);
/* The full text of this thread's last error, valid until its next call. comm may be NULL. */
const char* tuttiGetLastError(tuttiComm_t comm);
/* The error that has failed the communicator, whose text tuttiGetLastError then has; tuttiInProgress until a
 * call that returned that has ended; or tuttiSuccess. */
tuttiResult_t tuttiCommGetAsyncError(tuttiComm_t comm, tuttiResult_t* asyncError);
/* The ranks known to have died, been cut off, or left while they were needed, in rising order. `ranks` has
 * room for all the communicator's, or is NULL to ask only for the count. */
tuttiResult_t tuttiCommGetFailedRanks(tuttiComm_t comm, int* ranks, int* count);
tuttiResult_t tuttiCommCount(tuttiComm_t comm, int* count);
tuttiResult_t tuttiCommUserRank(tuttiComm_t comm, int* rank);
/* The rank's place among those of its host, in rank order. */
tuttiResult_t tuttiCommLocalRank(tuttiComm_t comm, int* localRank);
/* The rank's host. Hosts are numbered from 0, in the order of their lowest ranks. */
tuttiResult_t tuttiCommHostIndex(tuttiComm_t comm, int* host);
/* The rank's GPU, or TUTTI_NO_DEVICE. */
tuttiResult_t tuttiCommCuDevice(tuttiComm_t comm, int* device);
/* The GPU memory that this rank's side of the communicator has asked for. Init fixes it, and no call keeps
 * any more. */
tuttiResult_t tuttiCommGpuBytes(tuttiComm_t comm, size_t* bytes);
/* Names the algorithm of this rank's last collective, such as "ring", and the transports that its memory has
 * taken so far, such as "shm+tcp"; "none" before the first.
 * The strings are never freed. Call it from the thread that issues the calls. */
tuttiResult_t tuttiCommLastRoute(tuttiComm_t comm, const char** algorithm, const char** transport);

/* ---- Memory ---- */

/* Memory on the thread's current GPU or, if it has none, host memory that the ranks of a host read in place.
 * On a GPU it is cuMem memory, where the driver has that, and every GPU with peer access can use it.
 * A forked child gets its own copy of host memory. */
tuttiResult_t tuttiMemAlloc(void** ptr, size_t size);
/* Not while a call uses the memory. ptr may be NULL. It ends the memory's registrations, whose handles can
 * still be deregistered. */
tuttiResult_t tuttiMemFree(void* ptr);

/* Lets RDMA use this host memory without a copy. Optional, and local to the rank. *handle is NULL if the
 * communicator has no use for it. Deregister before freeing memory that is not from tuttiMemAlloc. */
tuttiResult_t tuttiCommRegister(tuttiComm_t comm, void* buff, size_t size, void** handle);
/* Not while a call uses the buffer. handle may be NULL. Destroy and abort deregister what is left. */
tuttiResult_t tuttiCommDeregister(tuttiComm_t comm, void* handle);
/* The same two under NCCL's other names. */
tuttiResult_t tuttiCommWindowRegister(tuttiComm_t comm, void* buff, size_t size, tuttiWindow_t* win,
                                      int winFlags);
tuttiResult_t tuttiCommWindowDeregister(tuttiComm_t comm, tuttiWindow_t win);

/* ---- Operators ---- */

/* An operator that multiplies this rank's input by *scalar, of the given type, and then sums. */
tuttiResult_t tuttiRedOpCreatePreMulSum(tuttiRedOp_t* op, void* scalar, tuttiDataType_t datatype,
                                        tuttiScalarResidence_t residence, tuttiComm_t comm);
tuttiResult_t tuttiRedOpDestroy(tuttiRedOp_t op, tuttiComm_t comm);

/* ---- Collectives ----
 * Every rank makes the same calls in the same order. Counts are in elements. A buffer that only the
 * root uses may be NULL elsewhere. The two buffers may overlap only in the way given as "in place". */

/* The root's count elements reach every rank. In place: sendbuff == recvbuff. */
tuttiResult_t tuttiBroadcast(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                             int root, tuttiComm_t comm, tuttiStream_t stream);
/* tuttiBroadcast in place. */
tuttiResult_t tuttiBcast(void* buff, size_t count, tuttiDataType_t datatype, int root, tuttiComm_t comm,
                         tuttiStream_t stream);
/* Rank i gets the root's i-th count elements. In place: recvbuff == sendbuff + root * count. */
tuttiResult_t tuttiScatter(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                           int root, tuttiComm_t comm, tuttiStream_t stream);
/* The root gets count elements from each rank, in rank order. In place: sendbuff == recvbuff + root * count.
 */
tuttiResult_t tuttiGather(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                          int root, tuttiComm_t comm, tuttiStream_t stream);
/* The root gets the element-wise reduction over all ranks. In place: sendbuff == recvbuff. */
tuttiResult_t tuttiReduce(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                          tuttiRedOp_t op, int root, tuttiComm_t comm, tuttiStream_t stream);
/* A gather to every rank. In place: sendbuff == recvbuff + rank * sendcount. */
tuttiResult_t tuttiAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, tuttiDataType_t datatype,
                             tuttiComm_t comm, tuttiStream_t stream);
/* A reduce to every rank. In place: sendbuff == recvbuff. */
tuttiResult_t tuttiAllReduce(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                             tuttiRedOp_t op, tuttiComm_t comm, tuttiStream_t stream);
/* Rank i gets the reduction's i-th recvcount elements. In place: recvbuff == sendbuff + rank * recvcount. */
tuttiResult_t tuttiReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                                 tuttiDataType_t datatype, tuttiRedOp_t op, tuttiComm_t comm,
                                 tuttiStream_t stream);
/* Rank i's j-th count elements become rank j's i-th. In place: sendbuff == recvbuff. */
tuttiResult_t tuttiAlltoAll(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                            tuttiComm_t comm, tuttiStream_t stream);

/* Returns when every rank has called it. It does not wait for GPUs. */
tuttiResult_t tuttiBarrier(tuttiComm_t comm);

/* Uneven forms. Each array has a count for every rank, and a buffer holds its blocks end to end in rank
 * order. The first two take the same counts on all ranks, and work in place like their even forms. In the
 * third, a rank's count for a peer must be that peer's for it. A buffer that holds nothing may be NULL. */
tuttiResult_t tuttiAllGatherV(const void* sendbuff, void* recvbuff, const size_t* counts,
                              tuttiDataType_t datatype, tuttiComm_t comm, tuttiStream_t stream);
tuttiResult_t tuttiReduceScatterV(const void* sendbuff, void* recvbuff, const size_t* counts,
                                  tuttiDataType_t datatype, tuttiRedOp_t op, tuttiComm_t comm,
                                  tuttiStream_t stream);
tuttiResult_t tuttiAlltoAllV(const void* sendbuff, const size_t* sendcounts, void* recvbuff,
                             const size_t* recvcounts, tuttiDataType_t datatype, tuttiComm_t comm,
                             tuttiStream_t stream);

/* ---- Point to point, and groups ---- */

/* Sends and receives between two ranks match in order, and must agree on count and type. A send may wait
 * for its receive, so put those that depend on each other in one group. */
tuttiResult_t tuttiSend(const void* sendbuff, size_t count, tuttiDataType_t datatype, int peer,
                        tuttiComm_t comm, tuttiStream_t stream);
tuttiResult_t tuttiRecv(void* recvbuff, size_t count, tuttiDataType_t datatype, int peer, tuttiComm_t comm,
                        tuttiStream_t stream);

/* For host memory, and apart from the two above. A receive takes the oldest message with its tag, which is at
 * least 0. Its peer may be TUTTI_ANY_RANK; *source, unless NULL, gets the sender. */
tuttiResult_t tuttiSendTagged(const void* sendbuff, size_t count, tuttiDataType_t datatype, int peer, int tag,
                              tuttiComm_t comm);
tuttiResult_t tuttiRecvTagged(void* recvbuff, size_t count, tuttiDataType_t datatype, int peer, int tag,
                              int* source, tuttiComm_t comm);

/* A thread's calls between the outermost start and end advance together at the end, so one thread can
 * drive several ranks. If one of them was refused, the end runs none and returns that error.
 * One communicator's collectives run in order, and may use each other's results. A send takes what its buffer
 * held before the group. The end refuses any other overlap of calls where one of them writes. */
tuttiResult_t tuttiGroupStart(void);
tuttiResult_t tuttiGroupEnd(void);
/* Ends the outermost group without running it, and gives the time that the cost model expects it to take. */
tuttiResult_t tuttiGroupSimulateEnd(tuttiSimInfo_t* simInfo);

/* ---- Host calls that do not block ---- */

/* Ends the outermost group, but works on its host calls for at most `seconds`, which may be 0. If they are
 * done, *request is NULL. Otherwise they go on in the background, and their buffers are in use until the
 * request has ended. Later calls may be made meanwhile; collectives run in order. */
tuttiResult_t tuttiGroupEndAsync(tuttiRequest_t* request, double seconds);
/* Waits at most `seconds`: 0 only tests, and a negative number is no limit. Gives the calls' result, or
 * tuttiInProgress. From any thread, any number of times. request may be NULL. */
tuttiResult_t tuttiRequestWait(tuttiRequest_t request, double seconds);
/* Has `ended(argument)` called once, when the request's calls have ended: at once if they have, and otherwise
 * on a thread of Tutti's, where it must neither wait nor call Tutti. It replaces an earlier function. */
tuttiResult_t tuttiRequestNotify(tuttiRequest_t request, void (*ended)(void*), void* argument);
/* For a caller that keeps its own deadlines. If the request's calls go on waiting for a peer, they fail their
 * communicator as at its timeout, with an error that names the late rank. From any thread. */
tuttiResult_t tuttiRequestTimeOut(tuttiRequest_t request);
/* Its calls go on if they have not ended. request may be NULL. */
tuttiResult_t tuttiRequestFree(tuttiRequest_t request);

/* ---- For libnccl.so.2, and other layers that serve NCCL's clients ---- */

/* While `on` is not 0, this thread's inits make communicators that follow NCCL in two more ways, as do their
 * children. After a failure, their kernels hold their streams until abort, revoke, shrink, destroy or exit.
 * And where the GPU can reach ordinary host memory, calls on it are enqueued on their streams. */
tuttiResult_t tuttiFollowNccl(int on);
/* Gives 1 if comm has failed and one of its kernels is holding a stream in that way, and otherwise 0. */
tuttiResult_t tuttiCommHoldsStream(tuttiComm_t comm, int* holds);
/* What exit does to a communicator, for a layer that cannot destroy it because calls are still in progress.
 * Tells the peers that nothing more will come and, unless `wait` is 0, waits until what was sent is on their
 * hosts. Leave all communicators before waiting for any. Afterwards comm can only be left again, destroyed or
 * aborted. */
tuttiResult_t tuttiCommLeave(tuttiComm_t comm, int wait);
/* 1 if this thread's last error is the failure of a communicator with a GPU, which is on stderr already. */
int tuttiLastErrorWasPrinted(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
