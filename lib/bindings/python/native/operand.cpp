#include "operand.hpp"

namespace tftune::python {

Operand::Operand(nb::handle array) : object_(nb::borrow(array)) {
  if (!given()) return;
  view_ = nb::cast<decltype(view_)>(array, false);
  layout_.shape.assign(view_.shape_ptr(), view_.shape_ptr() + view_.ndim());
  // The strides of an empty array mean nothing.
  if (view_.size() == 0) return;
  layout_.strides.assign(view_.stride_ptr(), view_.stride_ptr() + view_.ndim());
  int64_t below = 0;
  int64_t above = 0;
  for (size_t axis = 0; axis < view_.ndim(); ++axis) {
    const int64_t reach = (layout_.shape[axis] - 1) * layout_.strides[axis];
    (reach < 0 ? below : above) += std::abs(reach);
  }
  auto* const first = static_cast<std::byte*>(const_cast<void*>(view_.data()));
  bytes_ = {first - below * element_bytes(), first + (above + 1) * element_bytes()};
}

Operand Operand::empty(const std::vector<int64_t>& shape, const Operand& like) {
  return Operand(nb::module_::import_("numpy").attr("empty")(shape, like.object_.attr("dtype")));
}

DType Operand::dtype() const {
  const bool wide = view_.dtype().bits == 64;
  switch (static_cast<nb::dlpack::dtype_code>(view_.dtype().code)) {
    case nb::dlpack::dtype_code::Int: return wide ? DType::i64 : DType::i32;
    case nb::dlpack::dtype_code::UInt: return wide ? DType::u64 : DType::u32;
    default: return wide ? DType::f64 : DType::f32;
  }
}

GpuBuffer Operand::uploaded(const Gpu& gpu) const {
  GpuBuffer buffer(gpu, std::ssize(bytes_));
  buffer.upload(bytes_);
  return buffer;
}

GpuBuffer Operand::result_buffer(const Gpu& gpu) const {
  return bytes_.size() == view_.nbytes() ? GpuBuffer(gpu, std::ssize(bytes_)) : uploaded(gpu);
}

}  // namespace tftune::python
