#include "ops/binary/tune/reference.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/text.hpp"

namespace tftune {
namespace {

template <class T>
T from_bits(uint64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T exact_power(T base, T exponent) {
  if (exponent == 0) return 1;
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base == 1 || base == -1 ? exact_power<T>(base, exponent & 1) : 0;
  }
  const auto root = static_cast<uint64_t>(exact_power<T>(base, exponent / 2));
  return static_cast<T>(root * root * (exponent % 2 == 0 ? 1 : static_cast<uint64_t>(base)));
}

/// Integers are exact in 128 bits, then wrap; floats are rounded from long double.
template <class T>
T expected_value(BinaryFunction function, T a, T b) {
  constexpr bool floating = std::is_floating_point_v<T>;
  using Wide =
      std::conditional_t<floating, long double, std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>>;
  const Wide x = a;
  const Wide y = b;
  switch (function) {
    case BinaryFunction::add: return static_cast<T>(x + y);
    case BinaryFunction::sub: return static_cast<T>(x - y);
    case BinaryFunction::mul: return static_cast<T>(x * y);
    case BinaryFunction::div: return static_cast<T>(floating || y != 0 ? x / y : -1);
    case BinaryFunction::prelu: return static_cast<T>(static_cast<long double>(a) < 0 ? x * y : x);
    case BinaryFunction::min: return std::isnan(b) || b < a ? b : a;
    case BinaryFunction::max: return std::isnan(b) || b > a ? b : a;
    case BinaryFunction::pow: break;
  }
  if constexpr (floating) {
    return static_cast<T>(std::pow(x, y));
  } else {
    return exact_power(a, b);
  }
}

template <class T>
bool close_enough(BinaryFunction function, T expected, T got, bool to_nearest) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(expected)) return std::isnan(got);
    if (std::isinf(expected)) return got == expected;
    // A GPU may flush a denormal result to zero.
    if (std::abs(expected) < std::numeric_limits<T>::min()) {
      return std::abs(got) <= std::numeric_limits<T>::min() &&
             (got == 0 || std::signbit(got) == std::signbit(expected));
    }
    // Vulkan allows a quotient 2.5 units in the last place, and without a rounding mode either neighbour of a sum or a
    // product. Rounding twice can also put a double's reference on the other neighbour.
    const bool either =
        (!to_nearest || sizeof(T) == 8) && function != BinaryFunction::min && function != BinaryFunction::max;
    const T ulps = function == BinaryFunction::div ? 3 : function == BinaryFunction::pow ? 2 : either ? 1 : 0;
    return std::abs(got - expected) <= ulps * std::ldexp(std::numeric_limits<T>::epsilon(), std::ilogb(expected));
  } else {
    return got == expected;
  }
}

template <class T>
std::optional<std::string> typed_fault(BinaryFunction function, uint64_t a, uint64_t b, uint64_t got, bool to_nearest) {
  const T expected = expected_value(function, from_bits<T>(a), from_bits<T>(b));
  if (close_enough(function, expected, from_bits<T>(got), to_nearest)) return std::nullopt;
  return fmt::format("{}({}, {}) is {}, not {}", to_string(function), from_bits<T>(a), from_bits<T>(b),
                     from_bits<T>(got), expected);
}

}  // namespace

std::optional<std::string> binary_fault(BinaryFunction function, DType dtype, uint64_t a, uint64_t b, uint64_t got,
                                        bool to_nearest) {
  constexpr std::array by_type{typed_fault<float>,   typed_fault<double>,   typed_fault<int32_t>,
                               typed_fault<int64_t>, typed_fault<uint32_t>, typed_fault<uint64_t>};
  return by_type.at(static_cast<size_t>(dtype))(function, a, b, got, to_nearest);
}

int64_t element_offset(const TensorLayout& layout, std::span<const int64_t> shape, int64_t index) {
  int64_t offset = 0;
  for (size_t back = 1; back <= layout.shape.size(); ++back) {
    const int64_t extent = layout.shape[layout.shape.size() - back];
    const int64_t stride = layout.strides[layout.shape.size() - back];
    const int64_t position = index % shape[shape.size() - back] % extent;
    offset += stride < 0 ? (extent - 1 - position) * -stride : position * stride;
    index /= shape[shape.size() - back];
  }
  return offset;
}

int64_t layout_span(const TensorLayout& layout) {
  int64_t span = 1;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] == 0) return 0;
    span += (layout.shape[axis] - 1) * std::abs(layout.strides[axis]);
  }
  return span;
}

}  // namespace tftune
