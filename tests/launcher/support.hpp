#pragma once

#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <netinet/in.h>

#include <filesystem>
#include <list>
#include <numeric>

#include "tests/bench/command.hpp"
#include "tests/skip.hpp"

namespace tutti::test {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// `out` is what all the ranks of `times` runs of launched_rank have printed.
inline void expect_ranks_met(const std::string& out, int ranks, int times = 1) {
  EXPECT_EQ(occurrences(out, " got "), 4 * ranks * times) << out;
  std::vector<int> values(ranks);
  for (int number = 1; number <= 4; ++number) {
    std::iota(values.begin(), values.end(), 10 * number);
    for (int rank = 0; rank < ranks; ++rank)
      EXPECT_EQ(occurrences(out, fmt::format("rank {} got {}\n", rank, fmt::join(values, " "))), times)
          << out;
  }
}

// Holds a loopback port, at which nothing listens. Tutti's listeners may share it.
struct ReservedPort {
  ReservedPort() {
    const int on = 1;
    setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t length = sizeof address;
    checked(bind(holder.get(), reinterpret_cast<sockaddr*>(&address), length), "bind");
    checked(getsockname(holder.get(), reinterpret_cast<sockaddr*>(&address), &length), "read the port");
    number = ntohs(address.sin_port);
  }
  Descriptor holder{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  int number = 0;
};

class Launching : public testing::Test {
 protected:
  Launching() {
    setenv("TUTTI_SOCKET_IFNAME", "lo", 1);
    setenv("TUTTI_TIMEOUT", "120", 1);
    std::string name = testing::TempDir() + "tutti-launch-XXXXXX";
    folder = mkdtemp(name.data());
  }
  ~Launching() override { std::filesystem::remove_all(folder); }

  // Starts launched_rank with settings in which {0} is the rank, {1} the port, and {2} the folder.
  Command& start(int rank, const std::string& settings) {
    return started.emplace_back(
        RANK_PATH, Words{},
        words_of(fmt::format(fmt::runtime(settings), rank, port.number, folder.string())));
  }

  // The joint output of all that have been started, which must succeed.
  std::string finish_all() {
    std::string out;
    for (Command& command : started) {
      const Outcome outcome = command.finish();
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      out += outcome.out;
    }
    started.clear();
    return out;
  }

  // Rank 0 comes last.
  void expect_job_to_meet(int ranks, const std::string& settings) {
    SCOPED_TRACE(settings);
    for (int rank = ranks - 1; rank >= 0; --rank) start(rank, settings);
    expect_ranks_met(finish_all(), ranks);
  }

  std::string refusal(int rank, const std::string& settings) {
    const Outcome outcome = start(rank, settings).finish();
    started.pop_back();
    EXPECT_EQ(outcome.status, 1) << settings;
    return outcome.err;
  }

  const ReservedPort port;  // it also keeps this job's name apart from those of other tests
  std::filesystem::path folder;
  std::list<Command> started;
};

inline const std::string kSecret = " TUTTI_SECRET=00112233445566778899aabbccddeeff";

}  // namespace tutti::test
