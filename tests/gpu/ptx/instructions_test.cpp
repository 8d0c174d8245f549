// Translated instructions do what the PTX ISA says, and a bad access is caught. See instructions.ptx.
#include "tests/gpu/ptx/thread.hpp"
#include "tests/standin/control.hpp"
#include "tests/standin/fixture.hpp"

namespace fixture {
namespace {

class Ptx : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  void run(const char* kernel, std::int64_t value = 0, int threads = 1) const {
    const Words argument{.to = words, .value = static_cast<Word>(value)};
    CUDA_OK(launch(tutti::ptx::find_kernel(kernel), argument, nullptr, 1, threads));
    CUDA_OK(cudaDeviceSynchronize());
  }

  tutti::standin::ScopedMachine machine{{.block_threads = 64, .links = {}}};
  Word* words = device_words(32);
};

TEST_F(Ptx, ComputesAsTheIsaSays) { run("compute"); }

TEST_F(Ptx, CallsFunctionsAndBranchesByIndex) { run("call_and_branch"); }

TEST_F(Ptx, VotesAtNamedBarriers) {
  run("vote", 0, 64);
  EXPECT_EQ(fetch(words), 32);
}

TEST_F(Ptx, ChecksEveryAccessForBoundsAndAlignment) {
  for (const auto& [kernel, bytes] : {std::pair{"read_global", 256},
                                      {"write_global", 256},
                                      {"write_shared", 16},
                                      {"read_generic_shared", 16},
                                      {"read_parameter", 24}}) {
    run(kernel, bytes - 8);
    EXPECT_DEATH(run(kernel, bytes), "out of bounds") << kernel;
    EXPECT_DEATH(run(kernel, -8), "out of bounds|not device") << kernel;
    EXPECT_DEATH(run(kernel, 4), "not aligned") << kernel;
  }
}

TEST_F(Ptx, RefusesAWriteToTheKernelsParameter) { EXPECT_DEATH(run("write_parameter"), "read-only"); }

}  // namespace
}  // namespace fixture
