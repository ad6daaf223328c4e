#include "operand.hpp"

#include <memory>

namespace tftune::python {
namespace {

/// nanobind's conversion would first copy a torch.Size, which is a subclass of tuple.
Extents extents_in(nb::handle tuple) {
  const auto items = nb::borrow<nb::tuple>(tuple);
  Extents extents(items.size());
  for (size_t axis = 0; axis < extents.size(); ++axis) extents[axis] = nb::cast<int64_t>(items[axis]);
  return extents;
}

}  // namespace

Operand::Operand(const OptionalArray& array) {
  if (!array) return;
  is_tensor_ = nb::isinstance<nb::tuple>(*array);
  const uintptr_t first = is_tensor_ ? read_placed(nb::borrow<nb::tuple>(*array)) : read_numpy(*array);
  const auto& [shape, strides] = layout_;
  int64_t below = 0;
  int64_t from_first = strides.empty() ? product_of(shape) : 1;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const int64_t reach = (shape[axis] - 1) * strides[axis];
    (reach < 0 ? below : from_first) += std::abs(reach);
  }
  bytes_ = span_at(first - below * element_bytes_, (below + from_first) * element_bytes_);
}

uintptr_t Operand::read_numpy(nb::handle array) {
  object_ = nb::borrow(array);
  Py_buffer view;
  if (PyObject_GetBuffer(object_.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  // The reference to the array keeps its memory in place.
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&view, PyBuffer_Release);
  element_bytes_ = static_cast<int>(view.itemsize);
  layout_.shape.assign(view.shape, view.shape + view.ndim);
  if (PyBuffer_IsContiguous(&view, 'C') == 0) {
    for (int axis = 0; axis < view.ndim; ++axis) {
      if (view.shape[axis] > 1 && view.strides[axis] % view.itemsize != 0)
        throw nb::value_error("an array's strides must be whole numbers of elements; pass a copy");
      layout_.strides.push_back(view.strides[axis] / view.itemsize);
    }
  }
  return reinterpret_cast<uintptr_t>(view.buf);
}

uintptr_t Operand::read_placed(const nb::tuple& placed) {
  object_ = placed[0];
  element_bytes_ = nb::cast<int>(placed[2]);
  layout_ = {extents_in(placed[3]), extents_in(placed[4])};
  return nb::cast<uintptr_t>(placed[1]);
}

Operand Operand::or_new(const Extents& shape, const Operand& like) const {
  if (given()) return *this;
  const nb::tuple extents = as_tuple(shape);
  if (!like.is_tensor_) return Operand(like.object_.type()(extents, like.object_.attr("dtype")));
  Operand tensor(std::nullopt);
  // PyTorch takes several times as long over extents that come as one argument.
  tensor.object_ = nb::steal(PyObject_CallObject(like.object_.attr("new_empty").ptr(), extents.ptr()));
  if (!tensor.given()) throw nb::python_error();
  tensor.is_tensor_ = true;
  tensor.element_bytes_ = like.element_bytes_;
  tensor.layout_.shape = shape;
  const auto address = nb::cast<uintptr_t>(tensor.object_.attr("data_ptr")());
  tensor.bytes_ = span_at(address, product_of(shape) * tensor.element_bytes_);
  return tensor;
}

void Operand::make_dense() {
  if (!layout_.strides.empty()) *this = Operand(object_.attr("copy")());
}

DType Operand::dtype() const {
  const bool wide = element_bytes_ == 8;
  switch (nb::cast<char>(object_.attr("dtype").attr("kind"))) {
    case 'i': return wide ? DType::i64 : DType::i32;
    case 'u': return wide ? DType::u64 : DType::u32;
    default: return wide ? DType::f64 : DType::f32;
  }
}

GpuBuffer Operand::uploaded(const Gpu& gpu) const {
  GpuBuffer buffer(gpu, std::ssize(bytes_));
  buffer.upload(bytes_);
  return buffer;
}

GpuBuffer Operand::result_buffer(const Gpu& gpu) const {
  const bool gapless = std::ssize(bytes_) == product_of(shape()) * element_bytes_;
  return gapless ? GpuBuffer(gpu, std::ssize(bytes_)) : uploaded(gpu);
}

}  // namespace tftune::python
