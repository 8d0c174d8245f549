// Checks a call's arguments, and finds which path its memory takes.
#pragma once

#include <cstdint>

#include "src/communicator/communicator.hpp"

namespace tutti::api {

// No buffer is larger than the address space.
inline constexpr std::uint64_t kMaxBytes = std::uint64_t{1} << 48;

struct Arguments {
  Kind kind;
  const void* sendbuff;
  void* recvbuff;
  std::size_t count;
  tuttiDataType_t datatype;
  tuttiRedOp_t op;
  int root;  // or the peer
  tuttiStream_t stream;
  bool one_buffer = false;  // tuttiBcast calls both "buff"
  std::optional<int> tag{};
  int* source = nullptr;
};

// An empty call has no memory to tell its path by, so on a GPU communicator it takes a number on both.
struct Checked {
  Operation operation;
  bool on_host = true;
  bool on_gpu = false;
  bool on_own_gpu = false;  // all its buffers are device memory of the rank's GPU
  // A group sets these two if the call's buffers overlap those of another of its calls.
  bool awaits_earlier = false;
  bool copies_input = false;
};

// Throws, naming the argument, and changes nothing.
Checked check(Communicator& communicator, const Arguments& arguments);

// Decides from a call's buffers whether it runs on the host or the GPU. `check` ends with this.
void find_path(Communicator& communicator, Checked& checked);

Checked barrier_on(Communicator& communicator);

DataType checked_type(tuttiDataType_t datatype);
void check_alignment(const void* pointer, const char* argument, DataType type);
void check_pointer(const void* buffer, const char* argument, DataType type);
void refuse_if_finalized(const Communicator& communicator);

}  // namespace tutti::api
