#include "array.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace tutti::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct Type {
  Code code;
  std::size_t bytes;
};
// These are in the order of tuttiDataType_t.
constexpr std::array<Type, tuttiNumTypes> kTypes{{{Code::Int, 1},
                                                  {Code::UInt, 1},
                                                  {Code::Int, 4},
                                                  {Code::UInt, 4},
                                                  {Code::Int, 8},
                                                  {Code::UInt, 8},
                                                  {Code::Float, 2},
                                                  {Code::Float, 4},
                                                  {Code::Float, 8},
                                                  {Code::Bfloat, 2},
                                                  {Code::Float8_E4M3FN, 1},
                                                  {Code::Float8_E5M2, 1}}};

// This is DLPack's code for a type that it does not describe.
constexpr auto kOpaque = static_cast<Code>(3);

// Reads a format of the struct module, or the name of one of the types that ml_dtypes adds to NumPy.
Code code_of(std::string_view format) {
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const auto is_one_of = [&](std::string_view letters) {
    return format.size() == 1 && letters.find(format[0]) != std::string_view::npos;
  };
  if (is_one_of("efd")) return Code::Float;
  if (is_one_of("bhilqn")) return Code::Int;
  if (is_one_of("BHILQN")) return Code::UInt;
  if (format == "?") return Code::Bool;
  if (format == "bfloat16") return Code::Bfloat;
  if (format == "float8_e4m3fn") return Code::Float8_E4M3FN;
  if (format == "float8_e5m2") return Code::Float8_E5M2;
  return format == "Zf" || format == "Zd" ? Code::Complex : kOpaque;
}

bool holds_objects(std::string_view format) {
  // The names of a structure's fields stand between colons.
  bool in_name = false;
  return std::ranges::any_of(format,
                             [&](char letter) { return !(in_name ^= letter == ':') && letter == 'O'; });
}

}  // namespace

Array::Array(nb::handle object, const char* name, Access access) : name_(name) {
  if (!take_buffer(object)) take_dlpack(object);
  const char* flaw = nullptr;
  if (!is_contiguous_) flaw = "is not contiguous in C order. Pass a contiguous copy";
  if (access == Access::write && !is_writable_)
    flaw = "is read-only, but the call writes to it. Pass an array that can be written";
  if (holds_objects_) flaw = "holds Python objects, which cannot be sent. Pass numbers or bytes";
  if (!flaw) return;
  PyBuffer_Release(&view_);
  throw nb::value_error(fmt::format("{} {}.", name, flaw).c_str());
}

// This way is the faster, and unlike DLPack's older versions it says whether the array may be written.
bool Array::take_buffer(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  const auto gives = [&](int request) {
    if (PyObject_GetBuffer(object.ptr(), &view_, request) == 0) return true;
    PyErr_Clear();
    view_ = {};
    return false;
  };
  if (gives(PyBUF_RECORDS_RO)) {
    format_ = view_.format ? view_.format : "B";
    holds_objects_ = holds_objects(format_);
  } else if (const nb::object dtype = nb::getattr(object, "dtype", nb::none());
             nb::hasattr(dtype, "hasobject") && gives(PyBUF_STRIDED_RO)) {
    // NumPy has no format for some of its types, such as dates.
    format_ = nb::str(nb::handle(dtype)).c_str();
    holds_objects_ = nb::cast<bool>(dtype.attr("hasobject"));
  } else {
    return false;
  }
  data_ = view_.buf;
  elements_ = view_.itemsize == 0 ? 0 : view_.len / view_.itemsize;
  is_contiguous_ = PyBuffer_IsContiguous(&view_, 'C') != 0;
  is_writable_ = view_.readonly == 0;
  set_type(code_of(format_), view_.itemsize);
  return true;
}

void Array::take_dlpack(nb::handle object) {
  nb::ndarray<> writable;
  is_writable_ = nb::try_cast(object, writable, false);
  if (is_writable_) {
    tensor_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(object, tensor_, false)) {
    throw nb::type_error(
        fmt::format("{} is a {}, which gives its memory neither by DLPack nor by the buffer protocol.", name_,
                    nb::inst_name(object).c_str())
            .c_str());
  }
  // DLPack gives the memory of these PyTorch views, whose values are different.
  if (nb::hasattr(object, "is_conj") &&
      (nb::cast<bool>(object.attr("is_conj")()) || nb::cast<bool>(object.attr("is_neg")())))
    throw nb::value_error(fmt::format("{} is a conjugate or negative view. Pass a copy.", name_).c_str());
  // JAX's arrays never change, though its DLPack does not say so.
  if (nb::hasattr(object, "block_until_ready")) is_writable_ = false;
  data_ = const_cast<void*>(tensor_.data());
  elements_ = tensor_.size();
  if (!data_ && elements_ > 0)
    throw nb::type_error(fmt::format("{} has no memory of its own. Pass a plain array.", name_).c_str());
  std::int64_t stride = 1;
  for (std::size_t axis = tensor_.ndim(); axis-- > 0 && elements_ > 0;
       stride *= static_cast<std::int64_t>(tensor_.shape(axis)))
    is_contiguous_ &= tensor_.shape(axis) == 1 || tensor_.stride(axis) == stride;
  set_type(static_cast<Code>(tensor_.dtype().code), tensor_.itemsize());
}

void Array::set_type(Code code, std::size_t element_bytes) {
  code_ = code;
  is_complex_ = code == Code::Complex;
  width_ = is_complex_ ? 2 : 1;
  const auto* found = std::ranges::find_if(kTypes, [&](const Type& type) {
    return type.code == (is_complex_ ? Code::Float : code) && type.bytes * width_ == element_bytes;
  });
  if (found != kTypes.end()) type_ = static_cast<tuttiDataType_t>(found - kTypes.begin());
  if (!type_) width_ = element_bytes;
}

void Array::expect_reducible(tuttiRedOp_t op) const {
  if (type_ && (!is_complex_ || op == tuttiSum || op == tuttiAvg)) return;
  if (code_ == Code::Bool && op != tuttiSum && op != tuttiAvg) return;
  throw nb::type_error(
      fmt::format("{} has a type that this operator cannot reduce. Pass floats, or integers of 8, 32 or 64 "
                  "bits, in this machine's byte order.",
                  name_)
          .c_str());
}

void Array::expect_like(const Array& other, std::size_t elements) const {
  if (code_ != other.code_ || type_ != other.type_ || width_ != other.width_ ||
      (code_ == kOpaque && format_ != other.format_))
    throw nb::type_error(
        fmt::format("{} and {} have different types. Pass one.", name_, other.name_).c_str());
  if (elements_ != elements)
    throw nb::value_error(
        fmt::format("{} has {} elements, but must have {}.", name_, elements_, elements).c_str());
}

}  // namespace tutti::python
