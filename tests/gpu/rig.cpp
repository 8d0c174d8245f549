#include "tests/gpu/rig.hpp"

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>
#include <utility>

namespace tutti::test {

Numbers input_of(int rank, std::size_t count, int round) {
  Numbers numbers(count);
  for (std::size_t i = 0; i < count; ++i) numbers[i] = (rank + 1) * (static_cast<int>(i) + 1) + 7 * round;
  return numbers;
}

Numbers sum_of(int ranks, std::size_t count, int round) {
  Numbers sum(count);
  for (int rank = 0; rank < ranks; ++rank) {
    const Numbers input = input_of(rank, count, round);
    for (std::size_t i = 0; i < count; ++i) sum[i] += input[i];
  }
  return sum;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

Node::Node(int own_rank, int gpu) : rank(own_rank), device(gpu) {
  EXPECT_CUDA(cudaSetDevice(device));
  EXPECT_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  void* memory = nullptr;
  constexpr std::size_t kRoom = (kLarge + 63) / 64 * 64;
  EXPECT_CUDA(cudaMalloc(&memory, 2 * kRoom * sizeof(int)));
  in = static_cast<int*>(memory);
  out = in + kRoom;
}

Node::~Node() {
  if (comm) tuttiCommAbort(comm);
  cudaSetDevice(device);
  cudaFree(in);
  cudaStreamDestroy(stream);
}

void Node::join(const Seat& seat, const Configure& configure) {
  tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
  config.device = device;
  if (configure) configure(rank, config);
  EXPECT_OK(init_on_host(host_of(rank), &comm, {rank, seat.ranks, seat.id}, &config));
}

void Node::write(int* to, const Numbers& numbers) const {
  EXPECT_CUDA(cudaSetDevice(device));
  EXPECT_CUDA(cudaStreamSynchronize(stream));
  EXPECT_CUDA(cudaMemcpyAsync(to, numbers.data(), numbers.size() * sizeof(int), cudaMemcpyDefault, stream));
  EXPECT_CUDA(cudaStreamSynchronize(stream));
}

Numbers Node::read(const int* from, std::size_t count) const {
  Numbers numbers(count);
  EXPECT_CUDA(cudaSetDevice(device));
  EXPECT_CUDA(cudaStreamSynchronize(stream));
  EXPECT_CUDA(cudaMemcpyAsync(numbers.data(), from, count * sizeof(int), cudaMemcpyDefault, stream));
  EXPECT_CUDA(cudaStreamSynchronize(stream));
  return numbers;
}

tuttiResult_t Node::all_reduce(std::size_t count) const {
  return tuttiAllReduce(in, out, count, tuttiInt32, tuttiSum, comm, stream);
}

void Node::expect_all_reduce_works(int ranks, std::size_t count) const {
  write(in, input_of(rank, count));
  EXPECT_OK(all_reduce(count));
  EXPECT_EQ(read(out, count), sum_of(ranks, count)) << "on rank " << rank;
}

std::string Node::await_failure(tuttiResult_t expected) const {
  tuttiResult_t error = tuttiSuccess;
  eventually([&] { return tuttiCommGetAsyncError(comm, &error) != tuttiSuccess || error != tuttiSuccess; });
  EXPECT_EQ(error, expected) << "on rank " << rank;
  return tuttiGetLastError(comm);
}

std::string Node::transport() const {
  const char* algorithm = "";
  const char* name = "";
  EXPECT_OK(tuttiCommLastRoute(comm, &algorithm, &name));
  return name;
}

Rig::Rig(const std::vector<int>& devices, const Configure& configure) {
  Seat seat{.ranks = static_cast<int>(devices.size())};
  EXPECT_OK(tuttiGetUniqueId(&seat.id));
  for (const int device : devices) nodes.emplace_back(ranks(), device);
  on_threads([&](Node& node) { node.join(seat, configure); });
}

tuttiResult_t Rig::in_group(const std::function<tuttiResult_t(Node&)>& calls) {
  tuttiGroupStart();
  for (Node& node : nodes) EXPECT_OK(calls(node));
  return tuttiGroupEnd();
}

void Rig::on_threads(const std::function<void(Node&)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(nodes.size());
  for (Node& node : nodes) threads.emplace_back(body, std::ref(node));
}

void Rig::fill(std::size_t count, int round) {
  for (const Node& node : nodes) node.write(node.in, input_of(node.rank, count, round));
}

void Rig::expect_sums(std::size_t count, int round) {
  const Numbers sum = sum_of(ranks(), count, round);
  for (const Node& node : nodes) EXPECT_EQ(node.read(node.out, count), sum) << "on rank " << node.rank;
}

void Rig::expect_all_reduce_works(std::size_t count) {
  fill(count);
  EXPECT_OK(in_group([&](Node& node) { return node.all_reduce(count); }));
  expect_sums(count);
}

std::vector<int> spread(int ranks) {
  int count = 1;
  EXPECT_CUDA(cudaGetDeviceCount(&count));
  std::vector<int> devices(ranks);
  for (int rank = 0; rank < ranks; ++rank) devices[rank] = rank % count;
  return devices;
}

Gate::Gate(cudaStream_t stream) {
  const cudaHostFn_t hold = [](void* opened) {
    std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(opened))->wait();
  };
  EXPECT_CUDA(cudaLaunchHostFunc(stream, hold, new std::future<void>(opened_.get_future())));
}

void Gate::open() {
  if (!std::exchange(open_, true)) opened_.set_value();
}

Graph::Graph(cudaStream_t stream, const std::function<void()>& calls) {
  cudaGraph_t graph = nullptr;
  EXPECT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  calls();
  EXPECT_CUDA(cudaStreamEndCapture(stream, &graph));
  EXPECT_CUDA(cudaGraphGetNodes(graph, nullptr, &nodes_));
  EXPECT_CUDA(cudaGraphInstantiate(&executable_, graph, 0));
  EXPECT_CUDA(cudaGraphDestroy(graph));
}

}  // namespace tutti::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  setenv("TUTTI_TIMEOUT", "60", 0);                // turns a hang into an error that names the call
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);  // a hardware queue for each stream
  int devices = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&devices); error != cudaSuccess) {
    std::cout << "Skipped: no usable GPU: " << cudaGetErrorString(error) << '\n';
    return 77;  // CTest's SKIP_RETURN_CODE
  }
  return RUN_ALL_TESTS();
}
