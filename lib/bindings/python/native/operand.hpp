// A NumPy array as plans see it: a layout, and the memory from its lowest address to its highest.
#pragma once

#include <span>

#include "bindings.hpp"
#include "tftune/gpu.hpp"

namespace tftune::python {

/// Make and destroy it with the GIL held; read it with or without.
class Operand {
 public:
  /// None gives an operand without memory. The package has checked that output arrays are writable.
  explicit Operand(nb::handle array);

  /// A new dense array with the type of `like`.
  static Operand empty(const std::vector<int64_t>& shape, const Operand& like);

  nb::object array() const { return object_; }
  bool given() const { return !object_.is_none(); }
  const TensorLayout& layout() const { return layout_; }
  std::optional<TensorLayout> layout_if_given() const { return given() ? std::optional(layout_) : std::nullopt; }
  int element_bytes() const { return static_cast<int>(view_.itemsize()); }
  DType dtype() const;

  std::span<std::byte> bytes() const { return bytes_; }
  std::span<float> floats() const { return {reinterpret_cast<float*>(bytes_.data()), bytes_.size() / sizeof(float)}; }

  /// A copy of the memory on a device.
  GpuBuffer uploaded(const Gpu& gpu) const;

  /// Device memory for a result that is downloaded here. Gaps between elements are uploaded, and so preserved.
  GpuBuffer result_buffer(const Gpu& gpu) const;

 private:
  nb::object object_;
  nb::ndarray<nb::ro, nb::device::cpu> view_;
  TensorLayout layout_;
  std::span<std::byte> bytes_;
};

}  // namespace tftune::python
