#pragma once

namespace tutti::nccl {

// NCCL takes GPU 0 if the thread has chosen none, where Tutti would take no GPU. So this makes one current,
// if the machine has any. Throws if it has one that cannot be used.
void take_current_gpu();

}  // namespace tutti::nccl
