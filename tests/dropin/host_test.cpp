// libnccl.so.2 on a machine with no GPU: configs, errors, and PyTorch's habits.
#include <dlfcn.h>

#include <array>
#include <cstring>
#include <fstream>
#include <future>
#include <sstream>

#include "tests/dropin/support.hpp"

namespace tutti::test {

int device_of(int /*rank*/) { return -1; }
void enter_rank(int /*rank*/) {}
void copy_bytes(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }

namespace {

using testing::HasSubstr;

template <typename Result>
Result call_by_name(const std::string& name) {
  return reinterpret_cast<Result (*)()>(dlsym(RTLD_DEFAULT, name.c_str()))();
}

std::vector<std::string> names_that_are(std::string_view kind) {
  std::vector<std::string> names;
  std::ifstream file(NAMES_PATH);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(kind)) continue;
    std::istringstream words(line.substr(kind.size()));
    for (std::string word; words >> word;) names.push_back("nccl" + word);
  }
  EXPECT_FALSE(names.empty());
  return names;
}

ncclResult_t init_alone(void* config) {
  Comms comms(1);
  const ncclResult_t result =
      ncclCommInitRankConfig(comms.data(), 1, {}, 0, static_cast<ncclConfig_t*>(config));
  if (comms[0]) settled_state(comms[0]);
  return result;
}

// Exactly as large as that release's, so that AddressSanitizer sees a read past it. The other bytes are
// `fill`.
std::vector<char> config_of(unsigned version, std::size_t size, int blocking, char fill) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.size = size;
  config.version = version;
  config.blocking = blocking;
  std::vector<char> bytes(size, fill);
  std::memcpy(bytes.data(), &config, std::min<std::size_t>(size, version < 22800 ? 20 : 80));
  return bytes;
}

TEST(Config, OfEveryReleaseIsRead) {
  for (const auto& [version, size] : {std::pair{21403, 24},
                                      {21701, 40},
                                      {22105, 48},
                                      {22602, 48},
                                      {22809, 80},
                                      {23203, 120},
                                      {29900, 4096}}) {
    EXPECT_EQ(init_alone(config_of(version, size, 0, 1).data()), ncclInProgress) << version;
    EXPECT_OK(init_alone(config_of(version, size, 1, 1).data())) << version;
  }
}

// Zero is refused as maxCTAs, and the other fill would make commName a wild pointer.
TEST(Config, HasOnlyTheFieldsOfItsVersion) {
  EXPECT_OK(init_alone(config_of(21605, 80, 1, 0).data()));
  EXPECT_OK(init_alone(config_of(22602, 80, 1, 1).data()));
  EXPECT_REFUSED(init_alone(config_of(21701, 80, 1, 0).data()), ncclInvalidArgument, "maxCTAs is 0");
}

TEST(Config, MustStartFromTheInitializer) {
  ncclConfig_t config{};
  EXPECT_REFUSED(init_alone(&config), ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER");
  config = NCCL_CONFIG_INITIALIZER;
  config.size = 8;
  EXPECT_REFUSED(init_alone(&config), ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER");
}

// As NCCL 2.29 lays it out. The header here may be older.
struct CommProperties {
  std::size_t size = offsetof(CommProperties, beyond);
  unsigned magic = 0xcafebeef;
  unsigned version = 22902;
  std::array<int, 4> rank_ranks_and_devices{9, 9, 9, 9};
  bool device_api = true;
  bool multimem = true;
  int gin_type = 9;
  int beyond = 9;
};

ncclResult_t query_properties(ncclComm_t comm, CommProperties* properties) {
  return reinterpret_cast<decltype(&query_properties)>(dlsym(RTLD_DEFAULT, "ncclCommQueryProperties"))(
      comm, properties);
}

TEST(Properties, GiveTheRankAndNoDeviceApi) {
  const Comms comms = make_comms(3);
  CommProperties properties;
  ASSERT_OK(query_properties(comms[1], &properties));
  EXPECT_THAT(properties.rank_ranks_and_devices, testing::ElementsAre(1, 3, -1, -1));
  EXPECT_FALSE(properties.device_api || properties.multimem);
  EXPECT_EQ(properties.gin_type, 0);
  EXPECT_EQ(properties.beyond, 9);
  EXPECT_REFUSED(query_properties(nullptr, &properties), ncclInvalidArgument, "comm is NULL");
  EXPECT_REFUSED(query_properties(comms[1], nullptr), ncclInvalidArgument, "props is NULL");
  properties.magic = 0;
  EXPECT_REFUSED(query_properties(comms[1], &properties), ncclInvalidArgument,
                 "NCCL_COMM_PROPERTIES_INITIALIZER");
}

// The other calls only pass the handle on.
TEST(Handles, OfAnotherLibraryAreRefused) {
  std::vector<char> foreign(512);
  auto* const comm = reinterpret_cast<ncclComm_t>(foreign.data());
  ncclResult_t state = ncclSuccess;
  ncclComm_t child = nullptr;
  const std::vector<std::function<ncclResult_t()>> calls = {
      [&] { return ncclBcast(&state, 1, ncclInt, 0, comm, nullptr); },
      [&] { return ncclCommGetAsyncError(comm, &state); },
      [&] { return ncclCommSplit(comm, 0, 0, &child, nullptr); },
      [&] { return ncclCommDeregister(comm, nullptr); },
      [&] { return ncclCommWindowDeregister(comm, nullptr); },
      [&] { return ncclCommFinalize(comm); },
      [&] { return ncclCommDestroy(comm); },
      [&] { return ncclCommAbort(comm); }};
  for (const auto& call : calls) EXPECT_REFUSED(call(), ncclInvalidArgument, "is not a Tutti communicator");
}

TEST(Unsupported, CallsSaySo) {
  for (const std::string& name : names_that_are("refused")) {
    for (const std::string& symbol : {name, "p" + name})
      EXPECT_REFUSED(call_by_name<ncclResult_t>(symbol), ncclInvalidUsage, name + ": Tutti does not support");
  }
  for (const std::string& name : names_that_are("aloud")) {
    testing::internal::CaptureStderr();
    call_by_name<void>(name);
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(name + ": Tutti does not support"));
  }
}

TEST(Unsupported, CallKeepsItsGroupFromRunning) {
  const Comms comms = make_comms(1);
  float in = 1;
  float out = 0;
  ncclGroupStart();
  EXPECT_OK(ncclAllReduce(&in, &out, 1, ncclFloat, ncclSum, comms[0], nullptr));
  ncclGroupStart();
  EXPECT_EQ(call_by_name<ncclResult_t>("ncclPutSignal"), ncclInvalidUsage);
  ncclGroupEnd();
  EXPECT_REFUSED(ncclGroupEnd(), ncclInvalidUsage, "ncclPutSignal");
  EXPECT_EQ(out, 0);
  EXPECT_REFUSED(ncclGroupEnd(), ncclInvalidUsage, "GroupStart");
  expect_sum_over(comms, {0});
}

TEST(Errors, ReachAThreadThatMadeNoCall) {
  const Comms comms = make_comms(2);
  std::array<Floats, 2> data{Floats(2), Floats(2)};
  EXPECT_EQ(grouped(2,
                    [&](int rank) {
                      return ncclAllReduce(data[rank].data(), data[rank].data(), 1 + rank, ncclFloat, ncclSum,
                                           comms[rank], nullptr);
                    }),
            ncclInvalidUsage);
  EXPECT_REFUSED(ncclGetVersion(nullptr), ncclInvalidArgument, "version is NULL");
  std::jthread([&] { EXPECT_REFUSED(settled_state(comms[0]), ncclInvalidUsage, "the same count"); }).join();
  std::jthread([] { EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("the same count")); }).join();
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("version is NULL"));
}

TEST(Errors, HaveNames) {
  EXPECT_STREQ(ncclGetErrorString(ncclSuccess), "no error");
  EXPECT_STREQ(ncclGetErrorString(static_cast<ncclResult_t>(15)), "unknown result code");
}

TEST(Errors, HaveTheLastCauseInTheirNameForGood) {
  const char* name = nullptr;
  std::jthread([&] { name = ncclGetErrorString(ncclGetVersion(nullptr)); }).join();
  EXPECT_THAT(ncclGetErrorString(ncclGroupEnd()), testing::MatchesRegex("invalid usage .*GroupStart.*"));
  EXPECT_STREQ(ncclGetErrorString(ncclInvalidArgument), "invalid argument");
  EXPECT_THAT(name, testing::MatchesRegex("invalid argument .*version is NULL.*"));
}

TEST(Abort, FromAnotherThreadEndsACallThatWaits) {
  Comms comms = make_comms(2);
  ncclComm_t comm = std::exchange(comms[0], nullptr);
  Floats data(2);
  void* registration = nullptr;
  ncclWindow_t window = nullptr;
  ASSERT_OK(ncclCommRegister(comm, data.data(), 4, &registration));
  ASSERT_OK(ncclCommWindowRegister(comm, &data[1], 4, &window, NCCL_WIN_DEFAULT));
  const std::jthread watchdog = watchdog_on({comm}, false);
  auto stuck = std::async(std::launch::async, [&] {
    return grouped(1, [&](int) {
      ncclSend(data.data(), 1, ncclFloat, 1, comm, nullptr);
      return ncclRecv(&data[1], 1, ncclFloat, 1, comm, nullptr);
    });
  });
  float proof_that_it_has_begun = 0;
  EXPECT_OK(ncclRecv(&proof_that_it_has_begun, 1, ncclFloat, 0, comms[1], nullptr));
  abort_as_pytorch_does(comm, registration, window);
  EXPECT_NE(stuck.get(), ncclSuccess);
}

// The handler is older than the library's own statics, so it runs after they are gone.
void abort_while_exiting() {
  static ncclComm_t comm = nullptr;
  std::atexit([] {
    abort_as_pytorch_does(comm, nullptr, nullptr);
    const Comms late = make_comms(2);
    expect_sum_over(late, {0, 1});
    if (testing::Test::HasFailure()) _exit(1);
    std::fprintf(stderr, "%s",
                 ncclCommCount(comm, nullptr) == ncclInvalidArgument ? ncclGetLastError(nullptr) : "");
  });
  Comms comms = make_comms(2);
  expect_sum_over(comms, {0, 1});
  comm = comms[0];
  std::exit(7);
}

TEST(Abort, WorksWhileTheProcessExits) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(abort_while_exiting(), testing::ExitedWithCode(7), "count is NULL");
}

}  // namespace
}  // namespace tutti::test
