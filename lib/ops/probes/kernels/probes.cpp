#include "ops/probes/kernels.hpp"

#include "machine/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// A value that the compiler cannot see through, and a use that it cannot remove.
volatile float opaque_zero = 0;

HWY_INLINE void keep(FloatVector value) {
  float stored[lanes];
  hn::StoreU(value, Floats(), stored);
  asm volatile("" : : "r"(stored) : "memory");
}

void probe_fma(int64_t iterations) {
  const Floats d;
  const auto factor = hn::Set(d, opaque_zero + 0.5F);
  const auto term = hn::Set(d, opaque_zero + 1);
  FloatVector chains[fma_chains];
#pragma GCC unroll 12
  for (auto& chain : chains) chain = hn::Set(d, opaque_zero);
  for (int64_t iteration = 0; iteration < iterations; ++iteration) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = hn::MulAdd(chain, factor, term);
  }
#pragma GCC unroll 12
  for (const auto& chain : chains) keep(chain);
}

void probe_read(const float* data, int64_t lines, int64_t streams, int64_t ahead) {
  const Floats d;
  const int64_t length = lines / streams * line_floats;
  auto seen = hn::Zero(d);
  for (int64_t at = 0; at < length; at += line_floats) {
    for (int64_t stream = 0; stream < streams; ++stream) {
      const float* line = data + stream * length + at;
      if (ahead != 0) ahead < 64 ? prefetch<3>(line, ahead * line_floats) : prefetch<2>(line, ahead * line_floats);
      auto bits = hn::LoadU(d, line);
      for (int64_t i = lanes; i < line_floats; i += lanes) bits = hn::Or(bits, hn::LoadU(d, line + i));
      seen = hn::Or(seen, bits);
    }
  }
  keep(seen);
}

void probe_update(const float* read, float* first, float* second, float* third, int64_t lines, int64_t ahead) {
  const Floats d;
  const auto none = hn::Set(d, opaque_zero);
  for (int64_t at = 0; at < lines * line_floats; at += line_floats) {
    if (ahead != 0) {
      prefetch(read, at + ahead * line_floats);
      prefetch(first, at + ahead * line_floats);
      prefetch(second, at + ahead * line_floats);
      prefetch(third, at + ahead * line_floats);
    }
    for (int64_t i = at; i < at + line_floats; i += lanes) {
      const auto change = hn::And(hn::LoadU(d, read + i), none);
      hn::StoreU(hn::Xor(hn::LoadU(d, first + i), change), d, first + i);
      hn::StoreU(hn::Xor(hn::LoadU(d, second + i), change), d, second + i);
      hn::StoreU(hn::Xor(hn::LoadU(d, third + i), change), d, third + i);
    }
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
const tftune::LimitKernels& tftune::limit_kernels<tftune::this_isa>() {
  static constexpr LimitKernels kernels{probe_fma, probe_read, probe_update};
  return kernels;
}
