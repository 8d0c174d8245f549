// tuttiCommInitFromEnv, with the variables that each launcher documents.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <fstream>
#include <set>
#include <thread>

#include "src/bootstrap/launcher/job.hpp"
#include "tests/hosts/on_two_hosts.hpp"
#include "tests/launcher/support.hpp"
#include "tests/other_user.hpp"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using Rendezvous = Launching;

const std::string kSlurm =
    "SLURM_PROCID={0} SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=3 SLURM_JOB_ID={1} SLURM_STEP_ID=0 "
    "SLURM_STEP_NODELIST=node[1-3]";
const std::string kSlurmOnOneHost = kSlurm + " SLURM_STEP_NUM_NODES=1";
const std::string kSlurmOnThreeHosts = kSlurm + " SLURM_STEP_NUM_NODES=3 TUTTI_HOSTID={0}";
const std::string kOpenMpiOnThreeHosts =
    "OMPI_COMM_WORLD_RANK={0} OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=0 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=1 "
    "PMIX_NAMESPACE={1} TUTTI_HOSTID={0}";
const std::string kOpenMpiOnOneHost =
    "OMPI_COMM_WORLD_RANK={0} OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_NAMESPACE={1}";
const std::string kByFile = kOpenMpiOnThreeHosts + " TUTTI_ID_FILE={2}/id";
const std::string kBySecret = kOpenMpiOnThreeHosts + kSecret + " TUTTI_ROOT=localhost:{1}";

void await_file(const fs::path& path) {
  for (int naps = 0; naps < 60'000 && !fs::exists(path); ++naps)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

TEST_F(Rendezvous, NoLauncherOrOnlyAShellInsideSlurmGivesALoneRank) {
  expect_job_to_meet(1, "");
  expect_job_to_meet(1, "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=7");
  expect_job_to_meet(1, "SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=1");
}

TEST_F(Rendezvous, ALauncherThatStartsOneProcessGivesALoneRank) {
  expect_job_to_meet(1, "RANK=0 WORLD_SIZE=1 JOB_COMPLETION_INDEX=3");
  expect_job_to_meet(1, "WORLD_SIZE=1");
  expect_job_to_meet(1, "RANK=first");
  expect_job_to_meet(1, "PMIX_RANK=0 OMPI_MCA_ess=singleton");
  expect_job_to_meet(1, "PMIX_RANK=0 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 SLURM_NTASKS=8");
  expect_job_to_meet(1, kSlurmOnOneHost + " SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 RANK=0 WORLD_SIZE=1");
  expect_job_to_meet(1, "PMIX_RANK=2 TORCHELASTIC_RUN_ID=none RANK=0 WORLD_SIZE=1");
}

TEST_F(Rendezvous, ALauncherOfOneRankBesideALargerOneIsAnErrorWhoseRemediesWork) {
  const std::string torchrun = " TORCHELASTIC_RUN_ID=none RANK=0 WORLD_SIZE=1 LOCAL_WORLD_SIZE=1";
  for (const auto& [larger, sizes] : std::initializer_list<std::pair<std::string, std::string>>{
           {kOpenMpiOnOneHost, "OMPI_COMM_WORLD_SIZE"},
           {"PMI_RANK=0 PMI_SIZE=3 MPI_LOCALNRANKS=3", "PMI_SIZE and MPI_LOCALNRANKS"},
           {kSlurmOnOneHost, "SLURM_STEP_NUM_TASKS"}}) {
    EXPECT_THAT(refusal(0, larger + torchrun),
                AllOf(HasSubstr("only rank started by torchrun"), HasSubstr("unset RANK and WORLD_SIZE"),
                      HasSubstr("alone, unset " + sizes + ".")));
  }
  expect_job_to_meet(3, kOpenMpiOnOneHost + torchrun + " RANK= WORLD_SIZE=");
  expect_job_to_meet(1, kOpenMpiOnOneHost + torchrun + " OMPI_COMM_WORLD_SIZE=");
  EXPECT_THAT(refusal(0, kSlurmOnOneHost + " OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1"),
              HasSubstr("SLURM_STEP_NUM_TASKS is 3, but this process is the only rank started by Open MPI"));
}

TEST_F(Rendezvous, ASignOfOtherRanksIsAnErrorAndNeverALoneRank) {
  for (const std::string settings :
       {"RANK=0", "RANK=1", "WORLD_SIZE=8", "LOCAL_WORLD_SIZE=8", "PMIX_RANK=0", "PMIX_RANK=3", "PMI_SIZE=2",
        "PMI_ID=1", "OMPI_COMM_WORLD_RANK=1", "SLURM_PROCID=1", "JOB_COMPLETION_INDEX=0", "PALS_RANKID=2",
        "MV2_COMM_WORLD_SIZE=2", "PMIX_RANK=0 RANK=0 WORLD_SIZE=1", "SLURM_NTASKS=2 SLURM_PROCID=0",
        "SLURM_NTASKS=2 SLURM_PROCID=0 SLURM_JOB_ID=7 SLURM_STEP_ID=0",
        "PMIX_RANK=3 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1"}) {
    const std::string variable = settings.substr(0, settings.find('='));
    EXPECT_THAT(refusal(0, settings),
                AllOf(HasSubstr("init: " + variable + " is "), HasSubstr("Set RANK and WORLD_SIZE"),
                      HasSubstr("unset " + variable)));
  }
}

TEST_F(Rendezvous, AContainersVariablesDoNotHideTheLauncherInside) {
  const std::string container = " MASTER_ADDR=node1 MASTER_PORT=61000 LOCAL_RANK=0 RANK=0";
  for (const char* world :
       {" WORLD_SIZE=1", " WORLD_SIZE=3", " WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0",
        " WORLD_SIZE=8 SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=0"})
    expect_job_to_meet(3, kOpenMpiOnOneHost + container + world);
  expect_job_to_meet(3, kSlurmOnOneHost + container + " WORLD_SIZE=1");
}

TEST_F(Rendezvous, ACopyOfSlurmsVariablesDoesNotHideThatTheJobIsOnOneHost) {
  expect_job_to_meet(3, kSlurmOnOneHost + " RANK={0} WORLD_SIZE=3 MASTER_ADDR=node1 MASTER_PORT=61000");
}

TEST_F(Rendezvous, RanksThatAScriptNumbersUnderALauncherKeepTheirNumbers) {
  const std::string script = " RANK={0} MASTER_ADDR=localhost MASTER_PORT={1} WORLD_SIZE=";
  expect_job_to_meet(2, kSlurmOnOneHost + script + "2");
  expect_job_to_meet(3, kSlurmOnOneHost + " SLURM_PROCID=1" + script + "3");
  expect_job_to_meet(4, kOpenMpiOnOneHost + " OMPI_COMM_WORLD_RANK=0" + script + "4");
}

TEST_F(Rendezvous, OneHostNeedsNoSetting) {
  expect_job_to_meet(3, kSlurmOnOneHost);
  expect_job_to_meet(3, kSlurmOnOneHost + " TUTTI_HOSTID={0}");
  expect_job_to_meet(2, "RANK={0} WORLD_SIZE='2' MASTER_ADDR=localhost MASTER_PORT={1}");
}

TEST_F(Rendezvous, TheInnermostLauncherCounts) {
  expect_job_to_meet(2, kOpenMpiOnThreeHosts + " " + kSlurmOnThreeHosts +
                            " RANK={0} WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_PORT={1}");
}

TEST_F(Rendezvous, JobsSideBySideKeepApart) {
  for (const int rank : {1, 0}) {
    start(rank, kSlurmOnOneHost + " SLURM_STEP_NUM_TASKS=2");
    start(rank, kSlurmOnOneHost + " SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=1");
  }
  expect_ranks_met(finish_all(), 2, 2);
}

TEST_F(Rendezvous, SeveralHostsNeedASecretOrAFileAndAreToldSo) {
  for (const int rank : {0, 1}) {
    EXPECT_THAT(refusal(rank, kSlurmOnThreeHosts),
                AllOf(HasSubstr("3 ranks started by Slurm"), HasSubstr("TUTTI_ID_FILE"),
                      HasSubstr("TUTTI_SECRET"), Not(HasSubstr("TUTTI_ROOT"))));
    EXPECT_THAT(refusal(rank, kOpenMpiOnThreeHosts + kSecret), HasSubstr("rank 0's host in TUTTI_ROOT"));
  }
}

TEST_F(Rendezvous, RanksAreCalledTorchrunsOnlyIfItStartedThem) {
  EXPECT_THAT(refusal(0, "RANK=0 WORLD_SIZE=2"), HasSubstr("started by RANK and WORLD_SIZE"));
  EXPECT_THAT(refusal(0, "RANK=0 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none"), HasSubstr("started by torchrun"));
}

TEST_F(Rendezvous, ASecretJoinsHosts) { expect_job_to_meet(3, kBySecret); }

TEST_F(Rendezvous, ARankWithAnotherSecretIsRefusedAndHarmsNobody) {
  start(0, kBySecret);
  EXPECT_THAT(refusal(1, kBySecret + kSecret + "0"),
              AllOf(HasSubstr("same TUTTI_SECRET"), Not(HasSubstr("00112233"))));
  EXPECT_THAT(refusal(0, kBySecret), HasSubstr("which is taken. Name another in TUTTI_ROOT"));
  start(1, kBySecret);
  start(2, kBySecret);
  expect_ranks_met(finish_all(), 3);
}

TEST_F(Rendezvous, ASecretAlsoGuardsAJobThatMeetsOnOneHostOrByAFile) {
  for (const std::string& settings : {kOpenMpiOnOneHost, kByFile}) {
    start(0, settings + kSecret);
    EXPECT_THAT(refusal(1, settings), HasSubstr("rank 1 has no TUTTI_SECRET"));
    EXPECT_THAT(refusal(1, settings + kSecret + "0"), HasSubstr("rank 1 has another TUTTI_SECRET"));
    start(1, settings + kSecret);
    start(2, settings + kSecret);
    expect_ranks_met(finish_all(), 3);
  }
}

TEST_F(Rendezvous, ARankIsToldIfOnlyOneSideHasASecretAndARoot) {
  const std::string with_secret = kOpenMpiOnOneHost + kSecret + " TUTTI_ROOT=127.0.0.1:{1}";
  start(0, kOpenMpiOnOneHost);
  EXPECT_THAT(refusal(1, with_secret), HasSubstr("rank 1 has a TUTTI_SECRET, but the id was made with none"));
  started.clear();
  start(0, with_secret);
  EXPECT_THAT(refusal(1, kOpenMpiOnOneHost), HasSubstr("rank 1 has no TUTTI_SECRET"));
}

TEST_F(Rendezvous, AFileJoinsHostsAndIsGoneAfterwards) {
  expect_job_to_meet(3, kByFile);
  EXPECT_TRUE(fs::is_empty(folder));
  std::ofstream(folder / "id").flush();  // as mktemp leaves it
  expect_job_to_meet(3, kByFile);
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(Rendezvous, AFileOfAnotherKindIsLeftAlone) {
  std::ofstream(folder / "id") << "notes";
  for (const int rank : {0, 1}) {
    EXPECT_THAT(refusal(rank, kByFile), HasSubstr("holds something else"));
    EXPECT_THAT(refusal(rank, kByFile + "/../../absent/id"), HasSubstr("folder does not exist"));
    EXPECT_THAT(refusal(rank, kByFile + " TUTTI_ID_FILE={2}"), HasSubstr("not a plain file"));
  }
  EXPECT_EQ(fs::file_size(folder / "id"), 5);
}

TEST_F(Rendezvous, AMissingRankIsNamedAtTheTimeout) {
  EXPECT_THAT(refusal(2, kSlurmOnOneHost + " TUTTI_TIMEOUT=0.1"), HasSubstr("rank 2 is waiting for rank 0"));
  EXPECT_THAT(refusal(0, kSlurmOnOneHost + " TUTTI_TIMEOUT=0.1"), HasSubstr("rank 0 is waiting for rank 1"));
}

TEST_F(Rendezvous, ABadValueIsRefusedByName) {
  for (const auto& [setting, words] : std::initializer_list<std::pair<std::string, std::string>>{
           {"RANK=2 WORLD_SIZE=2", "RANK is \"2\", but must be from 0 to 1"},
           {"RANK=0 WORLD_SIZE=1025", "WORLD_SIZE is \"1025\""},
           {"OMPI_COMM_WORLD_SIZE=2x", "OMPI_COMM_WORLD_SIZE is \"2x\""},
           {"MPI_LOCALNRANKS=2 PMI_PORT=localhost:1", "without -pmi-port"},
           {"MPI_LOCALNRANKS=1 PMI_PORT=localhost:1 RANK=0 WORLD_SIZE=1", "without -pmi-port"},
           {"TUTTI_SECRET=hunter2", "TUTTI_SECRET has 7 characters"},
           {"TUTTI_ROOT=node1:http", "TUTTI_ROOT is \"node1:http\""},
           {"TUTTI_ROOT=:29400", "TUTTI_ROOT is"}}) {
    EXPECT_THAT(refusal(0, setting), AllOf(HasSubstr(words), Not(HasSubstr("hunter2"))));
  }
}

// For calls to ports that the test cannot reserve.
using RendezvousInNamespaces = OnTwoHosts<Launching>;

TEST_F(RendezvousInNamespaces, ASecretOrAFileIsAllThatTwoHostsNeed) {
  a->plug(*b, "eth0", "10.0.0.1/24 fd00::1/64", "10.0.0.2/24 fd00::2/64");
  const std::string slurm = kSlurm + " SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=10.0.0.[1-2]";
  const std::string torchrun = "RANK={0} WORLD_SIZE=3 MASTER_ADDR=fd00::1 MASTER_PORT=29500";
  for (const std::string& settings :
       {slurm + kSecret, slurm + " TUTTI_ID_FILE={2}/id", torchrun + kSecret + " TUTTI_PORT_RANGE=5000-5015",
        kOpenMpiOnThreeHosts + kSecret + " TUTTI_ROOT=[fd00::1]:5000"}) {
    SCOPED_TRACE(settings);
    for (const int rank : {1, 0, 2})
      (rank == 1 ? b : a)->inside([&] { start(rank, settings + " TUTTI_SOCKET_IFNAME="); });
    expect_ranks_met(finish_all(), 3);
  }
}

TEST_F(RendezvousInNamespaces, ARankZeroThatIsToldLocalhostIsFoundFromBothHosts) {
  a->plug(*b, "eth0", "10.0.0.1/24", "10.0.0.2/24");
  const std::string job = "RANK={0} WORLD_SIZE=3 MASTER_PORT=29500 TUTTI_SOCKET_IFNAME=" + kSecret;
  a->inside([&] {
    for (const int rank : {0, 1}) start(rank, job + " MASTER_ADDR=localhost");
  });
  b->inside([&] { start(2, job + " MASTER_ADDR=10.0.0.1"); });
  expect_ranks_met(finish_all(), 3);
}

TEST_F(RendezvousInNamespaces, RankZeroSaysSoIfItIsCalledOnAnInterfaceThatIsNotPicked) {
  a->plug(*b, "eth0", "10.0.0.1/24", "10.0.0.2/24");
  a->plug(*b, "ib0", "10.1.0.1/24", "10.1.0.2/24");
  const std::string job = "RANK={0} WORLD_SIZE=2 MASTER_ADDR=10.0.0.1 TUTTI_SOCKET_IFNAME=ib" + kSecret;
  a->inside([&] {
    EXPECT_THAT(refusal(0, job), HasSubstr("does not listen there. Give every rank TUTTI_ROOT=10.1.0.1"));
    expect_job_to_meet(2, job + " TUTTI_ROOT=localhost");
    start(0, job + " TUTTI_ROOT=10.1.0.1");
  });
  b->inside([&] { start(1, job + " TUTTI_ROOT=10.1.0.1"); });
  expect_ranks_met(finish_all(), 2);
}

// Rank 0 takes a loopback address for its own, as it does where /etc/hosts gives its name 127.0.1.1.
TEST_F(RendezvousInNamespaces, ARankSaysSoIfItCallsRankZeroOverAnInterfaceThatIsNotPicked) {
  a->plug(*b, "eth0", "10.0.0.1/24", "10.0.0.2/24");
  a->plug(*b, "ib0", "10.1.0.1/24", "10.1.0.2/24");
  const std::string job = "RANK={0} WORLD_SIZE=2 MASTER_PORT=29500 TUTTI_SOCKET_IFNAME=ib0" + kSecret;
  const std::string remedy =
      "TUTTI_SOCKET_IFNAME=\"ib0\" it listens only on those interfaces, so give every "
      "rank its address there in TUTTI_ROOT";
  const std::string warning = "TUTTI_ROOT).";  // the error at the timeout goes on after the bracket
  const auto give_up_calling = [&](const std::string& address) {
    return b->inside([&] { return refusal(1, job + " TUTTI_TIMEOUT=3 MASTER_ADDR=" + address); });
  };
  EXPECT_THAT(give_up_calling("10.1.0.1"), AllOf(HasSubstr(remedy), Not(HasSubstr(warning))));
  for (const char* own_address : {"127.0.1.1", "localhost"}) {
    a->inside([&] { start(0, job + " MASTER_ADDR=" + own_address); });
    EXPECT_THAT(give_up_calling("10.0.0.1"), AllOf(HasSubstr(remedy), HasSubstr(warning)));
    b->inside([&] { start(1, job + " MASTER_ADDR=10.1.0.1"); });
    expect_ranks_met(finish_all(), 2);
  }
}

TEST_F(RendezvousInNamespaces, RanksOfOneHostWithANetworkNamespaceEachAreToldWhatTheyNeed) {
  a->plug(*b, "eth0", "10.0.0.1/24", "10.0.0.2/24");
  const std::string job = kOpenMpiOnOneHost + " TUTTI_SOCKET_IFNAME=";
  b->inside([&] {
    EXPECT_THAT(refusal(1, job + " TUTTI_TIMEOUT=0.1"),
                HasSubstr("separate network namespaces need the same TUTTI_SECRET"));
  });
  for (const int rank : {0, 1, 2})
    (rank == 1 ? b : a)->inside([&] { start(rank, job + kSecret + " TUTTI_ROOT=10.0.0.1"); });
  expect_ranks_met(finish_all(), 3);
}

// The local addresses of the TCP sockets that listen in the calling thread's network namespace.
std::multiset<std::string> listening_addresses() {
  std::multiset<std::string> addresses;
  for (const Words& row : rows_of(run("/bin/ss", "-Hltn").out))
    addresses.insert(row.at(3).substr(0, row.at(3).rfind(':')));
  return addresses;
}

TEST_F(RendezvousInNamespaces, NothingListensBeyondThePickedInterfaces) {
  a->plug(*b, "eth0", "10.0.0.1/24 fd00::1/64", "10.0.0.2/24 fd00::2/64");
  a->plug(*b, "ib0", "10.1.0.1/24", "10.1.0.2/24");
  a->plug(*b, "ib1", "fd01::1/64", "fd01::2/64");
  b->run("ip link set ib0 down");  // so that rank 1 needs the second address of each listener
  const std::string job = "RANK={0} WORLD_SIZE=2 TUTTI_ROOT=fd01::1 TUTTI_SOCKET_IFNAME=ib" + kSecret;
  a->inside([&] {
    start(0, job);
    // These are the id server's port and the process's own.
    const std::multiset<std::string> expected{"10.1.0.1", "10.1.0.1", "[fd01::1]", "[fd01::1]"};
    for (int naps = 0; naps < 1000 && listening_addresses() != expected; ++naps)
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(listening_addresses(), expected);
  });
  b->inside([&] { start(1, job); });
  expect_ranks_met(finish_all(), 2);
}

TEST_F(RendezvousInNamespaces, AFileInUseIsRefusedAndAStaleOneIsReplaced) {
  a->inside([&] {
    start(0, kByFile);
    await_file(folder / "id");
    EXPECT_EQ(fs::status(folder / "id").permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_THAT(refusal(0, kByFile + " PMIX_NAMESPACE=other"), HasSubstr("another job is using"));
    EXPECT_THAT(refusal(1, kByFile + " PMIX_NAMESPACE=other TUTTI_TIMEOUT=0.3"),
                HasSubstr("waiting for rank 0"));
    started.clear();  // by SIGKILL
    ASSERT_TRUE(fs::exists(folder / "id"));

    fs::permissions(folder / "id", fs::perms::others_read, fs::perm_options::add);
    EXPECT_THAT(refusal(1, kByFile), HasSubstr("open to other users"));
    fs::permissions(folder / "id", fs::perms::others_read, fs::perm_options::remove);
    expect_job_to_meet(3, kByFile);
  });
}

#if !SANITIZED
// In a container of its own, another user looks like root to itself, and so comes to root's socket.
[[noreturn]] void join_from_another_users_container(const std::string& settings) {
  constexpr uid_t kOther = 12345;
  if (setresuid(kOther, kOther, kOther) != 0 || prctl(PR_SET_DUMPABLE, 1) != 0 || unshare(CLONE_NEWUSER) != 0)
    _exit(77);
  std::ofstream("/proc/self/uid_map") << fmt::format("0 {} 1", kOther);
  Words variables = words_of(settings);
  for (std::string& variable : variables) putenv(variable.data());
  tuttiComm_t comm = nullptr;
  const bool refused = tuttiCommInitFromEnv(&comm, nullptr) == tuttiSystemError &&
                       std::string(tuttiGetLastError(nullptr)).find("another user") != std::string::npos;
  _exit(refused ? 0 : 1);
}

// Joins as rank 1 of 2, and checks that the two ranks count as separate hosts.
TEST_F(RendezvousInNamespaces, UsersOfOneHostWhoShareTheSecretMeetAsSeparateHosts) {
  const std::string job =
      "RANK={0} WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=node1 MASTER_PORT=29500" + kSecret;
  a->inside([&] {
    start(0, job);
    const OtherUser other([&] {
      Words variables = words_of(fmt::format(fmt::runtime(job), 1));
      for (std::string& variable : variables) putenv(variable.data());
      tuttiComm_t comm = nullptr;
      int host = 0;
      ASSERT_EQ(tuttiCommInitFromEnv(&comm, nullptr), tuttiSuccess);
      EXPECT_EQ(tuttiCommHostIndex(comm, &host), tuttiSuccess);
      EXPECT_EQ(host, 1);
      EXPECT_EQ(tuttiCommDestroy(comm), tuttiSuccess);
    });
  });
}

TEST_F(Rendezvous, AnotherUserGetsNoIdAndTakesNoSeat) {
  start(0, kSlurmOnOneHost);
  const pid_t other = fork();
  if (other == 0)
    join_from_another_users_container(fmt::format(fmt::runtime(kSlurmOnOneHost), 1, port.number));
  int status = 0;
  waitpid(other, &status, 0);
  if (WEXITSTATUS(status) == 77) SKIP_FOR_LACK_OF("root and user namespaces");
  EXPECT_EQ(status, 0);
  start(1, kSlurmOnOneHost);
  start(2, kSlurmOnOneHost);
  expect_ranks_met(finish_all(), 3);
}
#endif

TEST(HostList, GivesItsFirstHost) {
  EXPECT_EQ(first_of_host_list("gpu[07-09,12],login1"), "gpu07");
  EXPECT_EQ(first_of_host_list("ip-10-0-[3,5]-[17-20].eu,b[1-2]"), "ip-10-0-3-17.eu");
  EXPECT_EQ(first_of_host_list("a-1,a-2"), "a-1");
}

}  // namespace
}  // namespace tutti::test
