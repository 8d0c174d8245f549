// NOLINTNEXTLINE(bugprone-suspicious-include): the product's kernel, for the host compiler
#include "cuda/kernel/kernel.cu"
