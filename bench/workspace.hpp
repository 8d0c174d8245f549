// The memory, streams and clock of the ranks that one process drives, on the host or on GPUs.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bench/cell.hpp"
#include "bench/pattern.hpp"
#include "tutti.h"

namespace tutti::bench {

// Runs some calls to their end and returns the seconds they took.
using TimedRun = std::function<double()>;

// `local` counts the ranks of this process from 0.
class Workspace {
 public:
  virtual ~Workspace() = default;

  virtual std::byte* memory(int local) = 0;
  virtual tuttiStream_t stream(int local) = 0;
  // Lets `fill` write all of `place`, through a staging buffer on the host if need be.
  virtual void write(int local, std::span<std::byte> place,
                     const std::function<void(std::span<std::byte>)>& fill) = 0;
  // Returns the bytes of `place` in host memory, valid until the next write or read.
  virtual std::span<const std::byte> read(int local, std::span<const std::byte> place) = 0;
  // `issue` makes the calls: for each run, or once, into a graph.
  virtual TimedRun prepare(std::function<void()> issue) = 0;
};

// The memory that each rank needs for a cell whose larger buffer has `bytes`. A second buffer starts on a
// page.
constexpr std::size_t workspace_bytes(std::size_t bytes, bool in_place) {
  return (bytes + 4095) / 4096 * 4096 * (in_place ? 1 : 2);
}

std::unique_ptr<Workspace> host_workspace(int ranks, std::size_t capacity);

// Makes a workspace with one rank for each entry of `gpus`. Reads and writes are at most `largest_buffer`
// bytes.
std::unique_ptr<Workspace> gpu_workspace(std::span<const int> gpus, std::size_t capacity,
                                         std::size_t largest_buffer, bool graph);

struct Gpu {
  std::string name;
  std::size_t bytes = 0;
};
// Starts the CUDA driver, after which a forked child cannot use it. Throws the reason if there is no GPU.
std::vector<Gpu> list_gpus();

// Where one rank's buffers lie in a workspace for one cell. A buffer that the rank does not use is empty.
class Buffers {
 public:
  Buffers(Workspace& workspace, int local, int rank, const Cell& cell);

  [[nodiscard]] std::span<std::byte> input() const { return input_; }
  [[nodiscard]] std::span<std::byte> output() const { return output_; }

  // Poisons the output and writes the input.
  void fill(const Pattern& pattern) const;
  void clear_input() const;
  [[nodiscard]] std::span<const std::byte> read_output() const { return workspace_->read(local_, output_); }

 private:
  Workspace* workspace_;
  int local_;
  int rank_;
  std::span<std::byte> input_;
  std::span<std::byte> output_;
};

}  // namespace tutti::bench
