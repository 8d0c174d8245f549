/* Four processes each hold four numbers, and all end up with the sums.
 *
 *   $ build/bin/example_all_reduce
 *   rank 0: 1111 2222 3333 4444
 *   ...
 */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): asks for fork and pipe */

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tutti.h"

enum { RANKS = 4, COUNT = 4 };

static void check(tuttiResult_t result) {
  if (result == tuttiSuccess) return;
  fprintf(stderr, "%s\n", tuttiGetLastError(NULL));
  exit(EXIT_FAILURE);
}

static void fail(const char* what) {
  perror(what);
  exit(EXIT_FAILURE);
}

static void run_rank(int rank, tuttiUniqueId id) {
  const int scales[RANKS] = {1, 10, 100, 1000};
  int values[COUNT];
  for (int i = 0; i < COUNT; ++i) values[i] = (i + 1) * scales[rank];

  tuttiComm_t comm;
  check(tuttiCommInitRank(&comm, RANKS, id, rank));
  /* In place, on host memory, so there is no stream. */
  check(tuttiAllReduce(values, values, COUNT, tuttiInt, tuttiSum, comm, NULL));
  check(tuttiCommDestroy(comm));

  printf("rank %d: %d %d %d %d\n", rank, values[0], values[1], values[2], values[3]);
}

int main(void) {
  tuttiUniqueId id;
  int ids[2];
  if (pipe(ids) != 0) fail("pipe");

  /* Fork before the first call, as the library's threads would not survive it. */
  for (int rank = 1; rank < RANKS; ++rank) {
    const pid_t child = fork();
    if (child < 0) fail("fork");
    if (child > 0) continue;
    close(ids[1]);
    if (read(ids[0], &id, sizeof id) != sizeof id) return EXIT_FAILURE;
    run_rank(rank, id);
    return EXIT_SUCCESS;
  }

  /* One rank makes the id and hands it to the others, by any means. */
  check(tuttiGetUniqueId(&id));
  for (int rank = 1; rank < RANKS; ++rank) {
    if (write(ids[1], &id, sizeof id) != sizeof id) fail("write");
  }
  run_rank(0, id);

  int status = 0;
  while (wait(&status) > 0) {
    if (status != 0) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
