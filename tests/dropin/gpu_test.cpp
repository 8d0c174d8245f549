// libnccl.so.2 on the CUDA stand-in: the choice of GPU, and PyTorch's habits.
#include <array>

#include "tests/dropin/support.hpp"
#include "tests/standin/control.hpp"

#define EXPECT_CUDA(call) EXPECT_EQ(call, cudaSuccess)

namespace tutti::test {

int device_of(int rank) { return rank; }
void enter_rank(int rank) { EXPECT_CUDA(cudaSetDevice(rank)); }
void copy_bytes(void* to, const void* from, std::size_t bytes) {
  EXPECT_CUDA(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  EXPECT_CUDA(cudaStreamSynchronize(nullptr));
}

namespace {

// On a thread that has made no CUDA call.
int device_taken_after(const std::function<void()>& prepare) {
  int device = -9;
  std::jthread([&] {
    prepare();
    Comms comms(1);
    ASSERT_OK(ncclCommInitRank(comms.data(), 1, {}, 0));
    EXPECT_OK(ncclCommCuDevice(comms[0], &device));
  }).join();
  return device;
}

struct Stream {
  explicit Stream(int rank) {
    enter_rank(rank);
    EXPECT_CUDA(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking));
  }
  Stream(const Stream&) = delete;
  ~Stream() { EXPECT_CUDA(cudaStreamDestroy(handle)); }
  cudaStream_t handle = nullptr;
};

TEST(Gpu, IsTheCurrentOneOrElseTheFirst) {
  EXPECT_EQ(device_taken_after([] { enter_rank(2); }), 2);
  EXPECT_EQ(device_taken_after([] {}), 0);
}

TEST(Gpu, IsNoneIfTheDriverFindsNone) {
  const standin::ScopedMachine machine([] {
    standin::Machine bare;
    bare.devices = 0;
    return bare;
  }());
  EXPECT_EQ(device_taken_after([] {}), -1);
}

TEST(Gpu, ThatCannotBeUsedIsAnError) {
  standin::fail_call("cudaFree", 1, cudaErrorInsufficientDriver);
  ncclComm_t comm = nullptr;
  EXPECT_REFUSED(ncclCommInitRank(&comm, 1, {}, 0), ncclUnhandledCudaError, "cannot use the GPU");
}

TEST(Gpu, HoldsWhatAFreshThreadAllocates) {
  std::jthread([] {
    void* memory = nullptr;
    ASSERT_OK(ncclMemAlloc(&memory, 64));
    cudaPointerAttributes attributes{};
    EXPECT_CUDA(cudaPointerGetAttributes(&attributes, memory));
    EXPECT_EQ(attributes.type, cudaMemoryTypeDevice);
    EXPECT_EQ(attributes.device, 0);
    EXPECT_OK(ncclMemFree(memory));
  }).join();
}

TEST(Gpu, ListMayNameOneTwice) {
  Comms comms(2);
  const std::array devices{3, 3};
  ASSERT_OK(ncclCommInitAll(comms.data(), 2, devices.data()));
  expect_sum_over(comms, {3, 3});
}

// Each call doubles what the one before it left, so the result shows that none overtook another.
TEST(Streams, OfOneCommunicatorKeepItsOrder) {
  const Comms comms = make_comms(2);
  const std::array<Buffer, 2> data{Buffer(0, Floats(3000, 1)), Buffer(1, Floats(3000, 1))};
  const std::array<Stream, 4> sides{Stream(0), Stream(1), Stream(0), Stream(1)};
  const std::jthread watchdog = watchdog_on(comms, true);
  for (int call = 0; call < 12; ++call) {
    for (int rank = 0; rank < 2; ++rank) {
      const int turn = (call + rank) % 3;
      cudaStream_t stream = turn == 2 ? nullptr : sides[2 * turn + rank].handle;
      enter_rank(rank);
      ASSERT_OK(
          ncclAllReduce(data[rank].get(), data[rank].get(), 3000, ncclFloat, ncclSum, comms[rank], stream));
    }
  }
  for (const Stream& side : sides) EXPECT_CUDA(cudaStreamSynchronize(side.handle));
  for (const Buffer& each : data) EXPECT_TRUE(each.values() == Floats(3000, 4096));
}

TEST(Abort, FromAnotherThreadFreesAStreamThatWaits) {
  Comms comms = make_comms(2);
  ncclComm_t comm = std::exchange(comms[0], nullptr);
  const Buffer data(0, Floats(4));
  const Stream stream(0);
  void* registration = nullptr;
  ncclWindow_t window = nullptr;
  ASSERT_OK(ncclCommRegister(comm, data.get(), 16, &registration));
  ASSERT_OK(ncclCommWindowRegister(comm, data.get(), 16, &window, NCCL_WIN_COLL_SYMMETRIC));
  const std::jthread watchdog = watchdog_on({comm}, false);
  ASSERT_OK(ncclAllReduce(data.get(), data.get(), 4, ncclFloat, ncclSum, comm, stream.handle));
  EXPECT_EQ(cudaStreamQuery(stream.handle), cudaErrorNotReady);
  std::jthread aborter(abort_as_pytorch_does, comm, registration, window);
  EXPECT_CUDA(cudaStreamSynchronize(stream.handle));
  aborter.join();
  EXPECT_REFUSED(ncclBcast(data.get(), 4, ncclFloat, 0, comm, stream.handle), ncclInvalidArgument, "aborted");
}

}  // namespace
}  // namespace tutti::test
