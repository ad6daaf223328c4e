#include "ops/binary/problem.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace tftune {
namespace {

std::vector<int64_t> broadcast_shape(const std::vector<int64_t>& a, const std::vector<int64_t>& b) {
  std::vector<int64_t> shape = a.size() > b.size() ? a : b;
  const std::vector<int64_t>& shorter = a.size() > b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& extent = shape[shape.size() - shorter.size() + axis];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != extent) {
      reject("binary: the shapes [{}] and [{}] do not broadcast", fmt::join(a, ", "), fmt::join(b, ", "));
    }
  }
  return shape;
}

/// One extent where the inputs' patterns need no more; else rows and columns, after a batch of transposed matrices.
std::vector<int64_t> key_dims(const Walk& walk) {
  const int64_t elements = std::max<int64_t>(walk.elements(), 1);
  const int64_t columns = walk.axes.front().extent;
  if (const auto cross = walk.cross_axis()) {
    const int64_t rows = walk.axes[*cross].extent;
    return elements == rows * columns ? std::vector{rows, columns}
                                      : std::vector{elements / (rows * columns), rows, columns};
  }
  const auto repeats = [&](int input) {
    return walk.pattern(input) == Pattern::row || walk.pattern(input) == Pattern::column;
  };
  return repeats(1) || repeats(2) ? std::vector{elements / columns, columns} : std::vector{elements};
}

TensorLayout layout_for(const Problem& problem, const std::string& input) {
  const std::string& name = problem.attributes.at(input);
  const std::vector<std::string> names = pattern_names();
  const auto pattern = static_cast<Pattern>(std::ranges::find(names, name) - names.begin());
  TensorLayout layout = checked_layout({problem.shape.at("dims")}, "binary: dims");
  auto& [dims, strides] = layout;
  const size_t last = dims.size() - 1;
  if (last == 0 && (pattern == Pattern::row || pattern == Pattern::column || pattern == Pattern::transposed)) {
    reject("binary: {}={} needs two or more extents, as in dims=1024x1024", input, name);
  }
  for (size_t axis = 0; axis <= last; ++axis) {
    int64_t& stride = strides[axis];
    switch (pattern) {
      case Pattern::contiguous: break;
      case Pattern::row: stride = axis == last ? 1 : 0; break;
      case Pattern::column: stride = axis == last ? 0 : stride / dims[last]; break;
      case Pattern::scalar: stride = 0; break;
      case Pattern::transposed: stride = axis == last ? dims[last - 1] : axis == last - 1 ? 1 : stride; break;
      case Pattern::strided: stride *= 2; break;
    }
  }
  return layout;
}

}  // namespace

std::vector<std::string> binary_function_names() { return {"add", "sub", "mul", "div", "pow", "prelu", "min", "max"}; }
std::vector<std::string> pattern_names() { return {"contiguous", "row", "column", "scalar", "transposed", "strided"}; }

std::string to_string(BinaryFunction function) {
  return name_among(binary_function_names(), function, "a BinaryFunction");
}

BinaryFunction parse_binary_function(std::string_view name) {
  return BinaryFunction(index_among(binary_function_names(), name, "binary: the function"));
}

BinaryShape::BinaryShape(const BinaryDescription& description) {
  const std::array inputs{checked_layout(description.a, "binary: a"), checked_layout(description.b, "binary: b")};
  const TensorLayout out = checked_layout(
      description.out ? *description.out : TensorLayout{broadcast_shape(inputs[0].shape, inputs[1].shape)},
      "binary: out");
  out_shape = out.shape;
  walk = in_context("binary", [&] { return make_walk(out, inputs); });
  const auto pattern = [&](int input) { return pattern_names()[static_cast<size_t>(walk.pattern(input))]; };
  problem = {.dtype = to_string(description.dtype),
             .shape = {{"dims", key_dims(walk)}},
             .attributes = {{"fn", to_string(description.function)}, {"a", pattern(1)}, {"b", pattern(2)}}};
}

BinaryDescription binary_description(const Problem& problem) {
  return {.function = parse_binary_function(problem.attributes.at("fn")),
          .dtype = parse_dtype(problem.dtype),
          .a = layout_for(problem, "a"),
          .b = layout_for(problem, "b")};
}

}  // namespace tftune
