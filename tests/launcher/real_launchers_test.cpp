// A program and `tutti bench` under the real launchers, which talk over loopback alone.
#include "tests/launcher/support.hpp"

namespace tutti::test {
namespace {

const std::string kBench =
    COMMAND_PATH " bench all_reduce --memory host -b 1K -e 1K --algo ring" + std::string(kBriefly);

void expect_one_table(const Outcome& outcome, const std::string& header, const std::string& transport) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(occurrences(outcome.out, "# Tutti"), 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr(header), testing::ContainsRegex("ring +" + transport + " +0\n")));
}

class UnderLauncher : public Launching {
 protected:
  void need(const std::string& path, const std::string& options) {
    program_ = path;
    options_ = words_of(options);
    if (access(path.c_str(), X_OK) != 0) SKIP_FOR_LACK_OF(path);
  }

  // Each rank runs the shell script.
  Command& launch(const std::string& options, const std::string& script, const std::string& settings = "") {
    Words arguments = options_;
    for (const std::string& word : words_of(options + " /bin/sh -c")) arguments.push_back(word);
    arguments.push_back(script);
    return started.emplace_back(program_, arguments, words_of(settings));
  }

 private:
  std::string program_;
  Words options_;
};

const std::string kTwiceThenBench = RANK_PATH " && " RANK_PATH " && " + kBench + " -n 3";

class OpenMpi : public UnderLauncher {
  void SetUp() override {
    need("/usr/bin/mpirun.openmpi", "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo");
  }
};

TEST_F(OpenMpi, RunsProgramsOneAfterAnotherWithNoSetting) {
  const Outcome outcome = launch("-n 3", kTwiceThenBench).finish();
  expect_ranks_met(outcome.out, 3, 2);
  expect_one_table(outcome, "Started by Open MPI on 1 host.", "shm");
}

TEST_F(OpenMpi, IsFollowedInsideAContainerOfOneTask) {
  expect_ranks_met(launch("-n 3", RANK_PATH, "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1").finish().out, 3);
}

class Mpich : public UnderLauncher {
  void SetUp() override { need("/usr/bin/mpirun.mpich", "-launcher fork -iface lo"); }
};
const std::string kTwoHydraHosts = "-hosts 127.0.0.1:2,127.0.0.2:1 -n 3";

TEST_F(Mpich, RunsProgramsOneAfterAnotherWithNoSetting) {
  const Outcome outcome = launch("-n 3", kTwiceThenBench).finish();
  expect_ranks_met(outcome.out, 3, 2);
  expect_one_table(outcome, "Started by MPICH on 1 host.", "shm");
}

TEST_F(Mpich, DoesNotMergeJobsThatAScriptMakesOfItsRanks) {
  const ReservedPort second;
  const std::string script =
      fmt::format("RANK=$((PMI_RANK % 2)) WORLD_SIZE=2 MASTER_PORT=$((PMI_RANK < 2 ? {} : {})) " RANK_PATH,
                  port.number, second.number);
  // MPICH may drop the output of ranks that exit with an error.
  const Outcome outcome = launch("-n 4", script + " || true").finish();
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("WORLD_SIZE is 2, but MPICH has started 4 ranks"),
                                 HasSubstr("unset RANK and WORLD_SIZE"), HasSubstr("set LOCAL_WORLD_SIZE")));
  expect_ranks_met(launch("-n 4", script, "LOCAL_WORLD_SIZE=2").finish().out, 2, 2);
}

TEST_F(Mpich, MakesNoLoneRanksWithPmiPortOrInsideATorchrunOfOne) {
  for (const auto& [options, settings, words] : std::initializer_list<std::array<std::string, 3>>{
           {"-pmi-port -n 2", "", "without -pmi-port"},
           {"-n 2", "TORCHELASTIC_RUN_ID=none", "PMI_SIZE is 2"}}) {
    const Outcome outcome = launch(options, RANK_PATH " || true", settings + " RANK=0 WORLD_SIZE=1").finish();
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
}

TEST_F(Mpich, SpansHostsWithNoSetting) {
  const Outcome outcome = launch(kTwoHydraHosts, RANK_PATH).finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  expect_ranks_met(outcome.out, 3);
  expect_one_table(launch(kTwoHydraHosts, "TUTTI_HOSTID=$MPI_LOCALNRANKS " + kBench).finish(),
                   "rank 2: host 1, pid", "shm.tcp");
}

TEST_F(Mpich, ASecretGuardsTheIdThatPmiCarries) {
  // Hydra ends the other ranks only if one dies of a signal.
  const Outcome outcome =
      launch(kTwoHydraHosts, "[ $PMI_RANK != 2 ] || unset TUTTI_SECRET; " RANK_PATH " || kill $$", kSecret)
          .finish();
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("rank 2 has no TUTTI_SECRET"));
  expect_ranks_met(launch(kTwoHydraHosts, RANK_PATH, kSecret).finish().out, 3);
}

TEST_F(Mpich, LeavesPmiOpenForMpiToEndAtExit) {
  const Outcome outcome = launch(kTwoHydraHosts, RANK_PATH " --beside-mpi").finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  expect_ranks_met(outcome.out, 3);
}

TEST_F(Mpich, SaysWhatToDoWhenAnEarlierProgramHasEndedPmi) {
  const Outcome outcome = launch(kTwoHydraHosts, RANK_PATH " && " RANK_PATH).finish();
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("TUTTI_ID_FILE"));
}

TEST_F(Mpich, BenchFailsOnAnotherSizeOnPlansThatDifferAndOnABadFile) {
  for (const auto& [options, words] : std::initializer_list<std::pair<std::string, std::string>>{
           {" -n 4", "-n is 4, but MPICH has started 2 ranks"},
           {" --one-process", "--one-process cannot go with MPICH"},
           {" -e $((PMI_RANK + 1))K",
            "rank 0 plans 1 rows of up to 1024 bytes in host memory, rank 1 plans 2"},
           {" --json " + folder.string(), "rank 0: cannot write --json"}}) {
    const Outcome outcome = launch("-n 2", kBench + options).finish();
    EXPECT_NE(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
}

TEST_F(Mpich, DoctorReportsEveryHostAndLinkOnce) {
  const std::string out = launch(kTwoHydraHosts,
                                 "TUTTI_HOSTID=$MPI_LOCALNRANKS; export TUTTI_HOSTID; [ $PMI_RANK != 2 ] || "
                                 "ulimit -n 70; " COMMAND_PATH " doctor")
                              .finish()
                              .out;
  EXPECT_EQ(occurrences(out, "Topology"), 1);
  EXPECT_THAT(out, testing::ContainsRegex("Host 1: .* shm, tcp.*\nProblem: a process may open 70 files"));
  EXPECT_THAT(out, testing::ContainsRegex(
                       "0 and 1 +within a host .*\n +0 and 2 +between hosts .*\n +1 and 2 +between"));
}

#if !SANITIZED
// Hydra stands in for the PMI server of `srun --mpi=pmi2`.
TEST_F(Mpich, AsSlurmLeavesPmiToAProgramsMpi) {
  const std::string as_slurm =
      "unset MPI_LOCALNRANKS; SLURM_PROCID=$PMI_RANK SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=2 ";
  expect_ranks_met(launch(kTwoHydraHosts, as_slurm + RANK_PATH).finish().out, 3);
  EXPECT_THAT(launch(kTwoHydraHosts, as_slurm + "LD_PRELOAD=libmpich.so.12 " RANK_PATH).finish().err,
              AllOf(HasSubstr("started by Slurm"), HasSubstr("TUTTI_SECRET")));
}

class Torchrun : public UnderLauncher {
  void SetUp() override {
    const char* cache = std::getenv("XDG_CACHE_HOME");
    const char* home = std::getenv("HOME");
    need(fmt::format("{}/tutti/torch/bin/torchrun",
                     cache ? cache : fmt::format("{}/.cache", home ? home : "")),
         "--no-python --local-addr 127.0.0.1");
  }
};

TEST_F(Torchrun, NeedsNoSettingAndRestartsAfterARankFailsDuringInit) {
  const Outcome outcome = launch("--standalone --nproc-per-node 3 --max-restarts 1",
                                 "[ $TORCHELASTIC_RESTART_COUNT$RANK != 02 ] && " + kTwiceThenBench)
                              .finish();
  expect_ranks_met(outcome.out, 3, 2);
  expect_one_table(outcome, "Started by torchrun on 1 host.", "shm");
}

TEST_F(Torchrun, SpansHostsWithASecret) {
  const ReservedPort id_server;
  for (const int node : {1, 0}) {
    launch(
        fmt::format("--nnodes 2 --node-rank {} --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {}",
                    node, port.number),
        RANK_PATH " && " + kBench + " -n 4",
        fmt::format("TUTTI_HOSTID={} TUTTI_ROOT=127.0.0.1:{}{}", node, id_server.number, kSecret));
  }
  const std::string out = finish_all();
  expect_ranks_met(out, 4);
  expect_one_table({0, out, ""}, "Started by torchrun on 2 hosts.", "shm.tcp");
}
#endif

}  // namespace
}  // namespace tutti::test
