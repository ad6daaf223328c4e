// For kernel sources (*kernels.cpp), which the build compiles once for each kernel ISA with TFTUNE_ISA set to it.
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
using FloatVector = hn::Vec<Floats>;
constexpr int64_t lanes = float_lanes(this_isa);
static_assert(lanes == HWY_LANES(float));

/// Asks for the cache line of base[index], which may lie past the end of the array. `locality` 3 is L1, 2 is L2.
template <int locality = 3, class T>
HWY_INLINE void prefetch(const T* base, int64_t index = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer past its array would be undefined behaviour
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + index * sizeof(T)), 0, locality);
}

}  // namespace tftune
