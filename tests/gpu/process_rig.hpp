// One rank of a process's own, with buffers that are large enough to be lent to other processes.
#pragma once

#include <cstdint>
#include <utility>

#include "tests/gpu/loan_rig.hpp"

namespace tutti::test {

enum class Source : std::uint8_t { plain, registered, library };

struct Lender : Node {
  // The buffers lie within one allocation, at offsets that differ from rank to rank.
  Lender(const Seat& seat, int gpu, Source origin, std::size_t numbers = kLoanCount)
      : Node(seat.rank, gpu), ranks(seat.ranks), count(numbers), source(origin), own(in) {
    join(seat, [](int, tuttiConfig_t& config) { config.maxCTAs = 2; });
    allocate();
  }
  ~Lender() {
    if (comm) tuttiCommAbort(std::exchange(comm, nullptr));
    free();
    in = own;
  }

  [[nodiscard]] std::size_t bytes() const { return (2 * count + 1024) * sizeof(int); }

  void allocate() {
    if (source == Source::library) {
      EXPECT_OK(tuttiMemAlloc(&memory, bytes()));
    } else {
      EXPECT_CUDA(cudaMalloc(&memory, bytes()));
    }
    in = static_cast<int*>(memory) + 64 * (rank + 1);
    out = in + count;
    if (source != Source::registered) return;
    EXPECT_OK(tuttiCommRegister(comm, in, 2 * count * sizeof(int), &handle));
    EXPECT_NE(handle, nullptr);
  }

  void deregister() { EXPECT_OK(tuttiCommDeregister(comm, std::exchange(handle, nullptr))); }

  void free() {
    if (source == Source::library) {
      EXPECT_OK(tuttiMemFree(memory));
    } else {
      EXPECT_CUDA(cudaFree(memory));
    }
    memory = nullptr;
  }

  // Through host memory.
  void meet() const {
    int token = 0;
    EXPECT_OK(tuttiAllReduce(&token, &token, 1, tuttiInt32, tuttiSum, comm, nullptr));
  }

  // With fresh input each time, so that a stale mapping shows.
  void expect_sum(const std::function<void()>& enqueue) {
    write(in, input_of(rank, count, ++round));
    enqueue();
    EXPECT_TRUE(read(out, count) == sum_of(ranks, count, round))
        << "on rank " << rank << " in round " << round;
  }
  void expect_sum() {
    expect_sum([&] { EXPECT_OK(all_reduce(count)); });
  }

  int ranks;
  std::size_t count;
  Source source;
  int* own;  // the node's
  void* memory = nullptr;
  void* handle = nullptr;
  int round = 0;
};

}  // namespace tutti::test
