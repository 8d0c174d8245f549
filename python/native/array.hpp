// An array from Python, taken by the buffer protocol or by DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <tutti.h>

#include <optional>
#include <string>

namespace tutti::python {

namespace nb = nanobind;

class Array {
 public:
  enum class Access : std::uint8_t { read, write };
  // `name` is the argument's, for errors.
  Array(nb::handle object, const char* name, Access access);
  Array(const Array&) = delete;
  ~Array() { PyBuffer_Release(&view_); }

  [[nodiscard]] void* data() const { return data_; }
  // A type that the library lacks counts as several of another: complex numbers as floats, and the rest as
  // bytes.
  [[nodiscard]] tuttiDataType_t type() const { return type_.value_or(tuttiUint8); }
  [[nodiscard]] std::size_t count() const { return count_of(elements_); }
  [[nodiscard]] std::size_t count_of(std::size_t elements) const { return elements * width_; }
  [[nodiscard]] std::size_t elements() const { return elements_; }

  // These throw unless the array can be reduced so, and has that many elements of the other's type.
  void expect_reducible(tuttiRedOp_t op) const;
  void expect_like(const Array& other, std::size_t elements) const;

 private:
  bool take_buffer(nb::handle object);
  void take_dlpack(nb::handle object);
  void set_type(nb::dlpack::dtype_code code, std::size_t element_bytes);

  const char* name_;
  Py_buffer view_{};
  nb::ndarray<nb::ro> tensor_;
  void* data_ = nullptr;
  std::size_t elements_ = 0;
  std::size_t width_ = 1;
  std::optional<tuttiDataType_t> type_;
  nb::dlpack::dtype_code code_{};
  std::string format_;  // of the buffer protocol
  bool holds_objects_ = false;
  bool is_complex_ = false;
  bool is_contiguous_ = true;
  bool is_writable_ = false;
};

}  // namespace tutti::python
