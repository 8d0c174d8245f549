// The benchmark and the comparison with NCCL, each linked to the CUDA stand-in.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "src/settings/profile.hpp"
#include "tests/bench/command.hpp"

namespace tutti::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

// Runs all collectives with one algorithm at two sizes, and gives the table.
std::string table_of(const std::string& arguments, const std::string& machine) {
  const Outcome outcome =
      run(STANDIN_COMMAND_PATH, "bench -b 48 -e 48K -f 1024 " + arguments + kBriefly + " --iters 2",
          {"CUDA_STANDIN=" + machine});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("Rows checked on every rank: 16. Rows with wrong elements: 0."));
  return outcome.out;
}

TEST(GpuBenchmark, GivesEachGpuAProcessByDefault) {
  const std::string table = table_of("--algo ring --gpus 0,2", "devices=4");
  EXPECT_THAT(table, HasSubstr("2 ranks in 2 processes, cuda memory"));
  EXPECT_THAT(table, ContainsRegex("rank 1: [^\n]*GPU 2"));
  EXPECT_EQ(occurrences(table, " shm "), 0);
}

TEST(GpuBenchmark, DrivesRanksThatShareAGpuFromOneProcess) {
  EXPECT_THAT(table_of("--algo tree -n 3 --in-place -o mulsum", "devices=1"),
              HasSubstr("3 ranks in 1 process, cuda memory"));
}

TEST(GpuBenchmark, WarnsOfProcessesThatShareAGpu) {
  EXPECT_THAT(table_of("--algo direct --process-per-rank", "devices=1"), HasSubstr("take turns"));
}

TEST(GpuBenchmark, ReplaysGraphsOnSeveralGpus) {
  EXPECT_THAT(table_of("--algo auto -n 3 --graph", "devices=2"), HasSubstr("replayed from graphs"));
}

TEST(GpuBenchmark, UsesHostMemoryWhenThereIsNoGpu) {
  EXPECT_THAT(table_of("--algo auto -n 2", "devices=0"), HasSubstr("host memory"));
}

TEST(GpuBenchmark, RefusesAGpuThatIsNotThere) {
  const Outcome outcome = run(STANDIN_COMMAND_PATH, "bench --gpus 0,2", {"CUDA_STANDIN=devices=2"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("there is no GPU \"2\"; they are numbered 0 to 1"));
}

TEST(GpuBenchmark, GoesThroughProxiesWhenTcpIsForced) {
  const Outcome outcome =
      run(STANDIN_COMMAND_PATH, std::string("bench all_reduce -n 4 -b 2K -e 2K --algo auto") + kBriefly,
          {"CUDA_STANDIN=devices=1", "TUTTI_TRANSPORT=tcp"});
  EXPECT_THAT(outcome.out, ContainsRegex("1 process, cuda memory.* tcp +0\n")) << outcome.err;
}

class GpuTune : public testing::Test {
 protected:
  ~GpuTune() override { std::filesystem::remove(path); }

  [[nodiscard]] Outcome tune(const std::string& setting) const {
    return run(STANDIN_COMMAND_PATH, "tune --memory cuda -e 512 --max-error 1000 -o " + path + kBriefly,
               {"CUDA_STANDIN=devices=2", setting});
  }
  const std::string path = testing::TempDir() + "tutti-gpu-profile-" + std::to_string(getpid()) + ".json";
};

TEST_F(GpuTune, AddsItsSectionToAProfileOfTheHost) {
  const Profile earlier{LinkCost{1, 2, 3}, LinkCost{4, 5, 6}};
  std::ofstream(path) << text_of(earlier);
  const Outcome outcome = tune("TUTTI_PROFILE=" + path);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Profile later = read_profile(path);
  EXPECT_TRUE(later.between_gpus);
  EXPECT_EQ(later.within_host, earlier.within_host);
  EXPECT_EQ(later.between_hosts, earlier.between_hosts);
}

TEST_F(GpuTune, FitsWithTheSlotOfAllStripes) {
  EXPECT_THAT(tune("TUTTI_GPU_TUNING=blocks=3,teams=1,slot=5120").err, HasSubstr("tiles of 15360 bytes"));
}

TEST_F(GpuTune, WritesProfilesThatSteerTheChoice) {
  for (const auto& [prices, choice] :
       {std::pair{LinkCost{1e6, 0, 0}, "one_shot"}, std::pair{LinkCost{0, 0, 9}, "two_shot"}}) {
    std::ofstream(path) << text_of({{}, {}, prices});
    EXPECT_THAT(
        run(STANDIN_COMMAND_PATH, std::string("bench all_reduce -n 4 --size 8K --algo direct") + kBriefly,
            {"CUDA_STANDIN=devices=1", "TUTTI_PROFILE=" + path})
            .out,
        HasSubstr(choice));
  }
}

TEST(GpuDoctor, FindsGpusThatCannotReachEachOther) {
  EXPECT_THAT(run(STANDIN_COMMAND_PATH, "doctor", {"CUDA_STANDIN=devices=2"}).out,
              ContainsRegex("CUDA device 1.*cuda_ipc +works\n"));
  EXPECT_THAT(run(STANDIN_COMMAND_PATH, "doctor", {"CUDA_STANDIN=devices=2,peers=absent"}).out,
              HasSubstr("Problem: some GPUs reach each other only through host memory"));
}

TEST(NcclComparison, PassesWhenTheLibrariesAgree) {
  const Outcome outcome = run(COMPARE_PATH, NCCL_DOUBLE_PATH " 3", {"CUDA_STANDIN=devices=1"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("258 cases compared, 0 differ; left out: 18 inexact averages, 0 that"));
}

TEST(NcclComparison, NamesTheCaseAndTheLibraryThatDiffer) {
  const Outcome outcome =
      run(COMPARE_PATH, NCCL_DOUBLE_PATH " 2", {"CUDA_STANDIN=devices=1", "NCCL_DOUBLE_FLAWED=1"});
  EXPECT_EQ(outcome.status, 1) << outcome.err;
  EXPECT_THAT(outcome.out, ContainsRegex("all_reduce int8 max.*differ on 2 ranks.*Tutti 0, NCCL [1-9]"));
  EXPECT_THAT(outcome.out, HasSubstr("270 cases compared, 1 differ; left out: 0 inexact averages, 6 that"));
}

TEST(NcclComparison, FailsWithoutTheLibrary) {
  const Outcome outcome = run(COMPARE_PATH, NCCL_DOUBLE_PATH ".absent 2");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cannot load NCCL"));
}

}  // namespace
}  // namespace tutti::test
