/* Four processes add to a total, step by step. Rank 0 is killed half way, and the others finish without it.
 *
 *   $ build/bin/example_survive
 *   rank 1: rank 0 (host a, pid 813) died. Look for the cause in ...
 *   ...
 *   rank 1: 3 ranks finished 10 steps with total 35
 */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): asks for fork and pipe */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tutti.h"

enum { RANKS = 4, STEPS = 10 };

typedef struct {
  int step;
  int total;
} State;

static void check(tuttiResult_t result) {
  if (result == tuttiSuccess) return;
  fprintf(stderr, "%s\n", tuttiGetLastError(NULL));
  exit(EXIT_FAILURE);
}

static void fail(const char* what) {
  perror(what);
  exit(EXIT_FAILURE);
}

/* A call that fails leaves its output undefined, so the state changes only after it has succeeded. */
static tuttiResult_t take_step(tuttiComm_t comm, State* state) {
  const int one = 1;
  int sum = 0;
  const tuttiResult_t result = tuttiAllReduce(&one, &sum, 1, tuttiInt, tuttiSum, comm, NULL);
  if (result == tuttiSuccess) *state = (State){state->step + 1, state->total + sum};
  return result;
}

/* Some ranks may have finished the call that failed on others. Both numbers only grow, so all take the
 * highest. */
static tuttiResult_t catch_up(tuttiComm_t comm, State* state) {
  State furthest;
  const tuttiResult_t result = tuttiAllReduce(state, &furthest, 2, tuttiInt, tuttiMax, comm, NULL);
  if (result == tuttiSuccess) *state = furthest;
  return result;
}

static tuttiComm_t without_the_dead(tuttiComm_t comm) {
  tuttiComm_t smaller = NULL;
  tuttiResult_t result = tuttiRemoteError;
  /* A further death fails the shrink on all ranks, and the next try leaves that rank out too. */
  while (result == tuttiRemoteError) {
    int dead[RANKS];
    int count = 0;
    check(tuttiCommGetFailedRanks(comm, dead, &count));
    result = tuttiCommShrink(comm, dead, count, &smaller, NULL, TUTTI_SHRINK_ABORT);
  }
  check(result);
  check(tuttiCommDestroy(comm));
  return smaller;
}

static void run_rank(int rank, tuttiUniqueId id) {
  tuttiComm_t comm;
  check(tuttiCommInitRank(&comm, RANKS, id, rank));

  State state = {0, 0};
  while (state.step < STEPS) {
    if (rank == 0 && state.step == STEPS / 2) raise(SIGKILL);
    tuttiResult_t result = take_step(comm, &state);
    while (result == tuttiRemoteError) {
      printf("rank %d: %s\n", rank, tuttiGetLastError(comm));
      comm = without_the_dead(comm);
      result = catch_up(comm, &state);
    }
    check(result);
  }

  int ranks = 0;
  check(tuttiCommCount(comm, &ranks));
  check(tuttiCommDestroy(comm));
  printf("rank %d: %d ranks finished %d steps with total %d\n", rank, ranks, state.step, state.total);
}

int main(void) {
  tuttiUniqueId id;
  int ids[2];
  if (pipe(ids) != 0) fail("pipe");

  /* Fork before the first call, as the library's threads would not survive it. */
  for (int rank = 0; rank < RANKS; ++rank) {
    const pid_t child = fork();
    if (child < 0) fail("fork");
    if (child > 0) continue;
    close(ids[1]);
    if (read(ids[0], &id, sizeof id) != sizeof id) return EXIT_FAILURE;
    run_rank(rank, id);
    return EXIT_SUCCESS;
  }

  check(tuttiGetUniqueId(&id));
  for (int rank = 0; rank < RANKS; ++rank) {
    if (write(ids[1], &id, sizeof id) != sizeof id) fail("write");
  }

  int finished = 0;
  for (int status = 0; wait(&status) > 0;) finished += status == 0;
  return finished == RANKS - 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
