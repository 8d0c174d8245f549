#include "batch.hpp"

#include <cstring>

namespace tutti::pytorch {
namespace {

using c10d::ReduceOp;

std::optional<tuttiDataType_t> type_of(at::ScalarType dtype) {
  // These are in the order of tuttiDataType_t.
  constexpr std::array kTypes{at::kChar,   at::kByte,     at::kInt,           at::kUInt32,
                              at::kLong,   at::kUInt64,   at::kHalf,          at::kFloat,
                              at::kDouble, at::kBFloat16, at::kFloat8_e4m3fn, at::kFloat8_e5m2};
  const auto* found = std::ranges::find(kTypes, dtype);
  if (found == kTypes.end()) return std::nullopt;
  return static_cast<tuttiDataType_t>(found - kTypes.begin());
}

// These are in the order of ReduceOp::RedOpType.
constexpr std::array<std::pair<const char*, tuttiRedOp_t>, 9> kOperators{{{"SUM", tuttiSum},
                                                                          {"AVG", tuttiAvg},
                                                                          {"PRODUCT", tuttiProd},
                                                                          {"MIN", tuttiMin},
                                                                          {"MAX", tuttiMax},
                                                                          {"BAND", tuttiBitAnd},
                                                                          {"BOR", tuttiBitOr},
                                                                          {"BXOR", tuttiBitXor},
                                                                          {"PREMUL_SUM", tuttiSum}}};

std::string name_of(at::ScalarType dtype) { return c10::str("torch.", c10::getDtypeNames(dtype).first); }

bool is_dense(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

// Copies between a tensor and its place in a staged buffer. Autograd takes no note of a collective.
void copy(const at::Tensor& tensor, const at::Tensor& whole, std::int64_t offset, bool to_tensor) {
  if (tensor.numel() == 0) return;
  if (tensor.is_cpu() && is_dense(tensor) && tensor.scalar_type() == whole.scalar_type()) {
    void* own = tensor.data_ptr();
    void* place = static_cast<std::byte*>(whole.data_ptr()) + offset * whole.element_size();
    std::memcpy(to_tensor ? own : place, to_tensor ? place : own, tensor.nbytes());
    return;
  }
  // This is the only mode in which any thread may write to any tensor.
  const c10::InferenceMode mode;
  const at::AutoDispatchBelowADInplaceOrView no_new_version;
  const at::Tensor place = whole.narrow(0, offset, tensor.numel()).view(tensor.sizes());
  to_tensor ? tensor.copy_(place) : place.copy_(tensor);
}

}  // namespace

Encoding::Encoding(const at::Tensor& tensor, const ReduceOp* op) : given(tensor.scalar_type()) {
  if (!op) {
    if (!type_of(given)) {
      width = c10::elementSize(given);
      element = at::kByte;
      // PyTorch cannot copy some of its narrow dtypes.
      if (width <= 2) view = staged = width == 1 ? at::kByte : at::kShort;
    }
  } else if (given == at::kShort || given == at::kUInt16) {
    element = staged = at::kInt;
  } else if (c10::isComplexType(given) &&
             (op->op_ == ReduceOp::SUM || op->op_ == ReduceOp::AVG || op->op_ == ReduceOp::PREMUL_SUM)) {
    element = c10::toRealValueType(given);
    width = 2;
  } else if (given == at::kBool && op->op_ != ReduceOp::AVG) {
    element = at::kByte;
  }
  const std::optional<tuttiDataType_t> found = type_of(element);
  TORCH_CHECK_TYPE(found && (!op || op->op_ != ReduceOp::PREMUL_SUM || c10::isFloatingType(element)),
                   "tutti: ", kOperators.at(op->op_).first, " cannot reduce ", name_of(given), ".");
  type = *found;
}

void Batch::check(const at::Tensor& tensor, const Encoding& encoding) const {
  TORCH_CHECK_TYPE(
      tensor.layout() == at::kStrided && tensor.has_storage() && (tensor.numel() == 0 || tensor.data_ptr()),
      "tutti: this tensor (", tensor.layout(),
      ") has no dense memory of its own. Pass a plain tensor, as from to_dense() or to_local().");
  TORCH_CHECK_VALUE(tensor.device() == device, "tutti: a call has tensors on ", device, " and on ",
                    tensor.device(), ". Use one.");
  TORCH_CHECK_TYPE(tensor.scalar_type() == encoding.given, "tutti: a call has tensors of ",
                   name_of(encoding.given), " and of ", name_of(tensor.scalar_type()), ". Use one.");
}

Buffer Batch::buffer(at::TensorList tensors, const Encoding& encoding, bool reads, bool writes) {
  for (const at::Tensor& tensor : tensors) check(tensor, encoding);
  if (tensors.size() != 1 || encoding.staged != encoding.view || !is_dense(tensors[0]))
    return stage(tensors, encoding, reads, writes);
  const at::Tensor& tensor = buffers.emplace_back(tensors[0]);
  bytes += tensor.nbytes();
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

Buffer Batch::stage(at::TensorList tensors, const Encoding& encoding, bool reads, bool writes) {
  std::int64_t elements = 0;
  for (const at::Tensor& tensor : tensors) elements += tensor.numel();
  const at::Tensor whole = at::empty({elements}, at::TensorOptions(device).dtype(encoding.staged));
  std::int64_t offset = 0;
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor& part =
        buffers.emplace_back(encoding.view == encoding.given ? tensor : tensor.view(encoding.view));
    if (reads) copy(part, whole, offset, false);
    if (writes) outputs_.push_back({part, whole, offset});
    offset += part.numel();
  }
  buffers.push_back(whole);
  bytes += whole.nbytes();
  return {static_cast<std::byte*>(whole.data_ptr()), whole.nbytes()};
}

Buffer Batch::output(at::TensorList tensors, const Encoding& encoding) {
  results.insert(results.end(), tensors.begin(), tensors.end());
  return buffer(tensors, encoding, false, true);
}

Buffer Batch::in_place(const at::Tensor& tensor, const Encoding& encoding, bool reads, bool writes) {
  results.push_back(tensor);
  return buffer(tensor, encoding, reads, writes);
}

Buffer Batch::input(at::TensorList tensors, const Encoding& encoding, Buffer output,
                    std::optional<std::ptrdiff_t> in_place_offset) {
  const Buffer input = buffer(tensors, encoding, true, false);
  const bool overlaps = input.data < output.data + output.bytes && output.data < input.data + input.bytes;
  if (!overlaps || input.data - output.data == in_place_offset) return input;
  return stage(tensors, encoding, true, false);
}

void Batch::add_reduction(const ReduceOp& op, const Encoding& encoding, Reduction reduction) {
  if (op.op_ != ReduceOp::PREMUL_SUM) {
    tuttiRedOp_t plain = kOperators.at(op.op_).second;
    if (encoding.given == at::kBool && plain == tuttiSum) plain = tuttiMax;
    if (encoding.given == at::kBool && plain == tuttiProd) plain = tuttiMin;
    calls.emplace_back(std::bind_front(std::move(reduction), plain));
    return;
  }
  const auto* given = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  TORCH_CHECK_VALUE(given, "tutti: PREMUL_SUM has no factor.");
  at::Tensor factor = given->tensor_factor.defined() ? given->tensor_factor
                                                     : at::scalar_tensor(given->double_factor, at::kDouble);
  factor = buffers.emplace_back(factor.to(factor.is_cpu() ? at::Device(at::kCPU) : device, encoding.element));
  calls.emplace_back([reduction = std::move(reduction), scalar = factor.data_ptr(), type = encoding.type,
                      residence = factor.is_cpu() ? tuttiScalarHostImmediate : tuttiScalarDevice](
                         tuttiComm_t comm, tuttiStream_t stream) {
    tuttiRedOp_t made = tuttiMaxRedOp;
    tuttiRedOpCreatePreMulSum(&made, scalar, type, residence, comm);
    reduction(made, comm, stream);
    tuttiRedOpDestroy(made, comm);
  });
}

void Batch::copy_back() {
  for (const auto& [tensor, whole, offset] : outputs_) copy(tensor, whole, offset, true);
}

void Batch::clear() {
  calls.clear();
  buffers.clear();
  outputs_.clear();
}

}  // namespace tutti::pytorch
