// Calls that start together, and the way from tensors to the library's dense buffers and back.
#pragma once

#include <ATen/ATen.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "communicator.hpp"

namespace tutti::pytorch {

// A dtype is seen as `view`, and staged as `staged`. One of its elements is `width` of the library's `type`.
struct Encoding {
  // `op` is null if the elements are only moved.
  explicit Encoding(const at::Tensor& tensor, const c10d::ReduceOp* op = nullptr);
  [[nodiscard]] std::size_t count(std::int64_t elements) const { return elements * width; }

  at::ScalarType given;
  at::ScalarType view = given;
  at::ScalarType staged = given;
  at::ScalarType element = given;  // PyTorch's name for `type`
  std::size_t width = 1;
  tuttiDataType_t type = tuttiUint8;
};

// The elements of some tensors, end to end.
struct Buffer {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
};

class Batch {
 public:
  explicit Batch(at::Device its_device) : device(its_device) {}

  // One dense tensor is used where it lies. Any others go through a copy.
  Buffer output(at::TensorList tensors, const Encoding& encoding);
  Buffer in_place(const at::Tensor& tensor, const Encoding& encoding, bool reads = true, bool writes = true);
  // The input is copied too if it overlaps the output, unless it lies `in_place_offset` bytes after its
  // start.
  Buffer input(at::TensorList tensors, const Encoding& encoding, Buffer output = {},
               std::optional<std::ptrdiff_t> in_place_offset = {});

  // Adds a call that takes the library's operator for `op`.
  using Reduction = std::function<void(tuttiRedOp_t, tuttiComm_t, tuttiStream_t)>;
  void add_reduction(const c10d::ReduceOp& op, const Encoding& encoding, Reduction reduction);

  // Copies the staged outputs to their tensors.
  void copy_back();
  // Lets go of all but the results.
  void clear();

  const at::Device device;
  c10::SmallVector<Call, 1> calls;
  c10::SmallVector<at::Tensor, 2> buffers;
  std::vector<at::Tensor> results;
  std::size_t bytes = 0;
  bool has_collectives = false;
  bool has_sends = false;
  bool has_receives = false;
  int source = TUTTI_ANY_RANK;  // of a receive

 private:
  Buffer buffer(at::TensorList tensors, const Encoding& encoding, bool reads, bool writes);
  Buffer stage(at::TensorList tensors, const Encoding& encoding, bool reads, bool writes);
  void check(const at::Tensor& tensor, const Encoding& encoding) const;

  struct Staged {
    at::Tensor tensor;
    at::Tensor whole;
    std::int64_t offset;
  };
  std::vector<Staged> outputs_;
};

}  // namespace tutti::pytorch
