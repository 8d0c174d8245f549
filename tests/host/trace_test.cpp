// TUTTI_TRACE.
#include <filesystem>
#include <fstream>
#include <latch>
#include <nlohmann/json.hpp>

#include "tests/host/support.hpp"

namespace tutti::test {
namespace {

TEST(Trace, HoldsEveryRanksCallsAndStepsAndShowsWhomTheyWaitedFor) {
  const std::string path = testing::TempDir() + "tutti-trace-" + std::to_string(getpid()) + ".json";
  std::ofstream(path) << "an earlier run's";
  const Setting trace("TUTTI_TRACE", path.c_str());
  std::latch first_try(1);
  on_threads(2, [&](const Seat& seat) {
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.commName = "a \"name\"\n";
    config.algorithm = "ring";
    tuttiComm_t comm = nullptr;
    ASSERT_OK(tuttiCommInitRankConfig(&comm, seat.ranks, seat.id, seat.rank, &config));
    std::vector<float> data(1000);
    if (seat.rank == 1) first_try.wait();
    tuttiRequest_t request = nullptr;
    tuttiGroupStart();
    tuttiAllReduce(data.data(), data.data(), data.size(), tuttiFloat, tuttiSum, comm, nullptr);
    EXPECT_OK(tuttiGroupEndAsync(&request, 0));
    if (seat.rank == 0) first_try.count_down();
    EXPECT_OK(tuttiRequestWait(request, -1));
    tuttiRequestFree(request);
    EXPECT_OK(tuttiCommDestroy(comm));
  });

  std::map<int, std::string> titles;
  std::map<int, std::vector<std::string>> names;
  for (const nlohmann::json& event : nlohmann::json::parse(std::ifstream(path))) {
    if (event["name"] == "process_name") titles[event["pid"]] = event["args"]["name"];
    if (event["ph"] == "X") names[event["pid"]].push_back(event["name"]);
  }
  std::filesystem::remove(path);
  ASSERT_EQ(names.size(), 2U);
  EXPECT_THAT(titles.begin()->second, testing::StartsWith("a \"name\"\n: rank 0 (host "));
  EXPECT_THAT(names.begin()->second, testing::Contains("wait for rank 1"));
  for (const auto& [rank, its] : names)
    EXPECT_THAT(its, testing::IsSupersetOf({"copy, send", "recv, reduce, send", "recv, copy", "all_reduce"}));
}

TEST(Trace, AFileThatCannotBeWrittenFailsInit) {
  const Setting trace("TUTTI_TRACE", "/no/such/folder/trace.json");
  tuttiComm_t comm = nullptr;
  expect_error(tuttiCommInitRank(&comm, 1, new_id(), 0), tuttiSystemError, "TUTTI_TRACE", "/no/such/folder");
}

}  // namespace
}  // namespace tutti::test
