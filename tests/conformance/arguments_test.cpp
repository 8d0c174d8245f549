// A bad argument is refused by name, and leaves the communicator usable.
#include <gmock/gmock.h>

#include <thread>

#include "tests/conformance/script.hpp"

#define EXPECT_REFUSED(call, word) EXPECT_TRUE(refused((forget_error(), (call)), word))

namespace tutti::conformance {
namespace {

using test::Member;

// Replaces the last error's text, so that a later check cannot pass on an earlier call's.
void forget_error() { tuttiGetVersion(nullptr); }

testing::AssertionResult refused(tuttiResult_t result, const std::string& word) {
  const std::string text = tuttiGetLastError(nullptr);
  if (result != tuttiInvalidArgument && result != tuttiInvalidUsage)
    return testing::AssertionFailure() << "gave \"" << tuttiGetErrorString(result) << "\": " << text;
  if (!testing::Matcher<std::string>(testing::ContainsRegex("\\b" + word + "\\b")).Matches(text))
    return testing::AssertionFailure() << "does not name " << word << ": " << text;
  return testing::AssertionSuccess();
}

// Rank 0 of two makes the mistakes alone, starting from good arguments. Then both ranks must still agree
// on what call comes next, and no buffer may have changed.
void with_good_arguments(const std::function<void(const Arguments& good)>& mistakes) {
  with_each_rank({2}, [&](Member& me, Workspace& workspace) {
    const std::vector<int> contents(32, 5);
    const int* input = workspace.put(contents);
    int* output = workspace.put(contents);
    if (me.rank == 0) mistakes({input, output, 4, tuttiInt32, tuttiSum, 0, me.comm, workspace.stream()});
    expect_usable(me.comm, workspace);
    expect_right(me.comm, workspace, {.kind = Kind::send, .count = 3, .root = 0, .peer = 1});
    expect_right(me.comm, workspace, {.kind = Kind::send, .count = 3, .root = 1, .peer = 0});
    EXPECT_EQ(workspace.get(input, contents.size()), contents);
    EXPECT_EQ(workspace.get(output, contents.size()), contents);
  });
}

void for_every_kind(const std::function<void(Kind, const Shape&, Arguments)>& mistakes) {
  with_good_arguments([&](Arguments good) {
    for (int number = 0; number <= static_cast<int>(Kind::recv); ++number) {
      const auto kind = static_cast<Kind>(number);
      SCOPED_TRACE(shape_of(kind).name);
      good.root = kind >= Kind::send ? 1 : 0;
      mistakes(kind, shape_of(kind), good);
    }
  });
}

template <class Field, class Value>
Arguments with(Arguments arguments, Field Arguments::*field, Value value) {
  arguments.*field = static_cast<Field>(value);
  return arguments;
}

std::byte* shifted(const void* pointer, std::ptrdiff_t bytes) {
  return static_cast<std::byte*>(const_cast<void*>(pointer)) + bytes;
}

TEST(Refuses, ACallWithNoCommunicator) {
  for_every_kind([](Kind kind, const Shape&, Arguments good) {
    EXPECT_REFUSED(invoke(kind, with(good, &Arguments::comm, nullptr)), "comm");
  });
}

// Another library's handle may hold anything, so each fill stands for other flags and pointers.
void with_foreign_handles(const std::function<void(void* handle)>& mistakes) {
  for (const int fill : {0, 1, 4, 0xff}) {
    const std::vector<char> before(512, static_cast<char>(fill));
    std::vector<char> foreign = before;
    mistakes(foreign.data());
    EXPECT_EQ(foreign, before);
  }
  mistakes(reinterpret_cast<void*>(3));
}

#define EXPECT_FOREIGN(call)                                                     \
  EXPECT_EQ((call), tuttiInvalidArgument);                                       \
  EXPECT_THAT(tuttiGetLastError(nullptr), testing::HasSubstr("is not a Tutti")); \
  forget_error()

TEST(Refuses, ACallWithAForeignCommunicator) {
  for_every_kind([](Kind kind, const Shape&, Arguments good) {
    with_foreign_handles(
        [&](void* comm) { EXPECT_FOREIGN(invoke(kind, with(good, &Arguments::comm, comm))); });
  });
}

TEST(Refuses, AForeignCommunicatorEverywhereElse) {
  with_foreign_handles([](void* handle) {
    auto* const comm = static_cast<tuttiComm_t>(handle);
    int number = 0;
    std::size_t size = 0;
    tuttiResult_t result{};
    tuttiRedOp_t op{};
    tuttiComm_t child = nullptr;
    tuttiWindow_t window = nullptr;
    const char* text = nullptr;
    for (const auto query :
         {tuttiCommCount, tuttiCommUserRank, tuttiCommLocalRank, tuttiCommHostIndex, tuttiCommCuDevice}) {
      EXPECT_FOREIGN(query(comm, &number));
    }
    for (const auto call : {tuttiBarrier, tuttiCommFinalize, tuttiCommDestroy, tuttiCommAbort}) {
      EXPECT_FOREIGN(call(comm));
    }
    EXPECT_FOREIGN(tuttiCommGpuBytes(comm, &size));
    EXPECT_FOREIGN(tuttiCommGetAsyncError(comm, &result));
    EXPECT_FOREIGN(tuttiCommGetFailedRanks(comm, nullptr, &number));
    EXPECT_FOREIGN(tuttiCommLastRoute(comm, &text, &text));
    EXPECT_FOREIGN(tuttiCommRevoke(comm, 0));
    EXPECT_FOREIGN(tuttiCommSplit(comm, 0, 0, &child, nullptr));
    EXPECT_FOREIGN(tuttiCommShrink(comm, nullptr, 0, &child, nullptr, 0));
    EXPECT_FOREIGN(tuttiCommRegister(comm, &number, 4, &handle));
    EXPECT_FOREIGN(tuttiCommDeregister(comm, nullptr));
    EXPECT_FOREIGN(tuttiCommWindowRegister(comm, &number, 4, &window, 0));
    EXPECT_FOREIGN(tuttiCommWindowDeregister(comm, window));
    EXPECT_FOREIGN(tuttiRedOpCreatePreMulSum(&op, &number, tuttiInt32, tuttiScalarHostImmediate, comm));
    EXPECT_FOREIGN(tuttiRedOpDestroy(op, comm));
    EXPECT_FOREIGN(tuttiSendTagged(&number, 1, tuttiInt32, 0, 0, comm));
    EXPECT_FOREIGN(tuttiRecvTagged(&number, 1, tuttiInt32, 0, 0, nullptr, comm));
    EXPECT_FOREIGN(tuttiAllGatherV(&number, &number, &size, tuttiInt32, comm, nullptr));
    EXPECT_FOREIGN(tuttiReduceScatterV(&number, &number, &size, tuttiInt32, tuttiSum, comm, nullptr));
    EXPECT_FOREIGN(tuttiAlltoAllV(&number, &size, &number, &size, tuttiInt32, comm, nullptr));
  });
}

TEST(Refuses, AForeignRequest) {
  const auto use_as_request = [](void* handle) {
    EXPECT_FOREIGN(tuttiRequestWait(static_cast<tuttiRequest_t>(handle), 0));
    EXPECT_FOREIGN(tuttiRequestFree(static_cast<tuttiRequest_t>(handle)));
  };
  with_foreign_handles(use_as_request);
  with_good_arguments([&](const Arguments& good) { use_as_request(good.comm); });
}

TEST(Refuses, NullAndMisalignedBuffers) {
  for_every_kind([](Kind kind, const Shape& shape, Arguments good) {
    if (shape.input != Shape::nowhere && kind != Kind::bcast) {
      EXPECT_REFUSED(invoke(kind, with(good, &Arguments::sendbuff, nullptr)), "sendbuff");
      EXPECT_REFUSED(invoke(kind, with(good, &Arguments::sendbuff, shifted(good.sendbuff, 2))), "sendbuff");
    }
    if (shape.output != Shape::nowhere) {
      const char* name = kind == Kind::bcast ? "buff" : "recvbuff";
      EXPECT_REFUSED(invoke(kind, with(good, &Arguments::recvbuff, nullptr)), name);
      EXPECT_REFUSED(invoke(kind, with(good, &Arguments::recvbuff, shifted(good.recvbuff, 1))), name);
    }
  });
}

TEST(Refuses, OverlapThatIsNotInPlace) {
  for_every_kind([](Kind kind, const Shape& shape, Arguments good) {
    if (kind >= Kind::bcast) return;
    // By one element either way, and by the block that would be in place on rank 1.
    std::vector<std::ptrdiff_t> distances{4, -4};
    if (shape.input_per_rank) distances.push_back(16);
    if (shape.output_per_rank) distances.push_back(-16);
    good.sendbuff = shifted(good.recvbuff, 32);
    for (const std::ptrdiff_t distance : distances) {
      const Arguments overlapping = with(good, &Arguments::recvbuff, shifted(good.sendbuff, distance));
      EXPECT_REFUSED(invoke(kind, overlapping), "sendbuff") << distance;
      EXPECT_REFUSED(invoke(kind, overlapping), "recvbuff") << distance;
    }
  });
}

TEST(Refuses, UnknownTypesAndOperators) {
  for_every_kind([](Kind kind, const Shape& shape, Arguments good) {
    for (const int type : {-1, int{tuttiNumTypes}, 256})
      EXPECT_REFUSED(invoke(kind, with(good, &Arguments::datatype, type)), "datatype") << type;
    if (!shape.reduces) return;
    for (const int op : {-1, int{tuttiNumOps}, 256, int{tuttiMaxRedOp}})
      EXPECT_REFUSED(invoke(kind, with(good, &Arguments::op, op)), "op") << op;
  });
}

TEST(Refuses, RootsAndPeersThatAreNotRanks) {
  for_every_kind([](Kind kind, const Shape& shape, Arguments good) {
    if (!shape.has_root() && kind < Kind::send) return;
    for (const int rank : {-1, 2, INT_MAX})
      EXPECT_REFUSED(invoke(kind, with(good, &Arguments::root, rank)), shape.has_root() ? "root" : "peer")
          << rank;
  });
}

TEST(Refuses, CountsWhoseBytesOverflow) {
  for_every_kind([](Kind kind, const Shape& shape, Arguments good) {
    const char* name = "count";
    if (kind == Kind::all_gather) name = "sendcount";
    if (kind == Kind::reduce_scatter) name = "recvcount";
    // The second wraps to a harmless 4 bytes, and the third does so only when taken for each rank.
    std::vector<std::size_t> counts{SIZE_MAX, SIZE_MAX / 4 + 2};
    if (shape.input_per_rank || shape.output_per_rank) counts.push_back(SIZE_MAX / 8 + 2);
    for (const std::size_t count : counts)
      EXPECT_REFUSED(invoke(kind, with(good, &Arguments::count, count)), name) << count;
  });
}

TEST(Refuses, BadOperatorsOfTheUsersOwn) {
  with_good_arguments([](const Arguments& good) {
    int scalar = 2;
    tuttiRedOp_t op{};
    const auto immediate = tuttiScalarHostImmediate;
    EXPECT_REFUSED(tuttiRedOpCreatePreMulSum(nullptr, &scalar, tuttiInt32, immediate, good.comm), "op");
    EXPECT_REFUSED(tuttiRedOpCreatePreMulSum(&op, nullptr, tuttiInt32, immediate, good.comm), "scalar");
    EXPECT_REFUSED(
        tuttiRedOpCreatePreMulSum(&op, shifted(good.recvbuff, 1), tuttiInt32, tuttiScalarDevice, good.comm),
        "scalar");
    EXPECT_REFUSED(tuttiRedOpCreatePreMulSum(&op, &scalar, tuttiNumTypes, immediate, good.comm), "datatype");
    EXPECT_REFUSED(tuttiRedOpCreatePreMulSum(&op, &scalar, tuttiInt32, static_cast<tuttiScalarResidence_t>(2),
                                             good.comm),
                   "residence");
    EXPECT_REFUSED(tuttiRedOpCreatePreMulSum(&op, &scalar, tuttiInt32, immediate, nullptr), "comm");
    EXPECT_REFUSED(tuttiRedOpDestroy(tuttiSum, good.comm), "op");

    ASSERT_OK(tuttiRedOpCreatePreMulSum(&op, &scalar, tuttiInt32, immediate, good.comm));
    const Arguments using_op = with(good, &Arguments::op, op);
    EXPECT_REFUSED(invoke(Kind::all_reduce, with(using_op, &Arguments::datatype, tuttiFloat32)), "op");
    EXPECT_REFUSED(tuttiRedOpDestroy(op, nullptr), "comm");
    ASSERT_OK(tuttiRedOpDestroy(op, good.comm));
    EXPECT_REFUSED(invoke(Kind::all_reduce, using_op), "op");
    EXPECT_REFUSED(tuttiRedOpDestroy(op, good.comm), "op");
  });
}

TEST(Refuses, QueriesWithNullPointers) {
  with_good_arguments([](const Arguments& good) {
    int number = 0;
    tuttiResult_t result = tuttiSuccess;
    const char* text = nullptr;
    EXPECT_REFUSED(tuttiGetUniqueId(nullptr), "uniqueId");
    EXPECT_TRUE(refused(tuttiGetVersion(nullptr), "version"));
    EXPECT_REFUSED(tuttiCommCount(good.comm, nullptr), "count");
    EXPECT_REFUSED(tuttiCommUserRank(good.comm, nullptr), "rank");
    EXPECT_REFUSED(tuttiCommCuDevice(good.comm, nullptr), "device");
    EXPECT_REFUSED(tuttiCommGpuBytes(good.comm, nullptr), "bytes");
    EXPECT_REFUSED(tuttiCommGetAsyncError(good.comm, nullptr), "asyncError");
    EXPECT_REFUSED(tuttiCommLastRoute(good.comm, nullptr, &text), "algorithm");
    EXPECT_REFUSED(tuttiCommLastRoute(good.comm, &text, nullptr), "transport");
    EXPECT_REFUSED(tuttiCommCount(nullptr, &number), "comm");
    EXPECT_REFUSED(tuttiCommUserRank(nullptr, &number), "comm");
    EXPECT_REFUSED(tuttiCommCuDevice(nullptr, &number), "comm");
    EXPECT_REFUSED(tuttiCommGetAsyncError(nullptr, &result), "comm");
    EXPECT_REFUSED(tuttiCommLastRoute(nullptr, &text, &text), "comm");
    result = tuttiInternalError;
    EXPECT_OK(tuttiCommGetAsyncError(good.comm, &result));
    EXPECT_OK(result);
  });
}

TEST(Refuses, BadInitsAndKeepsTheIdGood) {
  tuttiUniqueId id{};
  tuttiComm_t comm = nullptr;
  EXPECT_REFUSED(tuttiCommInitRank(&comm, 2, id, 1), "commId");
  std::memset(id.internal, 0x6b, sizeof id.internal);
  EXPECT_REFUSED(tuttiCommInitRank(&comm, 2, id, 1), "commId");

  ASSERT_OK(tuttiGetUniqueId(&id));
  EXPECT_REFUSED(tuttiCommInitRank(nullptr, 1, id, 0), "comm");
  for (const int ranks : {0, -1, TUTTI_MAX_RANKS + 1})
    EXPECT_REFUSED(tuttiCommInitRank(&comm, ranks, id, 0), "nranks") << ranks;
  for (const int rank : {-1, 2}) EXPECT_REFUSED(tuttiCommInitRank(&comm, 2, id, rank), "rank") << rank;

  tuttiConfig_t config{};
  EXPECT_REFUSED(tuttiCommInitRankConfig(&comm, 1, id, 0, &config), "config");
  const auto init_with = [&](auto tuttiConfig_t::*field, auto value) {
    tuttiConfig_t changed = TUTTI_CONFIG_INITIALIZER;
    changed.*field = value;
    return tuttiCommInitRankConfig(&comm, 1, id, 0, &changed);
  };
  EXPECT_REFUSED(init_with(&tuttiConfig_t::blocking, 2), "blocking");
  EXPECT_REFUSED(init_with(&tuttiConfig_t::maxCTAs, 0), "maxCTAs");
  EXPECT_REFUSED(init_with(&tuttiConfig_t::device, -2), "device");
  EXPECT_REFUSED(init_with(&tuttiConfig_t::device, 4096), "device");
  EXPECT_REFUSED(init_with(&tuttiConfig_t::algorithm, "rign"), "algorithm");
  EXPECT_EQ(comm, nullptr);

  ASSERT_OK(tuttiCommInitRankConfig(&comm, 1, id, 0, nullptr));
  EXPECT_OK(tuttiCommDestroy(comm));
}

TEST(Refuses, BadInitsOfAllRanks) {
  std::array<tuttiComm_t, 2> comms{};
  EXPECT_REFUSED(tuttiCommInitAll(nullptr, 2, nullptr), "comms");
  for (const int ranks : {0, -1, TUTTI_MAX_RANKS + 1})
    EXPECT_REFUSED(tuttiCommInitAll(comms.data(), ranks, nullptr), "ndev") << ranks;
  for (const int device : {-2, 4096})
    EXPECT_REFUSED(tuttiCommInitAll(comms.data(), 2, std::array{device_of(0), device}.data()), "devlist")
        << device;
}

TEST(Refuses, BadSplits) {
  with_good_arguments([](const Arguments& good) {
    tuttiComm_t part = nullptr;
    tuttiConfig_t config{};
    EXPECT_REFUSED(tuttiCommSplit(nullptr, 0, 0, &part, nullptr), "comm");
    EXPECT_REFUSED(tuttiCommSplit(good.comm, 0, 0, nullptr, nullptr), "newcomm");
    EXPECT_REFUSED(tuttiCommSplit(good.comm, -2, 0, &part, nullptr), "color");
    EXPECT_REFUSED(tuttiCommSplit(good.comm, 0, 0, &part, &config), "config");
  });
}

TEST(Refuses, AGroupEndWithNoStart) {
  with_good_arguments([](const Arguments&) { EXPECT_REFUSED(tuttiGroupEnd(), "tuttiGroupStart"); });
}

TEST(Refuses, ATransferWithItselfThatHasNoOtherHalf) {
  with_good_arguments([](const Arguments& good) {
    for (const Kind kind : {Kind::send, Kind::recv}) {
      EXPECT_REFUSED(invoke(kind, good), "peer");
      EXPECT_OK(tuttiGroupStart());
      EXPECT_OK(invoke(kind, good));
      EXPECT_REFUSED(tuttiGroupEnd(), "peer");
    }
  });
}

TEST(Refuses, AWholeGroupForOneBadCall) {
  with_good_arguments([](const Arguments& good) {
    EXPECT_OK(tuttiGroupStart());
    EXPECT_OK(invoke(Kind::all_reduce, good));
    EXPECT_OK(invoke(Kind::send, with(good, &Arguments::root, 1)));
    EXPECT_OK(tuttiGroupStart());
    EXPECT_REFUSED(invoke(Kind::broadcast, with(good, &Arguments::root, 2)), "root");
    tuttiGroupEnd();
    invoke(Kind::all_gather, good);
    EXPECT_TRUE(refused(tuttiGroupEnd(), "root"));
  });
}

TEST(LastError, BelongsToItsThread) {
  EXPECT_REFUSED(tuttiGetUniqueId(nullptr), "uniqueId");
  std::thread([] { EXPECT_REFUSED(tuttiGroupEnd(), "tuttiGroupStart"); }).join();
  EXPECT_TRUE(refused(tuttiInvalidArgument, "uniqueId"));
}

}  // namespace
}  // namespace tutti::conformance
