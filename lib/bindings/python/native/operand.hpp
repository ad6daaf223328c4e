// An array as plans see it: a layout, and the memory from its lowest address to its highest.
#pragma once

#include <functional>
#include <numeric>
#include <span>

#include "bindings.hpp"
#include "tftune/gpu.hpp"

namespace tftune::python {

using OptionalArray = std::optional<nb::handle>;
using Extents = std::vector<int64_t>;

/// Its layout and its memory can be read without the GIL.
class Operand {
 public:
  /// Takes a NumPy array, or a tensor as _arrays.py's Placed. The package has checked its type, and that an output is
  /// writable.
  explicit Operand(const OptionalArray& array);

  /// This operand if one was given, and else a new dense array of the kind and the type of `like`.
  Operand or_new(const Extents& shape, const Operand& like) const;

  /// Takes a dense copy in place of a NumPy array that has strides.
  void make_dense();

  nb::object array() const { return object_; }
  bool given() const { return object_.is_valid(); }
  const Extents& shape() const { return layout_.shape; }
  const TensorLayout& layout() const { return layout_; }
  std::optional<TensorLayout> layout_if_given() const { return given() ? std::optional(layout_) : std::nullopt; }
  int element_bytes() const { return element_bytes_; }
  DType dtype() const;

  std::span<std::byte> bytes() const { return bytes_; }
  template <class Element>
  std::span<Element> as() const {
    return {reinterpret_cast<Element*>(bytes_.data()), bytes_.size() / sizeof(Element)};
  }

  /// A copy of the memory on a device.
  GpuBuffer uploaded(const Gpu& gpu) const;

  /// Device memory for a result that is downloaded here. Gaps between elements are uploaded, and so preserved.
  GpuBuffer result_buffer(const Gpu& gpu) const;

 private:
  /// Each fills in the members but `bytes_`, and returns the first element's address.
  uintptr_t read_numpy(nb::handle array);
  uintptr_t read_placed(const nb::tuple& placed);

  nb::object object_;
  bool is_tensor_ = false;
  int element_bytes_ = 0;
  TensorLayout layout_;  ///< It has strides only if the array is not dense.
  std::span<std::byte> bytes_;
};

inline nb::tuple as_tuple(const Extents& extents) { return nb::tuple(nb::cast(extents)); }

inline int64_t product_of(std::span<const int64_t> extents) {
  return std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

}  // namespace tftune::python
