// NCCL's settings take effect. translation_test.cpp has their many forms.
#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "tests/dropin/support.hpp"

namespace tutti::test {
namespace {

class Settings : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(mkdtemp(home_.data()));
    set("HOME", home_);
  }

  void TearDown() override {
    for (const auto& [name, value] : before_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    std::filesystem::remove_all(home_);
  }

  void set(const char* name, const std::string& value) {
    const char* old = std::getenv(name);
    before_.emplace(name, old ? std::optional<std::string>(old) : std::nullopt);
    setenv(name, value.c_str(), 1);
  }

  std::string write(const std::string& name, const char* text) {
    std::ofstream(home_ + "/" + name) << text;
    return home_ + "/" + name;
  }

  // Of an all-reduce, as "algorithm transport".
  static std::string route() {
    const Comms comms = make_comms(2);
    expect_sum_over(comms, {0, 1});
    const char* algorithm = "";
    const char* transport = "";
    reinterpret_cast<int (*)(ncclComm_t, const char**, const char**)>(
        dlsym(dlopen("libtutti.so.0", RTLD_NOW | RTLD_NOLOAD), "tuttiCommLastRoute"))(comms[0], &algorithm,
                                                                                      &transport);
    return std::string(algorithm) + " " + transport;
  }

 private:
  std::string home_ = testing::TempDir() + "tutti-home-XXXXXX";
  std::map<std::string, std::optional<std::string>> before_;
};

TEST_F(Settings, ComeFromTuttiThenTheEnvironmentThenAFile) {
  write(".nccl.conf", "NCCL_ALGO=Ring\nNCCL_SHM_DISABLE=1\nNCCL_IB_DISABLE=1\n");
  EXPECT_EQ(route(), "ring tcp");
  set("NCCL_CONF_FILE", write("other.conf", "NCCL_ALGO=Tree\n"));
  EXPECT_EQ(route(), "tree shm");
  set("NCCL_ALGO", "Ring");
  EXPECT_EQ(route(), "ring shm");
  set("TUTTI_ALGO", "tree");
  EXPECT_EQ(route(), "tree shm");
}

// In rank order each 1 is lost against 2^24, and in any order that adds two of them first, they are not.
TEST_F(Settings, AllReduceTreeGivesSumsThatDoNotDependOnSize) {
  const auto sums = [](std::size_t count) {
    const Comms comms = make_comms(4);
    std::vector<Floats> data(4, Floats(count, 1));
    data[0].assign(count, 0x1p24F);
    EXPECT_OK(grouped(4, [&](int rank) {
      return ncclAllReduce(data[rank].data(), data[rank].data(), count, ncclFloat, ncclSum, comms[rank],
                           nullptr);
    }));
    return data[3];
  };
  set("NCCL_ALGO", "allreduce:tree");
  for (const std::size_t count : {1, 1000, 200'000})
    EXPECT_TRUE(sums(count) == Floats(count, 0x1p24F)) << count;
  set("TUTTI_REPRODUCIBLE", "0");
  EXPECT_FALSE(sums(1000) == Floats(1000, 0x1p24F));
}

TEST_F(Settings, OverrideTheConfig) {
  set("NCCL_COMM_BLOCKING", "1");
  set("NCCL_MAX_CTAS", "4");
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.maxCTAs = 0;
  expect_sum_over(make_comms(2, &config), {0, 1});
}

TEST_F(Settings, ThatAreBadAreNamedAsTheUserWroteThem) {
  ncclUniqueId id;
  set("NCCL_SOCKET_IFNAME", "=nonesuch");
  set("TUTTI_SOCKET_IFNAME", "");
  EXPECT_NE(ncclGetUniqueId(&id), ncclSuccess);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("=nonesuch comes from NCCL_SOCKET_IFNAME"));
  for (const char* name : {"NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE"}) set(name, "1");
  set("NCCL_NET", "IB");
  EXPECT_REFUSED(ncclGetUniqueId(&id), ncclInvalidArgument, "comes from NCCL_P2P_DISABLE,NCCL_SHM_DISABLE");
  set("NCCL_IB_DISABLE", "perhaps");
  EXPECT_REFUSED(ncclGetUniqueId(&id), ncclInvalidArgument, "NCCL_IB_DISABLE is \"perhaps\"");
}

TEST_F(Settings, DebugPrintsErrorsAndThenInits) {
  const auto printed = [&](const char* level) {
    set("NCCL_DEBUG", level);
    testing::internal::CaptureStderr();
    reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "ncclResetDebugInit"))();
    ncclGetVersion(nullptr);
    ncclGetUniqueId(nullptr);
    make_comms(1);
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(printed(""), "");
  EXPECT_THAT(printed("WARN"), testing::AllOf(testing::HasSubstr("version is NULL"),
                                              testing::Not(testing::HasSubstr("is ready"))));
  EXPECT_THAT(printed("INFO"), testing::HasSubstr("is ready"));
  EXPECT_EQ(printed(""), "");
}

}  // namespace
}  // namespace tutti::test
