// Ranks with a GPU, a stream and two buffers each. Works on real CUDA and on the stand-in.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <future>
#include <list>
#include <string>
#include <vector>

#include "tests/conformance/arena.hpp"
#include "tests/conformance/ranks.hpp"

#define EXPECT_CUDA(call) EXPECT_EQ(call, cudaSuccess)

namespace tutti::test {

using Numbers = std::vector<int>;

inline constexpr std::size_t kSmall = 33;  // goes in LL messages
inline constexpr std::size_t kLarge =
    conformance::kSanitized ? 20'001 : 150'001;  // in Simple ones, by many blocks

// A rank's input, different in every round, and the sum of all ranks' inputs.
Numbers input_of(int rank, std::size_t count, int round = 0);
Numbers sum_of(int ranks, std::size_t count, int round = 0);

// Polls for up to half a minute.
bool eventually(const std::function<bool()>& condition);

// Allocating and freeing can wait for kernels, so make and destroy nodes only while none is waiting.
struct Node {
  Node(int own_rank, int gpu);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();  // aborts the communicator, if it still has one

  void join(const Seat& seat, const Configure& configure = {});
  // Both wait for the stream.
  void write(int* to, const Numbers& numbers) const;
  [[nodiscard]] Numbers read(const int* from, std::size_t count) const;

  [[nodiscard]] tuttiResult_t all_reduce(std::size_t count) const;  // from `in` to `out`
  void expect_all_reduce_works(int ranks, std::size_t count) const;
  // Waits for the communicator to fail, and gives the error's text.
  [[nodiscard]] std::string await_failure(tuttiResult_t expected) const;
  [[nodiscard]] std::string transport() const;

  int rank;
  int device;
  tuttiComm_t comm = nullptr;
  cudaStream_t stream = nullptr;  // non-blocking
  int* in = nullptr;              // kLarge elements each
  int* out = nullptr;
};

// A communicator whose ranks are all in this process.
struct Rig {
  explicit Rig(const std::vector<int>& devices, const Configure& configure = {});

  tuttiResult_t in_group(const std::function<tuttiResult_t(Node&)>& calls);
  void on_threads(const std::function<void(Node&)>& body);
  void fill(std::size_t count, int round = 0);
  void expect_sums(std::size_t count, int round = 0);
  void expect_all_reduce_works(std::size_t count);
  Node& operator[](int rank) { return *std::next(nodes.begin(), rank); }
  [[nodiscard]] int ranks() const { return static_cast<int>(nodes.size()); }

  std::list<Node> nodes;
};

// The GPUs in turn, however many there are.
std::vector<int> spread(int ranks);

// Holds a stream back until it is opened.
class Gate {
 public:
  explicit Gate(cudaStream_t stream);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }
  void open();

 private:
  std::promise<void> opened_;
  bool open_ = false;
};

// What `calls` enqueue on the stream, as an executable graph.
class Graph {
 public:
  Graph(cudaStream_t stream, const std::function<void()>& calls);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { cudaGraphExecDestroy(executable_); }
  void launch(cudaStream_t stream) const { EXPECT_CUDA(cudaGraphLaunch(executable_, stream)); }
  [[nodiscard]] std::size_t nodes() const { return nodes_; }

 private:
  cudaGraphExec_t executable_ = nullptr;
  std::size_t nodes_ = 0;
};

}  // namespace tutti::test
