#include "transport/rdma/handshake.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

#include "transport/rdma/link.hpp"

namespace tutti::rdma {
namespace {

using std::chrono::steady_clock;

// A queue pair's ACK timeout may be minutes long, so lost test data is sent again on a new queue pair. Each
// try waits about a second, for the address lookup or for the data.
constexpr int kTries = 3;
constexpr int kRoundsForData = 10;
constexpr std::chrono::milliseconds kRound{100};

// One end's result of a step. Of the two ends' states, the later in this list decides.
struct StepResult {
  enum class State : std::uint32_t { done, unanswered, failed };
  State state = State::unanswered;
  std::array<char, 512> error{};
};

template <typename Step>
StepResult result_of(const Step& step) try {
  step();
  return {StepResult::State::done};
} catch (const std::exception& error) {
  StepResult result{dynamic_cast<const NoAnswer*>(&error) ? StepResult::State::unanswered
                                                          : StepResult::State::failed};
  std::string_view(error.what()).copy(result.error.data(), result.error.size() - 1);
  return result;
}

// Does a step at both ends, and repeats it while it is unanswered. The ends exchange results after each
// round, so an end that is merely slow does not fail the other's step, and a rank that is ending can leave.
template <typename Step>
void at_both_ends(SetupSocket& setup, int rounds, const Step& step) {
  using enum StepResult::State;
  StepResult mine;
  StepResult theirs;
  for (int round = 0; round < rounds && std::max(mine.state, theirs.state) == unanswered; ++round) {
    const auto start = steady_clock::now();
    if (mine.state == unanswered) mine = result_of(step);
    if (mine.state == unanswered) std::this_thread::sleep_until(start + kRound);
    theirs = setup.exchange(mine);
  }
  const StepResult::State worst = std::max(mine.state, theirs.state);
  if (worst == done) return;
  theirs.error.back() = 0;
  const std::string why = mine.state == worst
                              ? mine.error.data()
                              : fmt::format("rank {} says: {}", setup.peer, theirs.error.data());
  if (worst == unanswered) throw NoAnswer(why);
  throw Error(tuttiSystemError, why);
}

// Each end writes several packets of the full size to the other.
void test_with_data(SetupSocket& setup, QueuePair& pair) {
  const std::size_t half = link_bytes(setup.slot_bytes) / 2;
  const std::span sample(pair.memory() + half, std::min<std::size_t>(half, 12 << 10));
  for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = static_cast<std::byte>(i % 251 + 1);
  const QueuePair::WrId wr_id = pair.write(half, 0, sample.size(), 0);
  const auto arrived = [&] { return pair.done(wr_id) && !pair.immediates().empty(); };
  at_both_ends(setup, kRoundsForData, [&] {
    const auto end = steady_clock::now() + kRound;
    for (Waits waits; pair.arm(waits), !arrived() && steady_clock::now() < end;) waits.sleep();
    if (!arrived()) throw NoAnswer("the test data did not arrive.");
    if (std::memcmp(pair.memory(), sample.data(), sample.size()) != 0)
      fail(tuttiSystemError, "the test data arrived corrupted.");
  });
  pair.immediates().clear();
}

}  // namespace

std::unique_ptr<QueuePair> connect_queue_pair(SetupSocket& setup,
                                              const std::function<const Device&()>& open_device,
                                              const Gid& mine, const Gid& theirs,
                                              const NetworkOptions& options) {
  for (int tries = 1;; ++tries) {
    try {
      std::unique_ptr<QueuePair> pair;
      at_both_ends(setup, 1,
                   [&] { pair = std::make_unique<QueuePair>(open_device(), link_bytes(setup.slot_bytes)); });
      const QueuePair::QpInfo peer = setup.exchange(pair->info());
      at_both_ends(setup, 1, [&] { pair->connect(mine, theirs, peer, options); });
      test_with_data(setup, *pair);
      return pair;
    } catch (const NoAnswer&) {
      if (tries == kTries) throw;
    }
  }
}

}  // namespace tutti::rdma
