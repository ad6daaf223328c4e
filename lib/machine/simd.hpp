// For the sources in kernels/ folders, which the build compiles once for each kernel ISA with TFTUNE_ISA set to it.
// Include this last, and put the code between HWY_BEFORE_NAMESPACE() and HWY_AFTER_NAMESPACE() in an unnamed
// namespace. Only that code then uses the ISA's instructions: no shared inline function can carry them to an older CPU.
// Only Highway's headers are used; the Context picks the ISA (see with_isa in machine/isa.hpp).
#pragma once

#include <hwy/detect_targets.h>

#undef HWY_TARGET
#define HWY_TARGET TFTUNE_HWY_TARGET
#include <hwy/highway.h>

#include "machine/isa.hpp"

namespace tftune {
namespace hn = hwy::HWY_NAMESPACE;
constexpr Isa this_isa = Isa::TFTUNE_ISA;
using Floats = hn::ScalableTag<float>;
using Bytes = hn::ScalableTag<uint8_t>;
using FloatVector = hn::Vec<Floats>;
constexpr int64_t lanes = float_lanes(this_isa);
constexpr int64_t line_floats = 16;  ///< In a cache line.
static_assert(lanes == HWY_LANES(float));

/// `locality` 3 asks for L1 and 2 for L2. The address is an integer since it may lie past the end of any array.
template <int locality = 3>
HWY_INLINE void prefetch_address(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, locality);
}

template <int locality = 3, class T>
HWY_INLINE void prefetch(const T* base, int64_t index = 0) {
  prefetch_address<locality>(reinterpret_cast<uintptr_t>(base) + index * sizeof(T));
}

}  // namespace tftune

/// Before a loop of at most 16 iterations whose index must be a constant, as it must be to keep an array in registers.
#define TFTUNE_UNROLL _Pragma("GCC unroll 16")

/// Hides where a value came from, so that the compiler neither reloads it for each use nor derives it anew.
#define TFTUNE_PIN_INTEGER(value) asm("" : "+r"(value))
#if HWY_TARGET == HWY_SCALAR || defined(__clang__)
#define TFTUNE_PIN_VECTOR(raw) static_cast<void>(raw)
#elif defined(__x86_64__)
#define TFTUNE_PIN_VECTOR(raw) asm("" : "+v"(raw))
#else
#define TFTUNE_PIN_VECTOR(raw) asm("" : "+w"(raw))
#endif
