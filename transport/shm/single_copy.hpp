// Reads another process's memory with process_vm_readv, which Linux allows between processes that may trace
// each other. MPI libraries know this as cross memory attach.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::shm {

// Tells a link's receiver how to read the sender's buffers, and holds its answer. It lies in shared memory
// that starts as zeros. The first message that needs it publishes it.
struct SingleCopyOffer {
  // A receiver that cannot read refuses. The sender then copies what it has sent into the FIFO, and withdraws
  // the offer.
  enum class State : std::uint32_t { open, refused, withdrawn };
  std::atomic<State> state;  // release/acquire: `withdrawn` publishes those copies
  pid_t pid;
  // A pid may name another process in the receiver's namespace, or after the sender's death. Only the sender
  // has this random token at that address.
  std::uint64_t* token_address;
  std::uint64_t token;

  // Fills `to` from the sender's address `from`. Returns false if that failed, or read another process.
  [[nodiscard]] bool read(std::span<std::byte> to, std::uintptr_t from) const {
    std::uint64_t found = ~token;
    const std::array<iovec, 2> here{{{&found, sizeof found}, {to.data(), to.size()}}};
    const std::array<iovec, 2> there{
        {{token_address, sizeof token},
         {reinterpret_cast<void*>(from), to.size()}}};  // NOLINT(performance-no-int-to-ptr)
    return process_vm_readv(pid, here.data(), 2, there.data(), 2, 0) ==
               static_cast<ssize_t>(sizeof token + to.size()) &&
           found == token;
  }
};

}  // namespace tutti::shm
