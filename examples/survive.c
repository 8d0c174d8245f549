/* Four processes add to a total, step by step. Rank 0 is killed half way. The others leave it out, take in
 * a replacement, and give that their state.
 *
 *   $ build/bin/example_survive
 *   rank 1: rank 0 (host a, pid 813) died. Look for the cause in ...
 *   ...
 *   rank 1: 4 ranks finished 10 steps with total 40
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

/* What the replacement needs to join. */
typedef struct {
  tuttiUniqueId id;
  int rank;
} Invitation;

/* The pipe to the replacement, or -1 once it has been invited. */
static int invitations = -1;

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

/* There is one replacement. If it fails to join, the survivors go on by themselves. */
static tuttiComm_t with_a_replacement(tuttiComm_t comm) {
  if (invitations < 0) return comm;
  Invitation invitation;
  int rank = 0;
  check(tuttiCommUserRank(comm, &rank));
  check(tuttiCommCount(comm, &invitation.rank));
  if (rank == 0) {
    check(tuttiCommGetUniqueId(comm, &invitation.id));
    if (write(invitations, &invitation, sizeof invitation) != sizeof invitation) fail("write");
  }
  close(invitations);
  invitations = -1;

  tuttiComm_t larger = NULL;
  const tuttiResult_t result = tuttiCommGrow(comm, invitation.rank + 1, NULL, -1, &larger, NULL);
  if (result == tuttiRemoteError) return comm;
  check(result);
  check(tuttiCommDestroy(comm));
  return larger;
}

static void run_steps(const char* name, tuttiComm_t comm, State state, int is_killed) {
  while (state.step < STEPS) {
    if (is_killed && state.step == STEPS / 2) raise(SIGKILL);
    tuttiResult_t result = take_step(comm, &state);
    while (result == tuttiRemoteError) {
      printf("%s: %s\n", name, tuttiGetLastError(comm));
      comm = with_a_replacement(without_the_dead(comm));
      result = catch_up(comm, &state);
    }
    check(result);
  }

  int ranks = 0;
  check(tuttiCommCount(comm, &ranks));
  check(tuttiCommDestroy(comm));
  printf("%s: %d ranks finished %d steps with total %d\n", name, ranks, state.step, state.total);
}

static void run_rank(int rank, tuttiUniqueId id) {
  char name[32];
  snprintf(name, sizeof name, "rank %d", rank);
  tuttiComm_t comm;
  check(tuttiCommInitRank(&comm, RANKS, id, rank));
  run_steps(name, comm, (State){0, 0}, rank == 0);
}

/* The replacement waits for an invitation, and ends without one when all ranks have ended. */
static void start_replacement(void) {
  int ends[2];
  if (pipe(ends) != 0) fail("pipe");
  const pid_t child = fork();
  if (child < 0) fail("fork");
  invitations = child > 0 ? ends[1] : -1;
  close(ends[child > 0 ? 0 : 1]);
  if (child > 0) return;

  Invitation invitation;
  if (read(ends[0], &invitation, sizeof invitation) != sizeof invitation) exit(EXIT_FAILURE);
  tuttiComm_t comm;
  State state = {0, 0};
  check(tuttiCommGrow(NULL, invitation.rank + 1, &invitation.id, invitation.rank, &comm, NULL));
  check(catch_up(comm, &state));
  printf("replacement: joined at step %d\n", state.step);
  run_steps("replacement", comm, state, 0);
  exit(EXIT_SUCCESS);
}

int main(void) {
  /* Fork before the first call, as the library's threads would not survive it. */
  start_replacement();
  tuttiUniqueId id;
  int ids[2];
  if (pipe(ids) != 0) fail("pipe");

  for (int rank = 0; rank < RANKS; ++rank) {
    const pid_t child = fork();
    if (child < 0) fail("fork");
    if (child > 0) continue;
    close(ids[1]);
    if (read(ids[0], &id, sizeof id) != sizeof id) return EXIT_FAILURE;
    run_rank(rank, id);
    return EXIT_SUCCESS;
  }

  close(invitations);
  check(tuttiGetUniqueId(&id));
  for (int rank = 0; rank < RANKS; ++rank) {
    if (write(ids[1], &id, sizeof id) != sizeof id) fail("write");
  }

  int finished = 0;
  for (int status = 0; wait(&status) > 0;) finished += status == 0;
  return finished == RANKS ? EXIT_SUCCESS : EXIT_FAILURE;
}
