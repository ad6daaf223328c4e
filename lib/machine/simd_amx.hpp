// AMX's instructions, on the tile registers of an AmxShape. Include this last.
#pragma once

#include "machine/simd.hpp"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

constexpr int64_t register_bytes = 1024;

template <int tile>
HWY_INLINE void load_register(const std::byte* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
}

/// For an operand that is read once, and would otherwise push the other out of L1.
template <int tile>
HWY_INLINE void stream_register(const std::byte* from, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
}

template <int tile>
HWY_INLINE void store_register(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(tile) : "memory");
}

template <int tile>
HWY_INLINE void zero_register() {
  asm volatile("tilezero %%tmm%c0" : : "i"(tile));
}

/// Registers 0 to 3 hold the sums, 4 and 5 the rows of the first operand, and 6 and 7 the columns of the second.
template <int sums, bool bytes>
HWY_INLINE void multiply_registers() {
  if constexpr (bytes) {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(4 + sums / 2), "i"(6 + sums % 2));
  } else {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(4 + sums / 2), "i"(6 + sums % 2));
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
#endif
