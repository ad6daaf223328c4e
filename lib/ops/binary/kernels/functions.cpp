#include "ops/binary/kernels.hpp"

#include <cmath>

#include "machine/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

template <class T>
HWY_INLINE T integer_quotient(T x, T y) {
  if (y == 0) return static_cast<T>(-1);
  if (std::is_signed_v<T> && y == static_cast<T>(-1)) return static_cast<T>(-static_cast<std::make_unsigned_t<T>>(x));
  return x / y;
}

template <class T>
HWY_INLINE T integer_power(T x, T y) {
  if constexpr (std::is_signed_v<T>) {
    if (y < 0) return x != 1 && x != -1 ? 0 : y % 2 == 0 ? 1 : x;
  }
  std::make_unsigned_t<T> product = 1;
  for (std::make_unsigned_t<T> square = x; y != 0; y >>= 1, square *= square) product *= (y & 1) != 0 ? square : 1;
  return static_cast<T>(product);
}

/// Signed products wrap as unsigned ones do.
template <class D, class V>
HWY_INLINE V wrapping_product(D d, V x, V y) {
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    return hn::Mul(x, y);
  } else {
    const hn::RebindToUnsigned<D> bits;
    return hn::BitCast(d, hn::Mul(hn::BitCast(bits, x), hn::BitCast(bits, y)));
  }
}

template <BinaryFunction function, class D, class V>
HWY_INLINE V apply(D d, V x, V y) {
  using enum BinaryFunction;
  if constexpr (function == add) return hn::Add(x, y);
  if constexpr (function == sub) return hn::Sub(x, y);
  if constexpr (function == mul) return hn::Mul(x, y);
  if constexpr (function == div) return hn::Div(x, y);
  if constexpr (function == prelu) return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), wrapping_product(d, x, y), x);
  if constexpr (function == min || function == max) {
    // A comparison with a NaN is false, which picks y.
    const V picked = hn::IfThenElse(function == min ? hn::Lt(x, y) : hn::Lt(y, x), x, y);
    if constexpr (std::is_floating_point_v<hn::TFromD<D>>) return hn::IfThenElse(hn::IsNaN(x), x, picked);
    return picked;
  }
}

template <BinaryFunction function, class T>
HWY_INLINE void apply_to_line(T* out, const T* a, const T* b, int64_t size) {
  if constexpr (function == BinaryFunction::pow && std::is_floating_point_v<T>) {
    for (int64_t i = 0; i < size; ++i) out[i] = std::pow(a[i], b[i]);
  } else if constexpr (function == BinaryFunction::pow) {
    for (int64_t i = 0; i < size; ++i) out[i] = integer_power(a[i], b[i]);
  } else if constexpr (function == BinaryFunction::div && std::is_integral_v<T>) {
    for (int64_t i = 0; i < size; ++i) out[i] = integer_quotient(a[i], b[i]);
  } else {
    const hn::ScalableTag<T> d;
    const auto width = static_cast<int64_t>(hn::Lanes(d));
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + width <= size; i += width) {
      hn::StoreU(apply<function>(d, hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, out + i);
    }
    const hn::CappedTag<T, 1> one;
    for (; i < size; ++i) out[i] = hn::GetLane(apply<function>(one, hn::Set(one, a[i]), hn::Set(one, b[i])));
  }
}

template <BinaryFunction function, class T>
void binary_lines(const BinaryLines& given) {
  const BinaryLines lines = given;  // A copy cannot alias the output, so it stays in registers.
  for (int64_t row = 0; row < lines.rows; ++row) {
    apply_to_line<function>(static_cast<T*>(lines.out) + row * lines.out_pitch,
                            static_cast<const T*>(lines.a) + row * lines.a_pitch,
                            static_cast<const T*>(lines.b) + row * lines.b_pitch, lines.columns);
  }
}

/// Where the sign makes no difference, signed integers run as `Wrapping` ones.
template <class T, class Wrapping = T>
constexpr BinaryKernel kernels_of[] = {
    binary_lines<BinaryFunction::add, Wrapping>, binary_lines<BinaryFunction::sub, Wrapping>,
    binary_lines<BinaryFunction::mul, Wrapping>, binary_lines<BinaryFunction::div, T>,
    binary_lines<BinaryFunction::pow, T>,        binary_lines<BinaryFunction::prelu, T>,
    binary_lines<BinaryFunction::min, T>,        binary_lines<BinaryFunction::max, T>};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
tftune::BinaryKernel tftune::binary_kernel<tftune::this_isa>(BinaryFunction function, DType dtype) {
  constexpr const BinaryKernel* by_type[] = {
      kernels_of<float>,    kernels_of<double>,  kernels_of<int32_t, uint32_t>, kernels_of<int64_t, uint64_t>,
      kernels_of<uint32_t>, kernels_of<uint64_t>};
  return by_type[static_cast<int>(dtype)][static_cast<int>(function)];
}
