// Decodes integers for the AMX tile.
#pragma once

#include "amx_tile.hpp"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// Decodes weights 32 `unit` to 32 `unit` + 31 of a panel.
///
/// A code becomes a float by being put into the mantissa of a power of two, which the multiply-add takes away again.
/// With a scale of 15 bits that is exact, so zero stays zero.
template <Encoding packed>
HWY_INLINE void decode_integers(const std::byte* panel, uint64_t unit, std::byte* to) {
  constexpr Encoding encoding = [] {
    Encoding shorter = packed;
    shorter.run = std::min(packed.run, 32);
    return shorter;
  }();
  const Floats d;
  constexpr int runs = 32 / encoding.run;
  constexpr float base = encoding.wide() ? 32768 : 128;
  constexpr __mmask64 place = encoding.wide() ? 0x2222222222222222 : 0x4444444444444444;
  __m512i values[2] = {_mm512_castps_si512(_mm512_set1_ps(base)), _mm512_castps_si512(_mm512_set1_ps(base))};
  TFTUNE_UNROLL
  for (int part = 0; part < runs; ++part) {
    const uint64_t first = 32 * unit;
    const uint64_t group = first / encoding.group + part * encoding.run / encoding.group;
    const int run = static_cast<int>(first % encoding.group + part * encoding.run % encoding.group) / encoding.run;
    const GroupReader<encoding, true> w{panel + group * encoding.group_bytes(), 0};
    const FloatVector group_scale = hn::Mul(w.scale(), hn::Set(d, bf16_rounding_factor));
    FloatVector scale = encoding.sub_scales ? hn::Mul(group_scale, hn::BitCast(d, w.sub_scale(run))) : group_scale;
    scale = hn::And(scale, hn::BitCast(d, hn::Set(Unsigned(), 0xFFFFFE00)));
    FloatVector offset = hn::Mul(scale, hn::Set(d, -(base + zero_of(encoding, true))));
    if constexpr (encoding.minima) {
      const IntVector minima = encoding.sub_scales
                                   ? hn::And(hn::ShiftRightSame(w.minima(run / 2), run % 2 * 16), hn::Set(Ints(), 255))
                                   : hn::Set(Ints(), 1);
      offset =
          hn::NegMulAdd(hn::Mul(w.minimum_scale(), hn::Set(d, bf16_rounding_factor)), hn::ConvertTo(d, minima), offset);
    }
    TFTUNE_UNROLL
    for (int step = 0; step < encoding.run / 4; ++step) {
      const __m512i codes = w.codes(run, step).raw;
      __m512i weights[4];
      TFTUNE_UNROLL
      for (uint32_t at = 0; at < 4; ++at) {
        __m512i& value = values[at % 2];
        value = _mm512_mask_shuffle_epi8(value, place, codes, within_lanes(at * 0x01010101));
        weights[at] = _mm512_castps_si512(_mm512_fmadd_ps(_mm512_castsi512_ps(value), scale.raw, offset.raw));
      }
      TFTUNE_UNROLL
      for (int at = 0; at < 4; at += 2, to += 64) {
        _mm512_store_si512(
            to, _mm512_mask_shuffle_epi8(weights[at + 1], 0x3333333333333333, weights[at], within_lanes(0x0302)));
      }
    }
  }
}

/// Decodes one group of a panel to signed bytes and a scale.
template <Encoding encoding>
HWY_INLINE void decode_bytes(const std::byte* panel, uint64_t unit, std::byte* to) {
  const GroupReader<encoding, true> w{panel + unit * encoding.group_bytes(), 0};
  _mm512_store_ps(to + unpacked(encoding).scales_at(), w.scale().raw);
#pragma GCC unroll 1
  for (int run = 0; run < encoding.group / encoding.run; ++run) {
    TFTUNE_UNROLL
    for (int step = 0; step < encoding.run / 4; ++step, to += 64)
      _mm512_store_si512(to, _mm512_sub_epi8(w.codes(run, step).raw, _mm512_set1_epi8(zero_of(encoding, true))));
  }
}

/// Each half of the tile is a panel.
template <auto decode>
HWY_INLINE void by_panel(const AmxTask& tile, int64_t half, uint64_t unit, std::byte* to) {
  decode(tile.w + half * tile.panel_at[1], unit, to);
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
#endif
