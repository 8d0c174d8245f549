// Runs a test's ranks as threads, as processes, or all from one thread. Uses only the C API, so link
// `test_ranks` ahead of `tutti` or `tutti_standin`. EXPECT and ASSERT work in every body.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "tutti.h"

// Both show tuttiGetLastError when the call fails.
#define EXPECT_OK(call) EXPECT_TRUE(::tutti::test::succeeded(call))
#define ASSERT_OK(call) ASSERT_TRUE(::tutti::test::succeeded(call))

namespace tutti::test {

testing::AssertionResult succeeded(tuttiResult_t result);

// Sets an environment variable, or unsets it for nullptr, until the end of the scope. Processes inherit
// it. Make and drop it only while no other thread is inside the library.
class Setting {
 public:
  Setting(const char* name, const char* value);
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

// ---- Bare ranks, which make and end their own communicators ----

struct Seat {
  int rank = 0;
  int ranks = 1;
  tuttiUniqueId id{};  // fresh for each run, and made by the test's own process
};
using SeatBody = std::function<void(const Seat&)>;

// The host that the rank pretends to be on, if any. TUTTI_TEST_HOSTS=aab puts ranks 0 and 1 on host a, rank 2
// on b, rank 3 on a again, and so on. on_ranks follows it.
std::string host_of(int rank);
tuttiResult_t init_on_host(const std::string& host, tuttiComm_t* comm, const Seat& seat,
                           tuttiConfig_t* config = nullptr);

void on_threads(int ranks, const SeatBody& body);

// Neither threads nor CUDA survive fork, so each rank executes the program anew. It runs the current test
// from the top, skips the earlier runs of this header, runs the body and exits. So the test must take the
// same path whatever those runs did, and a body's writes to captured variables stay in its process.
void on_processes(int ranks, const SeatBody& body);

// on_processes for ranks that are meant to die. Gives each rank's end: 0 if its body returned with no
// failure, minus the signal that killed it, or else a positive number.
std::vector<int> ends_of_processes(int ranks, const SeatBody& body);

// ---- Ranks with a communicator, under one body for every layout ----

enum class Layout : std::uint8_t { threads, processes, one_thread };
std::ostream& operator<<(std::ostream& out, Layout layout);

struct Member {
  int rank = 0;
  tuttiComm_t comm = nullptr;  // destroyed after the body, unless the body has set it to nullptr
};

// The ranks that the calling thread drives: all of them under Layout::one_thread, and otherwise one.
struct Team {
  int ranks = 1;
  std::vector<Member> members;

  // Makes each member's calls, in one group if there are several members. Gives the first error.
  tuttiResult_t together(const std::function<tuttiResult_t(Member&)>& calls);
};

using Configure = std::function<void(int rank, tuttiConfig_t& config)>;
void on_ranks(Layout layout, int ranks, const std::function<void(Team&)>& body,
              const Configure& configure = {});

}  // namespace tutti::test
