#include "support/permute.hpp"

#include <algorithm>
#include <numeric>

#include "ops/binary/problem.hpp"
#include "ops/binary/tune/reference.hpp"
#include "problem/walk.hpp"
#include "support/common.hpp"

namespace tftune::test {

PermuteDescription random_permute(std::mt19937& random, int element_bytes, bool strided) {
  PermuteDescription description{.element_bytes = element_bytes, .in = {random_shape(random)}};
  if (strided) description.in = random_layout(random, description.in.shape);
  description.axes.resize(description.in.shape.size());
  std::iota(description.axes.begin(), description.axes.end(), 0);
  std::ranges::shuffle(description.axes, random);
  return description;
}

void check_permute(const PermuteDescription& description, std::array<int, 3> shifts,
                   const std::function<void(Arena&)>& run) {
  const TensorLayout in = checked_layout(description.in, "in");
  TensorLayout out;
  for (const int axis : description.axes) out.shape.push_back(in.shape[axis]);
  out = checked_layout(out, "out");
  Arena arena(std::array{out, in}, description.element_bytes, shifts);
  std::mt19937_64 random(1);
  for (int64_t element = layout_span(in) - 1; element >= 0; --element) arena.set(1, element, random());

  // The output, seen with the input's axes.
  TensorLayout target = in;
  for (size_t axis = 0; axis < in.shape.size(); ++axis) target.strides[description.axes[axis]] = out.strides[axis];
  Arena expected = arena;
  for (int64_t index = layout_span(out) - 1; index >= 0; --index) {
    expected.set(0, element_offset(target, in.shape, index), arena.get(1, element_offset(in, in.shape, index)));
  }
  run(arena);
  CHECK((arena.memory == expected.memory));
}

}  // namespace tftune::test
