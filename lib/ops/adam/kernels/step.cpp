#include "ops/adam/kernels.hpp"

#include <cstring>

#include "machine/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// Square root and division share one unit, which takes 19 and 11 cycles for an AVX-512 vector on Intel's cores and so
/// bounds a cached step. There the quotient comes from a 14-bit reciprocal instead: one Newton step and one correction
/// leave it within an ulp. Other ISAs divide, since their estimates are coarser and differ between vendors.
HWY_INLINE FloatVector quotient(FloatVector dividend, FloatVector divisor) {
  if constexpr (this_isa != Isa::avx512) return hn::Div(dividend, divisor);
  const auto estimate = hn::ApproximateReciprocal(divisor);
  const auto reciprocal = hn::MulAdd(estimate, hn::NegMulAdd(divisor, estimate, hn::Set(Floats(), 1)), estimate);
  const auto rough = hn::Mul(dividend, reciprocal);
  const auto corrected = hn::MulAdd(reciprocal, hn::NegMulAdd(divisor, rough, dividend), rough);
  // A divisor of zero or infinity turns the steps above into NaN, but its estimate is already exact.
  return hn::IfThenElse(hn::Eq(corrected, corrected), corrected, hn::Mul(dividend, estimate));
}

template <bool l2_decay>
HWY_INLINE void update_line(const AdamCoefficients& c, float* HWY_RESTRICT p, const float* HWY_RESTRICT g,
                            float* HWY_RESTRICT m, float* HWY_RESTRICT v) {
  const Floats d;
  for (int64_t i = 0; i < adam_line; i += lanes) {
    const auto parameter = hn::LoadU(d, p + i);
    auto gradient = hn::Mul(hn::LoadU(d, g + i), hn::Set(d, c.g_scale));
    if constexpr (l2_decay) gradient = hn::MulAdd(hn::Set(d, c.l2), parameter, gradient);
    const auto old_mean = hn::LoadU(d, m + i);
    const auto mean = hn::MulAdd(hn::Sub(gradient, old_mean), hn::Set(d, c.gain1), old_mean);
    const auto square =
        hn::MulAdd(hn::Mul(gradient, hn::Set(d, c.gain2)), gradient, hn::Mul(hn::LoadU(d, v + i), hn::Set(d, c.beta2)));
    const auto direction = quotient(mean, hn::MulAdd(hn::Sqrt(square), hn::Set(d, c.v_scale), hn::Set(d, c.epsilon)));
    hn::StoreU(mean, d, m + i);
    hn::StoreU(square, d, v + i);
    hn::StoreU(hn::NegMulAdd(hn::Set(d, c.step_size), direction, hn::Mul(parameter, hn::Set(d, c.shrink))), d, p + i);
  }
}

/// Runs the last, partial line through the same instructions, so that its bits do not depend on where a block ends.
template <bool l2_decay>
HWY_NOINLINE void update_tail(const AdamCoefficients& c, float* p, const float* g, float* m, float* v, int64_t count) {
  float padded[4][adam_line] = {};
  const size_t bytes = count * sizeof(float);
  std::memcpy(padded[0], p, bytes);
  std::memcpy(padded[1], g, bytes);
  std::memcpy(padded[2], m, bytes);
  std::memcpy(padded[3], v, bytes);
  update_line<l2_decay>(c, padded[0], padded[1], padded[2], padded[3]);
  std::memcpy(p, padded[0], bytes);
  std::memcpy(m, padded[2], bytes);
  std::memcpy(v, padded[3], bytes);
}

/// `spread` is the distance between a moment's lines, in lines: 1 when separate and 2 when interleaved.
template <int64_t unroll, int64_t spread, bool l2_decay>
void update_run(const AdamCoefficients& coefficients, const AdamArrays& arrays, int64_t prefetch_lines) {
  const AdamCoefficients c = coefficients;  // A copy cannot alias the arrays, so it stays in registers.
  const auto [p, g, m, v, size, zero_gradients] = arrays;
  float* const zeroed = zero_gradients ? const_cast<float*>(g) : nullptr;
  const int64_t ahead = prefetch_lines * adam_line;
  int64_t i = 0;
  for (; i + unroll * adam_line <= size; i += unroll * adam_line) {
#pragma GCC unroll 4
    for (int64_t line = 0; line < unroll; ++line) {
      const int64_t at = i + line * adam_line;
      if (ahead != 0) {
        prefetch(p, at + ahead);
        prefetch(g, at + ahead);
        prefetch(m, (at + ahead) * spread);
        prefetch(v, (at + ahead) * spread);
      }
      update_line<l2_decay>(c, p + at, g + at, m + at * spread, v + at * spread);
    }
    if (zeroed == nullptr) continue;
    for (int64_t at = 0; at < unroll * adam_line; at += lanes)
      hn::StoreU(hn::Zero(Floats()), Floats(), zeroed + i + at);
  }
  const int64_t rest = i;
  for (; i + adam_line <= size; i += adam_line) update_line<l2_decay>(c, p + i, g + i, m + i * spread, v + i * spread);
  if (i < size) update_tail<l2_decay>(coefficients, p + i, g + i, m + i * spread, v + i * spread, size - i);
  if (zeroed != nullptr) std::memset(zeroed + rest, 0, (size - rest) * sizeof(float));
}

/// Without L2 decay the term is left out, not multiplied by zero: an infinite parameter must not reach the moments.
template <int64_t unroll, int64_t spread>
void adam_f32(const AdamCoefficients& c, const AdamArrays& arrays, int64_t prefetch_lines) {
  (c.l2 != 0 ? update_run<unroll, spread, true> : update_run<unroll, spread, false>)(c, arrays, prefetch_lines);
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
tftune::AdamKernel tftune::adam_kernel<tftune::this_isa>(int64_t unroll, bool interleaved) {
  constexpr AdamKernel kernels[3][2] = {
      {adam_f32<1, 1>, adam_f32<1, 2>}, {adam_f32<2, 1>, adam_f32<2, 2>}, {adam_f32<4, 1>, adam_f32<4, 2>}};
  return kernels[unroll / 2][interleaved ? 1 : 0];
}
