// The instructions of matmul's tiles that Highway 1.0 lacks. A vector is always 32-bit lanes, one for each row of W,
// whether a lane holds four bytes or two 16-bit halves. Include this last, in place of machine/simd.hpp.
#pragma once

#include "ops/matmul/format.hpp"

// clang-format off
#include "machine/simd_words.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

#if HWY_TARGET == HWY_AVX3
#define TFTUNE_X86(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define TFTUNE_X86(name) _mm256_##name
#endif

/// Replaces each byte, which is below 16, by that entry of the table.
HWY_INLINE IntVector look_up_bytes(const uint8_t* table, IntVector indices) {
#if HWY_TARGET == HWY_SCALAR
  uint32_t word = 0;
  for (int shift = 0; shift < 32; shift += 8) word |= uint32_t{table[(indices.raw >> shift) & 15]} << shift;
  return hn::Set(Ints(), static_cast<int32_t>(word));
#else
  return hn::BitCast(Ints(), hn::TableLookupBytes(hn::LoadDup128(Bytes(), table), hn::BitCast(Bytes(), indices)));
#endif
}

/// In each lane, the sum of the two products of signed 16-bit halves.
HWY_INLINE IntVector half_pairs(IntVector a, IntVector b) {
#ifdef TFTUNE_X86
  return {TFTUNE_X86(madd_epi16)(a.raw, b.raw)};
#elif HWY_TARGET == HWY_SCALAR
  return hn::Set(Ints(), static_cast<int16_t>(a.raw) * static_cast<int16_t>(b.raw) + (a.raw >> 16) * (b.raw >> 16));
#else
  const int16x8_t x = vreinterpretq_s16_s32(a.raw), y = vreinterpretq_s16_s32(b.raw);
  return IntVector(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#endif
}

#ifdef TFTUNE_X86
/// In each 16-bit half, the sum of two products of an unsigned and a signed byte.
HWY_INLINE IntVector byte_pairs(IntVector unsigned_bytes, IntVector signed_bytes) {
  return {TFTUNE_X86(maddubs_epi16)(unsigned_bytes.raw, signed_bytes.raw)};
}

/// The same for two signed bytes. The signs of w move over to x, which leaves w unsigned and small enough.
HWY_INLINE IntVector signed_byte_pairs(IntVector w, IntVector x) {
#if HWY_TARGET == HWY_AVX3
  const IntVector moved{_mm512_mask_sub_epi8(x.raw, _mm512_movepi8_mask(w.raw), _mm512_setzero_si512(), x.raw)};
#else
  const IntVector moved{_mm256_sign_epi8(x.raw, w.raw)};
#endif
  return byte_pairs({TFTUNE_X86(abs_epi8)(w.raw)}, moved);
}
#endif

/// Adds each lane's four products of bytes to `sums`. The bytes of x are from -127 to 127. Those of w are signed too,
/// except with x86's `dot` instruction. The dot instructions are written out, so that one source serves both tiers:
/// with intrinsics the compiler would be free to use the extension anywhere.
template <bool dot>
HWY_INLINE IntVector add_quads(IntVector sums, IntVector w, IntVector x) {
#if HWY_TARGET == HWY_SCALAR
  for (int shift = 0; shift < 32; shift += 8)
    sums.raw += static_cast<int8_t>(w.raw >> shift) * static_cast<int8_t>(x.raw >> shift);
  return sums;
#else
  if constexpr (dot) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(w.raw), "v"(x.raw));
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(w.raw), "x"(x.raw));
#else
    asm(".arch armv8.2-a+crypto+dotprod+i8mm\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(w.raw), "w"(x.raw));
#endif
    return sums;
  }
#ifdef TFTUNE_X86
  return hn::Add(sums, half_pairs(signed_byte_pairs(w, x), hn::Set(Ints(), 0x00010001)));
#else
  const int8x16_t a = vreinterpretq_s8_s32(w.raw), b = vreinterpretq_s8_s32(x.raw);
  return IntVector(vpadalq_s16(sums.raw, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))));
#endif
#endif
}

#if HWY_TARGET == HWY_NEON
/// Each operand is two rows of eight signed bytes. Lane 2 i + j gets the dot product of row i of a and row j of b.
HWY_INLINE IntVector add_square(IntVector sums, IntVector a, IntVector b) {
  asm(".arch armv8.2-a+crypto+dotprod+i8mm\nsmmla %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(a.raw), "w"(b.raw));
  return sums;
}
#endif

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
