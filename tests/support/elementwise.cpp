#include "support/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "ops/binary/tune/reference.hpp"
#include "problem/walk.hpp"
#include "support/common.hpp"

namespace tftune::test {
namespace {

template <class T>
uint64_t element_bits(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

uint64_t float_bits(DType dtype, double value) {
  return dtype == DType::f32 ? element_bits(static_cast<float>(value)) : element_bits(value);
}

/// Twenty values. Denormals are left out, since a GPU may take them for zero.
std::vector<uint64_t> edge_values(DType dtype) {
  std::vector<uint64_t> values;
  if (dtype == DType::f32 || dtype == DType::f64) {
    const bool single = dtype == DType::f32;
    const double largest = single ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    const double last_odd = single ? 0x1p24 - 1 : 0x1p53 - 1;
    for (const double size : {0.0, 0.5, 1.0, 2.0, 3.0, 7.3, last_odd, largest, HUGE_VAL}) {
      values.insert(values.end(), {float_bits(dtype, size), float_bits(dtype, -size)});
    }
    values.insert(values.end(), {float_bits(dtype, NAN), float_bits(dtype, single ? 0x1p-126 : 0x1p-1022)});
    return values;
  }
  const uint64_t top = uint64_t{1} << (8 * size_of(dtype) - 1);
  for (const uint64_t size : std::array<uint64_t, 9>{1, 2, 3, 7, 31, 64, 65537, top / 3, top - 1}) {
    values.insert(values.end(), {size, 0 - size});
  }
  values.insert(values.end(), {0, top});
  return values;
}

uint64_t scrambled(int operand, int64_t element) {
  return std::minstd_rand(3 * element + operand)() * 0x9E3779B97F4A7C15;
}

double unit_random(int operand, int64_t element) { return (scrambled(operand, element) >> 11) * 0x1p-53; }

std::string layout_text(const TensorLayout& layout) {
  return fmt::format("[{}] by [{}]", fmt::join(layout.shape, ", "), fmt::join(layout.strides, ", "));
}

}  // namespace

Arena::Arena(std::span<const TensorLayout> layouts, int element_bytes, std::array<int, 3> shifts)
    : bytes(element_bytes) {
  int64_t end = 0;
  for (size_t index = 0; index < layouts.size(); ++index) {
    offsets[index] = round_up(end, 64) + 64 + shifts[index] * bytes;
    sizes[index] = layout_span(layouts[index]) * bytes;
    end = offsets[index] + sizes[index];
  }
  memory.assign(end + 64, std::byte{0xA5});
}

uint64_t Arena::get(int operand, int64_t element) const {
  uint64_t bits = 0;
  std::memcpy(&bits, &memory[offsets[operand] + element * bytes], bytes);
  return bits;
}

void Arena::set(int operand, int64_t element, uint64_t bits) {
  std::memcpy(&memory[offsets[operand] + element * bytes], &bits, bytes);
}

BinaryCase edge_case(BinaryFunction function, DType dtype) {
  const std::vector<uint64_t> values = edge_values(dtype);
  const int64_t count = std::ssize(values);
  const TensorLayout square{{count, count}};
  return {.description = {function, dtype, square, {square.shape, {1, count}}, square},
          .value = [=](int /*operand*/, int64_t element) { return values[element / count]; }};
}

BinaryCase power_case(DType dtype, int64_t size) {
  const double range = dtype == DType::f32 ? 127 : 1023;
  const double digits = dtype == DType::f32 ? 23 : 52;
  const auto base = [=](int64_t element) {
    const double spread = unit_random(1, element);
    const double value = element % 3 == 0   ? std::exp2(spread * (2 * range + digits - 1) - range - digits + 1)
                         : element % 3 == 1 ? 0.5 + 1.5 * spread
                                            : 1 + (element % 2 == 0 ? 0.9 : -0.9) * std::exp2(-spread * digits);
    return dtype == DType::f32 ? static_cast<float>(value) : value;
  };
  return {.description = {BinaryFunction::pow, dtype, {{size}}, {{size}}, TensorLayout{{size}}},
          .value = [=](int operand, int64_t element) {
            const bool negative = element % 5 == 0;
            if (operand == 1) return float_bits(dtype, negative ? -base(element) : base(element));
            const double exponent = (2 * unit_random(2, element) - 1) * 1.05 * range / std::log2(base(element));
            return float_bits(dtype, negative ? std::round(exponent) : exponent);
          }};
}

std::vector<int64_t> random_shape(std::mt19937& random) {
  std::vector<int64_t> shape(random() % 3 == 0 ? random() % (max_tensor_rank + 1) : 1 + random() % 3);
  const std::array<int64_t, 12> extents{2, 3, 1, 4, 5, 8, 12, 17, 32, 33, 68, 131};
  for (int64_t& extent : shape) extent = extents[random() % (shape.size() > 4 ? 4 : shape.size() > 2 ? 8 : 12)];
  return shape;
}

TensorLayout random_layout(std::mt19937& random, const std::vector<int64_t>& shape) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random() % 2 == 0) std::ranges::shuffle(order, random);
  TensorLayout layout{shape, shape};
  int64_t stride = random() % 8 == 0 ? 2 : 1;
  for (const size_t axis : order) {
    layout.strides[axis] = random() % 8 == 0 ? -stride : stride;
    stride = stride * shape[axis] + (random() % 6 == 0 ? 1 + random() % 4 : 0);
  }
  return layout;
}

BinaryCase random_case(std::mt19937& random, BinaryFunction function, DType dtype) {
  const std::vector<int64_t> shape = random_shape(random);
  const auto input = [&] {
    std::vector<int64_t> own = shape;
    if (random() % 2 == 0) return random_layout(random, own);
    for (int64_t& extent : own) extent = random() % 3 == 0 ? 1 : extent;
    own.erase(own.begin(), std::ranges::find_if(own, [](int64_t extent) { return extent > 1; }));
    return random_layout(random, own);
  };
  BinaryCase made{.description = {function, dtype, input(), input(), random_layout(random, shape)}};
  for (int& shift : made.shifts) shift = random() % 4 == 0 ? random() % 4 : 0;
  if (random() % 4 == 0) {
    made.in_place_of = 1 + random() % 2;
    (made.in_place_of == 1 ? made.description.a : made.description.b) = made.description.out.value();
  }
  made.value = [dtype](int operand, int64_t element) {
    const bool floating = dtype == DType::f32 || dtype == DType::f64;
    return floating ? float_bits(dtype, 8 * unit_random(operand, element) - 3)
                    : scrambled(operand, element) >> element % 61;
  };
  return made;
}

Config random_gpu_config(std::mt19937& random) {
  return {{"strategy", all_strategies[random() % all_strategies.size()]},
          {"workgroup", 8 << random() % 4},
          {"items", 1 << random() % 3},
          {"tile_width", 2 << random() % 6}};
}

void check_binary(const BinaryCase& given, const std::function<void(Arena&)>& run) {
  const auto& [function, dtype, a, b, out] = given.description;
  const std::array layouts{checked_layout(out.value(), "out"), checked_layout(a, "a"), checked_layout(b, "b")};
  const std::string name = fmt::format("{} {}: out {}, a {}, b {}, shifted by {}, in place of {}", to_string(function),
                                       to_string(dtype), layout_text(layouts[0]), layout_text(layouts[1]),
                                       layout_text(layouts[2]), fmt::join(given.shifts, ", "), given.in_place_of);
  INFO(name);
  Arena before(layouts, size_of(dtype), given.shifts);
  before.offsets[0] = before.offsets[given.in_place_of];
  for (const int operand : {1, 2}) {
    for (int64_t element = 0; element < layout_span(layouts[operand]); ++element) {
      before.set(operand, element, given.value(operand, element));
    }
  }
  Arena after = before;
  run(after);

  const std::vector<int64_t>& shape = layouts[0].shape;
  std::string faults;
  for (int64_t index = 0; index < layout_span(checked_layout({shape}, "out")); ++index) {
    const auto at = [&](int operand) { return element_offset(layouts[operand], shape, index); };
    const auto fault = binary_fault(function, dtype, before.get(1, at(1)), before.get(2, at(2)), after.get(0, at(0)));
    if (fault && faults.size() < 400) faults += fmt::format("element {}: {}; ", index, *fault);
    after.set(0, at(0), before.get(0, at(0)));
  }
  CHECK(faults == "");
  CHECK_MESSAGE((after.memory == before.memory), "memory outside the output changed");
}

}  // namespace tftune::test
