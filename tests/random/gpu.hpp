// What the programs need of CUDA. A build without it has no GPUs, and the other functions are never called.
#pragma once

#include "tests/random/program.hpp"

namespace tutti::random_programs::gpu {

// Makes no CUDA call, so a child that is forked afterwards can still use CUDA.
bool available();

void make_current(int device);
tuttiStream_t new_stream();
// Device, pinned or managed memory. It is never freed, as that would wait for other ranks' kernels.
void* allocate(Memory memory, std::size_t bytes);
void synchronize(tuttiStream_t stream);
void copy(void* to, const void* from, std::size_t bytes, tuttiStream_t stream);

}  // namespace tutti::random_programs::gpu
