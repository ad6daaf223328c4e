#include "ops/adam/kernels.hpp"

#include <cstring>

#include "machine/simd_words.hpp"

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

struct AdamVectors {
  FloatVector p, g, m, v, max_v;
};

/// m / (sqrt(v) * v_scale + epsilon). For moments in bf16, which have 8 bits, AVX-512's estimates are exact enough.
template <bool in_bf16>
HWY_INLINE FloatVector direction_of(const AdamCoefficients& c, FloatVector m, FloatVector v) {
  constexpr bool estimates = in_bf16 && this_isa == Isa::avx512;
  const auto root = estimates ? hn::ApproximateReciprocal(hn::ApproximateReciprocalSqrt(v)) : hn::Sqrt(v);
  const auto divisor = hn::MulAdd(root, hn::Set(Floats(), c.v_scale), hn::Set(Floats(), c.epsilon));
  return estimates ? hn::Mul(m, hn::ApproximateReciprocal(divisor)) : quotient(m, divisor);
}

template <bool in_bf16>
HWY_INLINE void update_vectors(const AdamCoefficients& c, bool l2_decay, bool amsgrad, AdamVectors& one) {
  const Floats d;
  auto gradient = hn::Mul(one.g, hn::Set(d, c.g_scale));
  // Without L2 decay the term is left out, not multiplied by zero: an infinite parameter must not reach the moments.
  if (l2_decay) gradient = hn::MulAdd(hn::Set(d, c.l2), one.p, gradient);
  one.m = hn::MulAdd(hn::Sub(gradient, one.m), hn::Set(d, c.gain1), one.m);
  one.v = hn::MulAdd(hn::Mul(gradient, hn::Set(d, c.gain2)), gradient, hn::Mul(one.v, hn::Set(d, c.beta2)));
  one.max_v = amsgrad ? hn::IfThenElse(hn::Lt(one.v, one.max_v), one.max_v, one.v) : one.v;
  const auto direction = direction_of<in_bf16>(c, one.m, one.max_v);
  one.p = hn::NegMulAdd(hn::Set(d, c.step_size), direction, hn::Mul(one.p, hn::Set(d, c.shrink)));
}

/// Two rounds of multiplying and folding, with Chris Wellons's "lowbias32" constants. shaders/adam.comp has the same.
HWY_INLINE UnsignedVector rounding_noise(UnsignedVector counter) {
  const Unsigned d;
  counter = hn::Mul(hn::Xor(counter, hn::ShiftRight<16>(counter)), hn::Set(d, 0x7FEB352D));
  counter = hn::Mul(hn::Xor(counter, hn::ShiftRight<15>(counter)), hn::Set(d, 0x846CA68B));
  return hn::Xor(counter, hn::ShiftRight<16>(counter));
}

/// `spread` is the distance between a moment's lines, in lines: 1 when separate and 2 when interleaved.
/// With `extras` it tests for L2 decay and AMSGrad at every line, and without it has neither.
template <AdamPrecision precision, int64_t spread, bool extras = false>
class AdamLines {
 public:
  template <int64_t unroll>
  static void update(const AdamCoefficients& coefficients, const AdamRun& given, int64_t prefetch_lines) {
    if (!extras && (coefficients.l2 != 0 || given.arrays[max_v] != nullptr))
      return AdamLines<precision, spread, true>::template update<1>(coefficients, given, prefetch_lines);
    // Copies cannot alias the arrays, so they stay in registers.
    const AdamCoefficients c = coefficients;
    const AdamRun run = given;
    int64_t at = 0;
    for (; at + unroll * line <= run.size; at += unroll * line) {
#pragma GCC unroll 4
      for (int64_t first = at; first < at + unroll * line; first += line) {
        if (prefetch_lines != 0) prefetch_line(run, first + prefetch_lines * line);
        update_line(c, run, first);
      }
      for (int64_t byte = 0; run.zero_gradients && byte < unroll * line * widths[gradients]; byte += 4 * lanes)
        store_unaligned(hn::Zero(Floats()), Floats(), address(run, gradients, at) + byte);
    }
    for (; at < run.size; at += line) update_tail(coefficients, given, at);
  }

  static double sum_of_squares(const std::byte* values, int64_t size) {
    constexpr int64_t step = 4 * lanes;
    constexpr int64_t width = widths[gradients];
    const Floats d;
    FloatVector sums[4]{hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    const auto add = [&](const std::byte* from) HWY_ATTR {
      TFTUNE_UNROLL
      for (int64_t part = 0; part < 4; ++part) {
        const FloatVector gradient = load_gradients(from + part * lanes * width);
        sums[part] = hn::MulAdd(gradient, gradient, sums[part]);
      }
    };
    for (; size >= step; size -= step, values += step * width) {
      for (int64_t byte = 0; lanes > 1 && byte < step * width; byte += cache_line_bytes) prefetch(values, 2048 + byte);
      add(values);
    }
    alignas(4) std::byte padded[step * width]{};
    std::memcpy(padded, values, size * width);
    add(padded);
    return hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))));
  }

 private:
  using enum adam_array::Place;
  static constexpr AdamArrays<int64_t> widths = adam_widths(precision);
  static constexpr int64_t line = cache_line_bytes / widths[parameters];

  static constexpr int64_t offset(size_t array, int64_t at) {
    return at * widths[array] * (array == m || array == v ? spread : 1);
  }
  static HWY_INLINE std::byte* address(const AdamRun& run, size_t array, int64_t at) {
    return run.arrays[array] + offset(array, at);
  }
  static HWY_INLINE bool has(const AdamRun& run, size_t array) {
    return array < max_v || ((array == copy ? widths[copy] > 0 : extras) && run.arrays[array] != nullptr);
  }

  static HWY_INLINE FloatVector load_gradients(const std::byte* from) {
    if constexpr (precision == AdamPrecision::f32) return load_floats(from);
    return precision == AdamPrecision::mixed_f16 ? load_halves(from) : load_bf16(from);
  }

  static HWY_INLINE void store_copy(FloatVector values, std::byte* to) {
    precision == AdamPrecision::mixed_f16 ? store_halves(values, to) : store_bf16(values, to);
  }

  static HWY_INLINE void prefetch_line(const AdamRun& run, int64_t at) {
    TFTUNE_UNROLL
    for (size_t array = 0; array < count; ++array) {
      if (has(run, array)) prefetch(run.arrays[array], offset(array, at));
    }
  }

  static HWY_INLINE void update_line(const AdamCoefficients& c, const AdamRun& run, int64_t at) {
    for (int64_t lane = 0; lane < line_floats; lane += lanes) {
      if constexpr (precision == AdamPrecision::bf16) {
        update_pairs(c, run, at + 2 * lane);
      } else {
        update_floats(c, run, at, lane);
      }
    }
  }

  static HWY_INLINE void update_floats(const AdamCoefficients& c, const AdamRun& run, int64_t at, int64_t lane) {
    const Floats d;
    const auto place = [&](size_t array) { return address(run, array, at) + lane * widths[array]; };
    const bool amsgrad = has(run, max_v);
    AdamVectors one{load_floats(place(parameters)), load_gradients(place(gradients)), load_floats(place(m)),
                    load_floats(place(v)), amsgrad ? load_floats(place(max_v)) : hn::Zero(d)};
    if (has(run, copy) && run.follow_copy) {
      alignas(4) std::byte rounded[2 * lanes];
      store_copy(one.p, rounded);
      const FloatVector seen = load_gradients(place(copy));
      one.p = hn::IfThenElse(hn::Eq(seen, load_gradients(rounded)), one.p, seen);
    }
    update_vectors<false>(c, extras && c.l2 != 0, amsgrad, one);
    store_unaligned(one.m, d, place(m));
    store_unaligned(one.v, d, place(v));
    store_unaligned(one.p, d, place(parameters));
    if (amsgrad) store_unaligned(one.max_v, d, place(max_v));
    if (has(run, copy)) store_copy(one.p, place(copy));
  }

  /// Each lane holds two neighbours, so nothing is shuffled. A value is rounded by adding 16 random bits below its last
  /// place and cutting them off. A NaN here has zeros in those bits, and so stays one. An element's parameter and
  /// moments share their noise: each is still rounded without bias.
  static HWY_INLINE void update_pairs(const AdamCoefficients& c, const AdamRun& run, int64_t at) {
    const Unsigned d;
    const bool amsgrad = has(run, max_v);
    const auto load = [&](size_t array) HWY_ATTR { return load_words(address(run, array, at)); };
    const IntVector ps = load(parameters), gs = load(gradients), ms = load(m), vs = load(v);
    const IntVector maxima = amsgrad ? load(max_v) : vs;
    AdamVectors first{first_bf16(ps), first_bf16(gs), first_bf16(ms), first_bf16(vs), first_bf16(maxima)};
    AdamVectors second{second_bf16(ps), second_bf16(gs), second_bf16(ms), second_bf16(vs), second_bf16(maxima)};
    update_vectors<true>(c, extras && c.l2 != 0, amsgrad, first);
    update_vectors<true>(c, extras && c.l2 != 0, amsgrad, second);
    const auto noise = rounding_noise(hn::Add(hn::Iota(d, 0), hn::Set(d, run.noise + static_cast<uint32_t>(at / 2))));
    const auto first_noise = hn::And(noise, hn::Set(d, 0xFFFF)), second_noise = hn::ShiftRight<16>(noise);
    const auto store = [&](size_t array, FloatVector low, FloatVector high) HWY_ATTR {
      store_unaligned(hn::OrAnd(hn::ShiftRight<16>(hn::Add(hn::BitCast(d, low), first_noise)),
                                hn::Add(hn::BitCast(d, high), second_noise), hn::Set(d, 0xFFFF0000)),
                      d, address(run, array, at));
    };
    store(parameters, first.p, second.p);
    store(m, first.m, second.m);
    store(v, first.v, second.v);
    if (amsgrad) store(max_v, first.max_v, second.max_v);
  }

  /// Runs up to one line through the same instructions, so that its bits do not depend on where a block ends.
  static HWY_NOINLINE void update_tail(const AdamCoefficients& c, const AdamRun& run, int64_t at) {
    const int64_t size = std::min(line, run.size - at);
    alignas(cache_line_bytes) std::byte padded[count][cache_line_bytes]{};
    AdamRun part = run;
    part.noise += static_cast<uint32_t>(at / 2);
    for (size_t array = 0; size < line && array < count; ++array) {
      if (has(run, array)) std::memcpy(padded[array], address(run, array, at), size * widths[array]);
    }
    for (size_t array = 0; array < count; ++array) {
      if (has(run, array)) part.arrays[array] = size < line ? padded[array] : address(run, array, at);
    }
    update_line(c, part, 0);
    for (size_t array = 0; size < line && array < count; ++array) {
      if (has(run, array) && array != gradients)
        std::memcpy(address(run, array, at), padded[array], size * widths[array]);
    }
    if (run.zero_gradients) std::memset(address(run, gradients, at), 0, size * widths[gradients]);
  }
};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

namespace tftune {
namespace {

template <AdamPrecision precision, int64_t spread = 1, class Lines = AdamLines<precision, spread>>
AdamKernels unrolled_adam(int64_t unroll) {
  constexpr std::array updates{Lines::template update<1>, Lines::template update<2>, Lines::template update<4>};
  return {updates.at(unroll / 2), Lines::sum_of_squares};
}

}  // namespace

template <>
AdamKernels adam_kernels<this_isa>(AdamPrecision precision, int64_t unroll, bool interleaved) {
  using enum AdamPrecision;
  if (precision == f32) return interleaved ? unrolled_adam<f32, 2>(unroll) : unrolled_adam<f32>(unroll);
  if (precision == bf16) return unrolled_adam<bf16>(unroll);
  return precision == mixed_f16 ? unrolled_adam<mixed_f16>(unroll) : unrolled_adam<mixed_bf16>(unroll);
}

}  // namespace tftune
