#pragma once

// Marks code that both the host and the GPU kernel run.
#ifdef __CUDACC__
#define TUTTI_PORTABLE __host__ __device__ __forceinline__
#else
#define TUTTI_PORTABLE inline
#endif
