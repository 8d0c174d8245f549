// What the tests of libnccl.so.2 share. They see only NVIDIA's header.
#pragma once

#include <gmock/gmock.h>
#include <nccl.h>

#include <functional>
#include <optional>
#include <thread>
#include <vector>

#define EXPECT_OK(call) EXPECT_EQ(call, ncclSuccess) << ncclGetLastError(nullptr)
#define ASSERT_OK(call) ASSERT_EQ(call, ncclSuccess) << ncclGetLastError(nullptr)
#define EXPECT_REFUSED(call, code, words)                              \
  do {                                                                 \
    EXPECT_EQ(call, code);                                             \
    EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr(words)); \
  } while (false)

#include "tests/tsan.hpp"

namespace tutti::test {

using Floats = std::vector<float>;

// Each program defines these, for host memory or for GPUs.
int device_of(int rank);
void enter_rank(int rank);
void copy_bytes(void* to, const void* from, std::size_t bytes);

// From ncclMemAlloc, on the rank's GPU if there is one.
class Buffer {
 public:
  Buffer(int rank, const Floats& values) : rank_(rank), count_(values.size()) {
    enter_rank(rank);
    EXPECT_OK(ncclMemAlloc(&memory_, count_ * sizeof(float)));
    copy_bytes(memory_, values.data(), count_ * sizeof(float));
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { EXPECT_OK(ncclMemFree(memory_)); }

  [[nodiscard]] void* get() const { return memory_; }
  // Waits for the NULL stream.
  [[nodiscard]] Floats values() const {
    Floats values(count_);
    enter_rank(rank_);
    copy_bytes(values.data(), memory_, count_ * sizeof(float));
    return values;
  }

 private:
  int rank_;
  std::size_t count_;
  void* memory_ = nullptr;
};

struct Comms : std::vector<ncclComm_t> {
  explicit Comms(int ranks) : vector(ranks) {}
  Comms(Comms&&) = default;
  ~Comms() {
    for (ncclComm_t comm : *this) ncclCommDestroy(comm);
  }
};

// One thread makes a call for each rank, in a group.
inline ncclResult_t grouped(int ranks, const std::function<ncclResult_t(int)>& call) {
  ncclGroupStart();
  for (int rank = 0; rank < ranks; ++rank) {
    enter_rank(rank);
    call(rank);
  }
  return ncclGroupEnd();
}

inline Comms make_comms(int ranks, ncclConfig_t* config = nullptr) {
  Comms comms(ranks);
  ncclUniqueId id;
  EXPECT_OK(ncclGetUniqueId(&id));
  EXPECT_OK(grouped(ranks,
                    [&](int rank) { return ncclCommInitRankConfig(&comms[rank], ranks, id, rank, config); }));
  return comms;
}

inline ncclResult_t settled_state(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclInProgress)
    std::this_thread::yield();
  return state;
}

// Each rank passes 1.
inline void expect_sum_over(const std::vector<ncclComm_t>& comms, const std::vector<int>& first_ranks) {
  const int ranks = static_cast<int>(comms.size());
  std::vector<std::optional<Buffer>> buffers(ranks);
  for (int rank = 0; rank < ranks; ++rank) buffers[rank].emplace(first_ranks[rank], Floats{1});
  EXPECT_THAT(grouped(ranks,
                      [&](int rank) {
                        void* data = buffers[rank]->get();
                        return ncclAllReduce(data, data, 1, ncclFloat, ncclSum, comms[rank], nullptr);
                      }),
              testing::AnyOf(ncclSuccess, ncclInProgress))
      << ncclGetLastError(nullptr);
  for (ncclComm_t comm : comms) EXPECT_OK(settled_state(comm));
  for (const auto& buffer : buffers) EXPECT_EQ(buffer->values(), Floats{static_cast<float>(ranks)});
}

// PyTorch's way, from any thread.
inline void abort_as_pytorch_does(ncclComm_t comm, void* registration, ncclWindow_t window) {
  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(ncclCommDeregister(comm, registration));
  EXPECT_OK(ncclCommDeregister(comm, window));
  EXPECT_OK(ncclCommAbort(comm));
  EXPECT_OK(ncclGroupEnd());
}

// Polls as PyTorch's watchdog does, until it is destroyed.
inline std::jthread watchdog_on(const std::vector<ncclComm_t>& comms, bool expect_health) {
  return std::jthread([=](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (ncclComm_t comm : comms) {
        ncclResult_t state = ncclSuccess;
        const bool healthy = ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclSuccess;
        EXPECT_TRUE(healthy || !expect_health) << ncclGetLastError(nullptr);
      }
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  });
}

}  // namespace tutti::test
