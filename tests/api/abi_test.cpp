// A binary that was built against the tutti.h of release 0.1.0 keeps working. Add to this file; change
// nothing.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/conformance/ranks.hpp"

namespace tutti::test {
namespace {

static_assert(tuttiSuccess == 0 && tuttiUnhandledCudaError == 1 && tuttiSystemError == 2 &&
              tuttiInternalError == 3 && tuttiInvalidArgument == 4 && tuttiInvalidUsage == 5 &&
              tuttiRemoteError == 6 && tuttiInProgress == 7);
static_assert(tuttiInt8 == 0 && tuttiChar == 0 && tuttiUint8 == 1 && tuttiInt32 == 2 && tuttiInt == 2 &&
              tuttiUint32 == 3 && tuttiInt64 == 4 && tuttiUint64 == 5 && tuttiFloat16 == 6 &&
              tuttiHalf == 6 && tuttiFloat32 == 7 && tuttiFloat == 7 && tuttiFloat64 == 8 &&
              tuttiDouble == 8 && tuttiBfloat16 == 9 && tuttiFloat8e4m3 == 10 && tuttiFloat8e5m2 == 11);
static_assert(tuttiSum == 0 && tuttiProd == 1 && tuttiMax == 2 && tuttiMin == 3 && tuttiAvg == 4 &&
              tuttiNumOps == 5 && tuttiBitAnd == INT_MAX - 3 && tuttiBitOr == INT_MAX - 2 &&
              tuttiBitXor == INT_MAX - 1 && tuttiMaxRedOp == INT_MAX);
static_assert(tuttiScalarDevice == 0 && tuttiScalarHostImmediate == 1);
static_assert(sizeof(tuttiResult_t) == 4 && sizeof(tuttiDataType_t) == 4 && sizeof(tuttiRedOp_t) == 4 &&
              sizeof(tuttiScalarResidence_t) == 4);
static_assert(sizeof(tuttiUniqueId) == 128 && alignof(tuttiUniqueId) == 1);

// NOLINTBEGIN(misc-redundant-expression): each macro is compared with its released value.
static_assert(TUTTI_SPLIT_NOCOLOR == -1 && TUTTI_NO_DEVICE == -1 && TUTTI_ANY_RANK == -1);
static_assert(TUTTI_SHRINK_DEFAULT == 0 && TUTTI_SHRINK_ABORT == 1 && TUTTI_REVOKE_DEFAULT == 0);
static_assert(TUTTI_WIN_DEFAULT == 0 && TUTTI_WIN_COLL_SYMMETRIC == 1 && TUTTI_CONFIG_UNDEF_INT == INT_MIN);
static_assert(TUTTI_CONFIG_MAGIC == 0xcafebeef && TUTTI_SIM_INFO_MAGIC == 0x74685283);
static_assert(TUTTI_MAX_RANKS >= 1024 && TUTTI_MAX_GROUP_CALLS >= 65536);
// NOLINTEND(misc-redundant-expression)

#define FIELD(Struct, name, Type, offset) \
  static_assert(std::is_same_v<decltype(Struct::name), Type> && offsetof(Struct, name) == (offset))

FIELD(tuttiConfig_t, size, size_t, 0);
FIELD(tuttiConfig_t, magic, unsigned, 8);
FIELD(tuttiConfig_t, version, unsigned, 12);
FIELD(tuttiConfig_t, blocking, int, 16);
FIELD(tuttiConfig_t, cgaClusterSize, int, 20);
FIELD(tuttiConfig_t, minCTAs, int, 24);
FIELD(tuttiConfig_t, maxCTAs, int, 28);
FIELD(tuttiConfig_t, netName, const char*, 32);
FIELD(tuttiConfig_t, splitShare, int, 40);
FIELD(tuttiConfig_t, trafficClass, int, 44);
FIELD(tuttiConfig_t, commName, const char*, 48);
FIELD(tuttiConfig_t, collnetEnable, int, 56);
FIELD(tuttiConfig_t, CTAPolicy, int, 60);
FIELD(tuttiConfig_t, shrinkShare, int, 64);
FIELD(tuttiConfig_t, nvlsCTAs, int, 68);
FIELD(tuttiConfig_t, nChannelsPerNetPeer, int, 72);
FIELD(tuttiConfig_t, nvlinkCentricSched, int, 76);
FIELD(tuttiConfig_t, device, int, 80);
FIELD(tuttiConfig_t, algorithm, const char*, 88);
FIELD(tuttiConfig_t, timeoutMs, int, 96);

FIELD(tuttiSimInfo_t, size, size_t, 0);
FIELD(tuttiSimInfo_t, magic, unsigned, 8);
FIELD(tuttiSimInfo_t, version, unsigned, 12);
FIELD(tuttiSimInfo_t, estimatedTime, float, 16);

#define EXPECT_EXPORTED(name, ...)                            \
  static_assert(std::is_same_v<decltype(name), __VA_ARGS__>); \
  EXPECT_NE(dlsym(RTLD_DEFAULT, #name), nullptr)

TEST(Abi, HasEveryReleasedFunction) {
  EXPECT_NE(dlopen("libtutti.so.0", RTLD_NOW | RTLD_NOLOAD), nullptr);
  EXPECT_EXPORTED(tuttiSetDefault, tuttiResult_t(const char*, const char*));
  EXPECT_EXPORTED(tuttiGetUniqueId, tuttiResult_t(tuttiUniqueId*));
  EXPECT_EXPORTED(tuttiCommInitRank, tuttiResult_t(tuttiComm_t*, int, tuttiUniqueId, int));
  EXPECT_EXPORTED(tuttiCommInitRankConfig,
                  tuttiResult_t(tuttiComm_t*, int, tuttiUniqueId, int, tuttiConfig_t*));
  EXPECT_EXPORTED(tuttiCommInitFromEnv, tuttiResult_t(tuttiComm_t*, tuttiConfig_t*));
  EXPECT_EXPORTED(tuttiCommInitRankScalable,
                  tuttiResult_t(tuttiComm_t*, int, int, int, tuttiUniqueId*, tuttiConfig_t*));
  EXPECT_EXPORTED(tuttiCommInitAll, tuttiResult_t(tuttiComm_t*, int, const int*));
  EXPECT_EXPORTED(tuttiCommSplit, tuttiResult_t(tuttiComm_t, int, int, tuttiComm_t*, tuttiConfig_t*));
  EXPECT_EXPORTED(tuttiCommShrink, tuttiResult_t(tuttiComm_t, int*, int, tuttiComm_t*, tuttiConfig_t*, int));
  EXPECT_EXPORTED(tuttiCommGetUniqueId, tuttiResult_t(tuttiComm_t, tuttiUniqueId*));
  EXPECT_EXPORTED(tuttiCommGrow,
                  tuttiResult_t(tuttiComm_t, int, const tuttiUniqueId*, int, tuttiComm_t*, tuttiConfig_t*));
  EXPECT_EXPORTED(tuttiCommRevoke, tuttiResult_t(tuttiComm_t, int));
  EXPECT_EXPORTED(tuttiCommFinalize, tuttiResult_t(tuttiComm_t));
  EXPECT_EXPORTED(tuttiCommDestroy, tuttiResult_t(tuttiComm_t));
  EXPECT_EXPORTED(tuttiCommAbort, tuttiResult_t(tuttiComm_t));
  EXPECT_EXPORTED(tuttiGetVersion, tuttiResult_t(int*));
  EXPECT_EXPORTED(tuttiGetErrorString, const char*(tuttiResult_t));
  EXPECT_EXPORTED(tuttiGetLastError, const char*(tuttiComm_t));
  EXPECT_EXPORTED(tuttiCommGetAsyncError, tuttiResult_t(tuttiComm_t, tuttiResult_t*));
  EXPECT_EXPORTED(tuttiCommGetFailedRanks, tuttiResult_t(tuttiComm_t, int*, int*));
  EXPECT_EXPORTED(tuttiCommCount, tuttiResult_t(tuttiComm_t, int*));
  EXPECT_EXPORTED(tuttiCommUserRank, tuttiResult_t(tuttiComm_t, int*));
  EXPECT_EXPORTED(tuttiCommLocalRank, tuttiResult_t(tuttiComm_t, int*));
  EXPECT_EXPORTED(tuttiCommHostIndex, tuttiResult_t(tuttiComm_t, int*));
  EXPECT_EXPORTED(tuttiCommCuDevice, tuttiResult_t(tuttiComm_t, int*));
  EXPECT_EXPORTED(tuttiCommGpuBytes, tuttiResult_t(tuttiComm_t, size_t*));
  EXPECT_EXPORTED(tuttiCommLastRoute, tuttiResult_t(tuttiComm_t, const char**, const char**));
  EXPECT_EXPORTED(tuttiMemAlloc, tuttiResult_t(void**, size_t));
  EXPECT_EXPORTED(tuttiMemFree, tuttiResult_t(void*));
  EXPECT_EXPORTED(tuttiCommRegister, tuttiResult_t(tuttiComm_t, void*, size_t, void**));
  EXPECT_EXPORTED(tuttiCommDeregister, tuttiResult_t(tuttiComm_t, void*));
  EXPECT_EXPORTED(tuttiCommWindowRegister, tuttiResult_t(tuttiComm_t, void*, size_t, tuttiWindow_t*, int));
  EXPECT_EXPORTED(tuttiCommWindowDeregister, tuttiResult_t(tuttiComm_t, tuttiWindow_t));
  EXPECT_EXPORTED(tuttiRedOpCreatePreMulSum,
                  tuttiResult_t(tuttiRedOp_t*, void*, tuttiDataType_t, tuttiScalarResidence_t, tuttiComm_t));
  EXPECT_EXPORTED(tuttiRedOpDestroy, tuttiResult_t(tuttiRedOp_t, tuttiComm_t));
  EXPECT_EXPORTED(tuttiBroadcast, tuttiResult_t(const void*, void*, size_t, tuttiDataType_t, int, tuttiComm_t,
                                                tuttiStream_t));
  EXPECT_EXPORTED(tuttiBcast, tuttiResult_t(void*, size_t, tuttiDataType_t, int, tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiScatter, tuttiResult_t(const void*, void*, size_t, tuttiDataType_t, int, tuttiComm_t,
                                              tuttiStream_t));
  EXPECT_EXPORTED(tuttiGather, tuttiResult_t(const void*, void*, size_t, tuttiDataType_t, int, tuttiComm_t,
                                             tuttiStream_t));
  EXPECT_EXPORTED(tuttiReduce, tuttiResult_t(const void*, void*, size_t, tuttiDataType_t, tuttiRedOp_t, int,
                                             tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiAllGather,
                  tuttiResult_t(const void*, void*, size_t, tuttiDataType_t, tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiAllReduce, tuttiResult_t(const void*, void*, size_t, tuttiDataType_t, tuttiRedOp_t,
                                                tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiReduceScatter, tuttiResult_t(const void*, void*, size_t, tuttiDataType_t, tuttiRedOp_t,
                                                    tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiAlltoAll,
                  tuttiResult_t(const void*, void*, size_t, tuttiDataType_t, tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiBarrier, tuttiResult_t(tuttiComm_t));
  EXPECT_EXPORTED(tuttiAllGatherV, tuttiResult_t(const void*, void*, const size_t*, tuttiDataType_t,
                                                 tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiReduceScatterV, tuttiResult_t(const void*, void*, const size_t*, tuttiDataType_t,
                                                     tuttiRedOp_t, tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiAlltoAllV, tuttiResult_t(const void*, const size_t*, void*, const size_t*,
                                                tuttiDataType_t, tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiSend,
                  tuttiResult_t(const void*, size_t, tuttiDataType_t, int, tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiRecv, tuttiResult_t(void*, size_t, tuttiDataType_t, int, tuttiComm_t, tuttiStream_t));
  EXPECT_EXPORTED(tuttiSendTagged,
                  tuttiResult_t(const void*, size_t, tuttiDataType_t, int, int, tuttiComm_t));
  EXPECT_EXPORTED(tuttiRecvTagged,
                  tuttiResult_t(void*, size_t, tuttiDataType_t, int, int, int*, tuttiComm_t));
  EXPECT_EXPORTED(tuttiGroupStart, tuttiResult_t());
  EXPECT_EXPORTED(tuttiGroupEnd, tuttiResult_t());
  EXPECT_EXPORTED(tuttiGroupSimulateEnd, tuttiResult_t(tuttiSimInfo_t*));
  EXPECT_EXPORTED(tuttiGroupEndAsync, tuttiResult_t(tuttiRequest_t*, double));
  EXPECT_EXPORTED(tuttiRequestWait, tuttiResult_t(tuttiRequest_t, double));
  EXPECT_EXPORTED(tuttiRequestFree, tuttiResult_t(tuttiRequest_t));
}

// A struct as another release lays it out. A page that faults follows it, and the bytes that `start` does not
// fill are rubbish.
template <typename Struct>
class Resized {
 public:
  Resized(Struct start, std::size_t size) : size_(size) {
    start.size = size;
    std::memset(pages_, 0xa5, page_);
    mprotect(pages_ + page_, page_, PROT_NONE);
    std::memcpy(get(), &start, std::min(size, sizeof start));
  }
  Resized(const Resized&) = delete;
  ~Resized() { munmap(pages_, 2 * page_); }

  [[nodiscard]] Struct* get() const { return reinterpret_cast<Struct*>(pages_ + page_ - size_); }

 private:
  std::size_t size_;
  std::size_t page_ = sysconf(_SC_PAGESIZE);
  char* pages_ = static_cast<char*>(
      mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

tuttiResult_t init_and_destroy(tuttiConfig_t* config) {
  tuttiUniqueId id{};
  EXPECT_OK(tuttiGetUniqueId(&id));
  tuttiComm_t comm = nullptr;
  const tuttiResult_t result = tuttiCommInitRankConfig(&comm, 1, id, 0, config);
  EXPECT_OK(tuttiCommDestroy(comm));
  return result;
}

TEST(Abi, ReadsAConfigOfAnySize) {
  tuttiConfig_t bad_blocks = TUTTI_CONFIG_INITIALIZER;
  tuttiConfig_t bad_timeout = bad_blocks;
  const tuttiConfig_t good = bad_blocks;
  bad_blocks.maxCTAs = 0;
  bad_timeout.timeoutMs = -1;
  for (const std::size_t size : {8, 16, 24, 32, 56, 80, 88, 96, 104, 1024}) {
    const auto expect = [&](const tuttiConfig_t& config, bool accepted) {
      EXPECT_EQ(init_and_destroy(Resized(config, size).get()),
                accepted && size >= 16 ? tuttiSuccess : tuttiInvalidArgument)
          << size << ": " << tuttiGetLastError(nullptr);
    };
    expect(good, true);
    expect(bad_blocks, size < 32);
    expect(bad_timeout, size < 104);
  }
}

// The released initializer leaves the padding as it finds it, so no later field may lie there.
TEST(Abi, IgnoresTheReleasedConfigsPadding) {
  const Resized<tuttiConfig_t> config(TUTTI_CONFIG_INITIALIZER, 104);
  for (const int offset : {84, 100}) std::memset(reinterpret_cast<char*>(config.get()) + offset, 0xa5, 4);
  EXPECT_OK(init_and_destroy(config.get()));
}

TEST(Abi, FillsASimInfoOfAnySize) {
  for (const std::size_t size : {8, 16, 24, 1024}) {
    const Resized<tuttiSimInfo_t> info(TUTTI_SIM_INFO_INITIALIZER, size);
    EXPECT_OK(tuttiGroupStart());
    EXPECT_EQ(tuttiGroupSimulateEnd(info.get()), size >= 16 ? tuttiSuccess : tuttiInvalidArgument) << size;
    if (size >= 24) {
      EXPECT_EQ(info.get()->estimatedTime, 0) << size;
    }
  }
}

}  // namespace
}  // namespace tutti::test
