// The fused update of one run of elements, for each ISA, unrolling and state layout.
#pragma once

#include <cstdint>

#include "machine/isa.hpp"

namespace tftune {

/// One step's scalars, worked out in double precision. The update is
///   g = g * g_scale + l2 * p;  m += (g - m) * gain1;  v = v * beta2 + g * g * gain2;
///   p = p * shrink - step_size * m / (sqrt(v) * v_scale + epsilon).
struct AdamCoefficients {
  float l2, gain1, beta2, gain2, shrink, step_size, v_scale, epsilon, g_scale;
};

/// Interleaved state alternates this many elements of m and of v: one cache line of each.
constexpr int64_t adam_line = 16;

struct AdamArrays {
  float* parameters;
  const float* gradients;
  float* m;
  float* v;
  int64_t size;
  bool zero_gradients;  ///< If set, the gradients are written despite being const.
};

/// Prefetches `prefetch_lines` cache lines ahead, unless that is 0.
using AdamKernel = void (*)(const AdamCoefficients& coefficients, const AdamArrays& arrays, int64_t prefetch_lines);

/// `unroll` is 1, 2 or 4 cache lines an iteration.
template <Isa isa>
AdamKernel adam_kernel(int64_t unroll, bool interleaved);

}  // namespace tftune
