// The steps from a product of Q and K to a weight, and from a row's sums to its place in Y.
//
// A row's weights are 2^(logit - reference). The reference starts at the lowest float, and only ever rises to a logit
// that the row has seen, so a row with a visible key has a sum of at least 1.
#pragma once

#include <cfloat>
#include <cmath>
#include <numbers>

// clang-format off
#include "rows.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// 2^x, within 2e-7, or if it is to be `rough` within 1e-4. It is 0 for minus infinity, NaN for NaN, and at least 2^64
/// wherever it should be.
template <bool rough = false>
HWY_INLINE FloatVector power_of_two(FloatVector x) {
  const Floats d;
  // Fitted on [0, 1] for the least relative error, with exactly 1 at 0.
  const auto of_fraction = [d](FloatVector f) HWY_ATTR {
    constexpr float fine[]{0.00186714452F, 0.00901699972F, 0.055799935F, 0.240164444F, 0.693151312F},
        coarse[]{0.0770675849F, 0.227644402F, 0.69511692F};
    constexpr size_t terms = rough ? std::size(coarse) : std::size(fine);
    FloatVector sum = hn::Set(d, (rough ? coarse : fine)[0]);
    TFTUNE_UNROLL
    for (size_t term = 1; term < terms; ++term) sum = hn::MulAdd(sum, f, hn::Set(d, (rough ? coarse : fine)[term]));
    return hn::MulAdd(sum, f, hn::Set(d, 1));
  };
#if HWY_TARGET == HWY_AVX3
  // Both instructions round x down, and the first gives 0 for an infinity.
  constexpr int down = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
  return {_mm512_maskz_scalef_ps(0xFFFF, of_fraction({_mm512_maskz_reduce_ps(0xFFFF, x.raw, down)}).raw, x.raw)};
#else
  x = hn::IfThenElse(hn::Lt(x, hn::Set(d, -127)), hn::Set(d, -127), x);
  x = hn::IfThenElse(hn::Gt(x, hn::Set(d, 64)), hn::Set(d, 64), x);
  const FloatVector whole = hn::Floor(x);
  // The sum's last bits are the exponent of 2^whole. That of 2^-127 makes a zero.
  const IntVector exponent = hn::BitCast(Ints(), hn::Add(whole, hn::Set(d, 0x1p23F + 127)));
  return hn::Mul(of_fraction(hn::Sub(x, whole)), hn::BitCast(d, hn::ShiftLeft<23>(exponent)));
#endif
}

HWY_INLINE float power_of_two(float x) { return hn::GetLane(power_of_two(hn::Set(Floats(), x))); }

/// cap * tanh(x). Near 0, the quotient of powers would lose what a large cap then magnifies, so a series serves there.
HWY_INLINE FloatVector soft_capped(FloatVector x, float cap) {
  const Floats d;
  const FloatVector one = hn::Set(d, 1), square = hn::Mul(x, x);
  const FloatVector power = power_of_two(hn::Mul(hn::Abs(x), hn::Set(d, -2 * std::numbers::log2e_v<float>)));
  const FloatVector far = hn::CopySign(hn::Div(hn::Sub(one, power), hn::Add(one, power)), x);
  FloatVector series = hn::Set(d, -17.F / 315);
  for (const float term : {2.F / 15, -1.F / 3, 1.F}) series = hn::MulAdd(series, square, hn::Set(d, term));
  return hn::Mul(hn::IfThenElse(hn::Lt(square, hn::Set(d, 0.04F)), hn::Mul(series, x), far), hn::Set(d, cap));
}

HWY_INLINE float slope_of(const AttentionCall& call, int64_t head) {
  return std::numbers::log2e_v<float> * (call.slopes != nullptr ? call.slopes[head] : 1);
}

/// For visible keys. The lowest float, which some callers put for minus infinity, must not overflow into it.
HWY_INLINE FloatVector with_bias(FloatVector logits, FloatVector bias, FloatVector slope) {
  const FloatVector sum = hn::MulAdd(bias, slope, logits), lowest = hn::Set(Floats(), -FLT_MAX);
  return hn::IfThenElse(hn::Lt(sum, lowest), lowest, sum);
}

HWY_INLINE void scale_floats(float* floats, int64_t count, float factor) {
  const Floats d;
  for (int64_t at = 0; at < count; at += lanes)
    hn::Store(hn::Mul(hn::Load(d, floats + at), hn::Set(d, factor)), d, floats + at);
}

/// Where a row of Y is, and what its keys have added up to. The values are padded, and get overwritten.
struct RowSums {
  int64_t sequence, head, query;
  float* values;
  float reference, weights;
};

inline float* partials_of(const AttentionCall& call, int64_t sequence, int64_t head, int64_t query) {
  const int64_t row = (sequence * call.queries + query) * call.heads + head;
  return call.partials + row * call.parts * partial_floats(call.value_head);
}

inline void write_row(const AttentionCall& call, const RowSums& row) {
  float weights = row.weights;
  if (call.sinks != nullptr) weights += std::exp2(call.sinks[row.head] * std::numbers::log2e_v<float> - row.reference);
  scale_floats(row.values, call.value_head, weights == 0 ? 0 : 1 / weights);
  // The narrow numbers take the place of floats that have been read.
  for (int64_t at = 0; call.y.type != CacheType::f32 && at < call.value_head; at += lanes) {
    const FloatVector values = hn::Load(Floats(), row.values + at);
    std::byte* const to = reinterpret_cast<std::byte*>(row.values) + 2 * at;
    call.y.type == CacheType::f16 ? store_halves(values, to) : store_bf16(values, to);
  }
  std::memcpy(call.y.row(row.sequence, row.head, row.query), row.values, row_bytes(call.y.type, call.value_head));
}

inline void finish_row(const AttentionCall& call, int64_t part, const RowSums& row) {
  if (call.parts == 1) return write_row(call, row);
  const int64_t width = padded(call.value_head);
  float* const partial = partials_of(call, row.sequence, row.head, row.query) + part * partial_floats(call.value_head);
  std::copy_n(row.values, width, partial);
  partial[width] = row.reference;
  partial[width + 1] = row.weights;
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
