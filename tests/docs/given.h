/* What the manual's C statements take as given. */
#include <stdio.h>
#include <tutti.h>
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
extern cudaStream_t stream;
#endif

extern tuttiComm_t comm, smaller;
extern tuttiUniqueId id;
extern tuttiResult_t error, result;
extern int count, dead[], gpu, rank, ranks;
extern float *in, *out, *gradients;
void compute(void);
