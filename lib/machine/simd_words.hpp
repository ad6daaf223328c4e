// Vectors of 32-bit lanes from and to narrower values, at any alignment. Include this last, in place of simd.hpp.
#pragma once

#include "base/memory.hpp"
#include "base/short_floats.hpp"

// clang-format off
#include "machine/simd.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

using Words = hn::ScalableTag<uint16_t>;
using Ints = hn::ScalableTag<int32_t>;
using Unsigned = hn::ScalableTag<uint32_t>;
using IntVector = hn::Vec<Ints>;

using UnsignedVector = hn::Vec<Unsigned>;

HWY_INLINE IntVector load_words(const std::byte* from) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(Ints(), read_bytes<int32_t>(from));
#else
  return hn::BitCast(Ints(), hn::LoadU(Bytes(), reinterpret_cast<const uint8_t*>(from)));
#endif
}

/// An integer of this type for each lane.
template <class Narrow>
HWY_INLINE IntVector load_widened(const std::byte* from) {
  return hn::PromoteTo(Ints(), hn::LoadU(hn::Rebind<Narrow, Ints>(), reinterpret_cast<const Narrow*>(from)));
}

HWY_INLINE FloatVector load_halves(const std::byte* from) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(Floats(), widen_half(read_bytes<uint16_t>(from)));
#else
  const auto bytes =
      hn::LoadU(hn::Repartition<uint8_t, hn::Rebind<uint16_t, Floats> >(), reinterpret_cast<const uint8_t*>(from));
  return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bytes));
#endif
}

/// A vector of `tag`, whatever its lanes are.
template <class Tag>
HWY_INLINE void store_unaligned(hn::Vec<Tag> values, Tag tag, std::byte* to) {
#if HWY_TARGET == HWY_SCALAR
  std::memcpy(to, &values.raw, sizeof(hn::TFromD<decltype(tag)>));
#else
  const hn::Repartition<uint8_t, decltype(tag)> bytes;
  hn::StoreU(hn::BitCast(bytes, values), bytes, reinterpret_cast<uint8_t*>(to));
#endif
}

HWY_INLINE FloatVector load_floats(const std::byte* from) { return hn::BitCast(Floats(), load_words(from)); }

HWY_INLINE FloatVector load_bf16(const std::byte* from) {
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(load_widened<uint16_t>(from)));
}

/// Of the two bf16 in each lane.
HWY_INLINE FloatVector first_bf16(IntVector pairs) { return hn::BitCast(Floats(), hn::ShiftLeft<16>(pairs)); }
HWY_INLINE FloatVector second_bf16(IntVector pairs) {
  return hn::BitCast(Floats(), hn::And(pairs, hn::Set(Ints(), -0x10000)));
}

/// With `pairs`, each lane of both factors holds two bf16, and AVX-512 needs its BF16 extension.
template <bool pairs>
HWY_INLINE FloatVector multiply_add(FloatVector one, FloatVector other, FloatVector sums) {
  if constexpr (!pairs) return hn::MulAdd(one, other, sums);
#if HWY_TARGET == HWY_AVX3
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(one.raw), "v"(other.raw));
  return sums;
#else
  const IntVector a = hn::BitCast(Ints(), one), b = hn::BitCast(Ints(), other);
  return hn::MulAdd(first_bf16(a), first_bf16(b), hn::MulAdd(second_bf16(a), second_bf16(b), sums));
#endif
}

/// Both round to nearest, as the functions of short_floats.hpp do.
HWY_INLINE void store_bf16(FloatVector values, std::byte* to) {
  const Unsigned d;
  const UnsignedVector bits = hn::BitCast(d, values);
  const auto half = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1)), hn::Set(d, 0x7FFF));
  const auto rounded = hn::IfThenElse(hn::RebindMask(d, hn::Eq(values, values)), hn::Add(bits, half),
                                      hn::Or(bits, hn::Set(d, 0x400000)));
  const hn::Rebind<uint16_t, Unsigned> shorts;
  store_unaligned(hn::TruncateTo(shorts, hn::ShiftRight<16>(rounded)), shorts, to);
}

HWY_INLINE void store_halves(FloatVector values, std::byte* to) {
#if HWY_TARGET == HWY_SCALAR
  const uint16_t half = narrow_to_half(values.raw);
  std::memcpy(to, &half, sizeof half);
#else
  const hn::Rebind<hwy::float16_t, Floats> halves;
  store_unaligned(hn::DemoteTo(halves, values), halves, to);
#endif
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
