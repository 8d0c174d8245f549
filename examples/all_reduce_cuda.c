/* One thread drives a rank on each GPU, and all end up with the sums. With one GPU, two ranks share it.
 *
 *   $ build/bin/example_all_reduce_cuda
 *   rank 0: 1111 2222 3333 4444
 *   ...
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "tutti.h"

enum { MOST_RANKS = 4, COUNT = 4 };

static void check(tuttiResult_t result) {
  if (result == tuttiSuccess) return;
  fprintf(stderr, "%s\n", tuttiGetLastError(NULL));
  exit(EXIT_FAILURE);
}

static void check_cuda(cudaError_t result) {
  if (result == cudaSuccess) return;
  fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(result));
  exit(EXIT_FAILURE);
}

int main(void) {
  int gpus = 0;
  check_cuda(cudaGetDeviceCount(&gpus));
  int ranks = gpus < 2 ? 2 : gpus;
  if (ranks > MOST_RANKS) ranks = MOST_RANKS;

  int devices[MOST_RANKS];
  void* buffers[MOST_RANKS];
  cudaStream_t streams[MOST_RANKS];
  int values[COUNT];
  for (int rank = 0, scale = 1; rank < ranks; ++rank, scale *= 10) {
    for (int i = 0; i < COUNT; ++i) values[i] = (i + 1) * scale;
    devices[rank] = rank % gpus;
    check_cuda(cudaSetDevice(devices[rank]));
    check_cuda(cudaStreamCreate(&streams[rank]));
    check_cuda(cudaMalloc(&buffers[rank], sizeof values));
    check_cuda(cudaMemcpy(buffers[rank], values, sizeof values, cudaMemcpyHostToDevice));
  }
  tuttiComm_t comms[MOST_RANKS];
  check(tuttiCommInitAll(comms, ranks, devices));

  /* A thread that drives several ranks makes their calls in one group. They are enqueued on the streams. */
  check(tuttiGroupStart());
  for (int rank = 0; rank < ranks; ++rank)
    check(
        tuttiAllReduce(buffers[rank], buffers[rank], COUNT, tuttiInt, tuttiSum, comms[rank], streams[rank]));
  check(tuttiGroupEnd());

  for (int rank = 0; rank < ranks; ++rank) {
    check_cuda(cudaSetDevice(devices[rank]));
    check_cuda(cudaStreamSynchronize(streams[rank]));
    /* A kernel that fails still ends, so ask before trusting its output. */
    tuttiResult_t outcome;
    check(tuttiCommGetAsyncError(comms[rank], &outcome));
    check(outcome);
    check_cuda(cudaMemcpy(values, buffers[rank], sizeof values, cudaMemcpyDeviceToHost));
    printf("rank %d: %d %d %d %d\n", rank, values[0], values[1], values[2], values[3]);
  }

  for (int rank = 0; rank < ranks; ++rank) {
    check(tuttiCommDestroy(comms[rank]));
    check_cuda(cudaFree(buffers[rank]));
    check_cuda(cudaStreamDestroy(streams[rank]));
  }
  return EXIT_SUCCESS;
}
