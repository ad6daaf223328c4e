#include "problem/walk.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "problem/op.hpp"

namespace tftune {
namespace {

/// An input's stride along an axis of the output, by NumPy's rules.
int64_t broadcast_stride(const TensorLayout& input, const TensorLayout& out, size_t axis) {
  const size_t missing = out.shape.size() - input.shape.size();
  return axis < missing || input.shape[axis - missing] == 1 ? 0 : input.strides[axis - missing];
}

void require_broadcast(const TensorLayout& input, const TensorLayout& out) {
  const auto fits = [](int64_t given, int64_t wanted) { return given == wanted || given == 1; };
  if (input.shape.size() > out.shape.size() ||
      !std::equal(input.shape.rbegin(), input.shape.rend(), out.shape.rbegin(), fits)) {
    reject("the shape [{}] does not broadcast to [{}]", fmt::join(input.shape, ", "), fmt::join(out.shape, ", "));
  }
}

bool continues(const Axis& inner, const Axis& outer) {
  return std::ranges::equal(inner.strides, outer.strides,
                            [&](int64_t in, int64_t out) { return in * inner.extent == out; });
}

/// The axis with the least stride other than 0; the first of equals.
size_t closest_axis(const std::vector<Axis>& axes, int operand) {
  const auto distance = [&](const Axis& axis) {
    return axis.strides[operand] == 0 ? INT64_MAX : std::abs(axis.strides[operand]);
  };
  return std::ranges::min_element(axes, {}, distance) - axes.begin();
}

}  // namespace

int64_t Walk::elements() const {
  int64_t product = 1;
  for (const Axis& axis : axes) product *= axis.extent;
  return product;
}

int64_t Walk::span(int operand) const {
  if (elements() == 0) return 0;
  int64_t sum = 1;
  for (const Axis& axis : axes) sum += (axis.extent - 1) * std::abs(axis.strides[operand]);
  return sum;
}

Pattern Walk::pattern(int operand) const {
  const auto repeats = std::ranges::count_if(axes, [&](const Axis& axis) { return axis.strides[operand] == 0; });
  const int64_t stride = axes.front().strides[operand];
  if (repeats == std::ssize(axes)) return Pattern::scalar;
  if (stride == 0) return Pattern::column;
  if (closest_axis(axes, operand) != 0) return Pattern::transposed;
  if (stride != 1) return Pattern::strided;
  return repeats > 0 ? Pattern::row : Pattern::contiguous;
}

std::optional<size_t> Walk::cross_axis() const {
  for (int operand = inputs; operand > 0; --operand) {
    if (pattern(operand) == Pattern::transposed) return closest_axis(axes, operand);
  }
  return std::nullopt;
}

Walk Walk::with_cross_axis_second() const {
  Walk walk = *this;
  if (const auto cross = cross_axis()) {
    std::rotate(walk.axes.begin() + 1, walk.axes.begin() + *cross, walk.axes.begin() + *cross + 1);
  }
  return walk;
}

TensorLayout checked_layout(const TensorLayout& layout, std::string_view what) {
  const auto& [shape, strides] = layout;
  if (shape.size() > max_tensor_rank) reject("{} has {} axes; the most is {}", what, shape.size(), max_tensor_rank);
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0 || extent > max_elements; })) {
    reject("{} must have extents from 0 to 2^48; got [{}]", what, fmt::join(shape, ", "));
  }
  const int64_t elements = checked_elements(shape, what);
  if (strides.empty()) {
    TensorLayout dense{shape, std::vector<int64_t>(shape.size(), 1)};
    for (size_t axis = shape.size(); axis > 1 && elements > 0; --axis) {
      dense.strides[axis - 2] = dense.strides[axis - 1] * shape[axis - 1];
    }
    return dense;
  }
  if (strides.size() != shape.size()) reject("{} has {} axes and {} strides", what, shape.size(), strides.size());
  double span = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) span += std::abs((shape[axis] - 1.0) * strides[axis]);
  if (span > max_elements) reject("{} spans more than 2^48 elements with strides [{}]", what, fmt::join(strides, ", "));
  return layout;
}

Walk make_walk(const TensorLayout& out, std::span<const TensorLayout> inputs) {
  for (const TensorLayout& input : inputs) require_broadcast(input, out);
  Walk walk{.axes = {}, .inputs = static_cast<int>(inputs.size())};
  const bool empty = std::ranges::count(out.shape, 0) > 0;
  std::vector<Axis> axes;
  for (size_t index = 0; index < out.shape.size() && !empty; ++index) {
    Axis axis{out.shape[index], {out.strides[index]}};
    if (axis.extent == 1) continue;
    for (int input = 0; input < walk.inputs; ++input) {
      axis.strides[input + 1] = broadcast_stride(inputs[input], out, index);
    }
    // The order of the visits is free, so an axis on which the output runs backwards is walked from its other end.
    const int64_t direction = axis.strides[0] < 0 ? -1 : 1;
    for (int operand = 0; operand <= walk.inputs; ++operand) {
      axis.strides[operand] *= direction;
      walk.origins[operand] += (axis.extent - 1) * std::max<int64_t>(-axis.strides[operand], 0);
    }
    axes.push_back(axis);
  }
  std::ranges::sort(axes, {}, [](const Axis& axis) { return axis.strides[0]; });
  for (const Axis& axis : axes) {
    if (axis.strides[0] < walk.span(0)) {
      reject("the output's strides [{}] let elements of the shape [{}] overlap or interleave",
             fmt::join(out.strides, ", "), fmt::join(out.shape, ", "));
    }
    if (!walk.axes.empty() && continues(walk.axes.back(), axis)) {
      walk.axes.back().extent *= axis.extent;
    } else {
      walk.axes.push_back(axis);
    }
  }
  if (walk.axes.empty()) walk.axes.push_back({empty ? 0 : 1, {1, 1, walk.inputs > 1 ? 1 : 0}});
  return walk;
}

void check_operands(const char* op, const Walk& walk, int element_bytes, std::span<const OperandMemory> operands) {
  const OperandMemory& out = operands.front();
  const int64_t out_bytes = walk.span(0) * element_bytes;
  for (int operand = 0; operand <= walk.inputs && out_bytes > 0; ++operand) {
    const auto& [name, address, bytes] = operands[operand];
    const int64_t needed = walk.span(operand) * element_bytes;
    if (bytes < needed) reject("{}: {} must have at least {} bytes; got {}", op, name, needed, bytes);
    if (address % element_bytes != 0) reject("{}: {} must be aligned to {} bytes", op, name, element_bytes);
    const auto as_out = [&](const Axis& axis) { return axis.strides[operand] == axis.strides[0]; };
    if (address < out.address + out_bytes && out.address < address + needed &&
        !(address == out.address && std::ranges::all_of(walk.axes, as_out))) {
      reject("{}: {} overlaps {} without being the same tensor", op, out.name, name);
    }
  }
}

}  // namespace tftune
