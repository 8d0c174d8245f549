// What the C boundary keeps in: exceptions of any type, and a communicator that another thread ends.
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <future>

#include "src/api/create.hpp"
#include "tests/conformance/ranks.hpp"

namespace tutti::test {
namespace {

struct NotAnException {};

TEST(Boundary, TurnsAnExceptionOfAnyTypeIntoAResult) {
  EXPECT_EQ(api::guarded("tuttiThing", [] { throw NotAnException(); }), tuttiInternalError);
  EXPECT_THAT(tuttiGetLastError(nullptr), testing::StartsWith("tuttiThing: an exception of unknown type"));
}

TEST(Boundary, KeepsAnExceptionOfAnyTypeFromAnInitInTheBackground) {
  Settings settings = api::default_settings();
  settings.blocking = false;
  tuttiComm_t comm = tuttiComm::make(
      [](const Settings&) -> std::unique_ptr<Communicator> { throw NotAnException(); }, settings, nullptr);
  tuttiResult_t state = tuttiInProgress;
  while (state == tuttiInProgress) ASSERT_OK(tuttiCommGetAsyncError(comm, &state));
  EXPECT_EQ(state, tuttiInternalError);
  EXPECT_OK(tuttiCommDestroy(comm));
}

// From now on membarrier's query fails, and its other commands end as `otherwise` says.
void refuse_membarrier(unsigned otherwise) {
  std::array<sock_filter, 7> program = {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 4),
                                         BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
                                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MEMBARRIER_CMD_QUERY, 0, 1),
                                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                                         BPF_STMT(BPF_RET | BPF_K, otherwise),
                                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{program.size(), program.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

void abort_during_calls(tuttiComm_t comm) {
  std::promise<void> has_called;
  const std::jthread caller([&] {
    const int input = 7;
    int output = 0;
    const auto call = [&] { return tuttiAllReduce(&input, &output, 1, tuttiInt32, tuttiSum, comm, nullptr); };
    EXPECT_OK(call());
    EXPECT_EQ(output, 7);
    has_called.set_value();
    while (call() == tuttiSuccess) {
    }
    EXPECT_EQ(call(), tuttiInvalidArgument);
  });
  has_called.get_future().wait();
  EXPECT_OK(tuttiCommAbort(comm));
}

TEST(Abort, DoesNotRelyOnMembarrierWhereTheSystemLacksIt) {
  on_processes(1, [](const Seat& seat) {
    refuse_membarrier(SECCOMP_RET_KILL_PROCESS);
    tuttiComm_t comm = nullptr;
    ASSERT_OK(tuttiCommInitRank(&comm, 1, seat.id, 0));
    abort_during_calls(comm);
  });
}

TEST(Abort, WorksInASandboxThatWasEnteredAfterInit) {
  on_processes(1, [](const Seat& seat) {
    tuttiComm_t comm = nullptr;
    ASSERT_OK(tuttiCommInitRank(&comm, 1, seat.id, 0));
    refuse_membarrier(SECCOMP_RET_ERRNO | EPERM);
    abort_during_calls(comm);
  });
}

}  // namespace
}  // namespace tutti::test
