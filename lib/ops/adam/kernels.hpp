// The fused update of one run of elements, for each ISA, precision, unrolling and state layout.
#pragma once

#include <cstdint>

#include "machine/isa.hpp"
#include "ops/adam/arrays.hpp"

namespace tftune {

/// One step's scalars, worked out in double precision. The update is
///   g = g * g_scale + l2 * p;  m += (g - m) * gain1;  v = v * beta2 + g * g * gain2;
///   p = p * shrink - step_size * m / (sqrt(v) * v_scale + epsilon), where AMSGrad takes the largest v so far.
struct AdamCoefficients {
  float l2, gain1, beta2, gain2, shrink, step_size, v_scale, epsilon, g_scale;
};

/// Interleaved state alternates this many elements of m and of v: one cache line of each.
constexpr int64_t adam_line = 16;

struct AdamRun {
  AdamArrays<std::byte*> arrays;
  int64_t size;
  uint32_t noise;  ///< Elements 2i and 2i + 1 are rounded with the halves of the hash of noise + i.
  bool zero_gradients;
  bool follow_copy;
};

struct AdamKernels {
  /// Prefetches `prefetch_lines` cache lines ahead, unless that is 0.
  void (*update)(const AdamCoefficients& coefficients, const AdamRun& run, int64_t prefetch_lines);
  double (*sum_of_squares)(const std::byte* gradients, int64_t size);
};

/// `unroll` is 1, 2 or 4 cache lines an iteration. Only fp32 state can be interleaved.
template <Isa isa>
AdamKernels adam_kernels(AdamPrecision precision, int64_t unroll, bool interleaved);

}  // namespace tftune
