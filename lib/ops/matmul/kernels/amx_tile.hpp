// One AMX tile of 32 x 32 for every encoding. It multiplies bf16, or int8 where a sum can run over a whole group.
//
// Scales for short runs would make int8 sums leave the tile registers after every instruction. In bf16 they are part of
// the weights, and the sums stay there along all of k. The vector units decode a little ahead of the matrix unit.
#pragma once

#include "ops/matmul/families/floats.hpp"

// clang-format off
#include "integer_operands.hpp"
#include "machine/simd_amx.hpp"
// clang-format on

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// Whole lines, so that no row of a tile register lies in two.
struct alignas(64) AmxBytes : Int8Block<256> {};

template <int tile>
HWY_INLINE void take_register(int32_t (&to)[amx_rows][amx_columns]) {
  store_register<tile>(&to[tile / 2 * 16][tile % 2 * 16], sizeof to[0]);
  zero_register<tile>();
}

HWY_INLINE __m512i as_bf16(__m512 first, __m512 second) {
  __m512i rounded;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(first), "v"(second));
  return rounded;
}

void round_to_bf16(const float* x, int64_t blocks, std::byte* to, int64_t stride) {
  for (; blocks > 0; --blocks, x += 2 * lanes, to += stride)
    _mm512_store_si512(to, as_bf16(_mm512_loadu_ps(x), _mm512_loadu_ps(x + lanes)));
}

/// For a byte shuffle: `pattern` names the source of each byte of a lane, counted from the lane's own first byte.
HWY_INLINE __m512i within_lanes(uint32_t pattern) {
  const auto lane = [&](uint32_t index) { return static_cast<int>(pattern + 0x04040404 * index); };
  return _mm512_set4_epi32(lane(3), lane(2), lane(1), lane(0));
}

/// Multiplies units, which are groups of `target`. Unless it is null, `decode(tile, half, unit, to)` makes them,
/// for 16 rows of W at a time, from groups of `group` weights.
template <Encoding target, int group = target.group, auto decode = nullptr>
class AmxTile {
 public:
  static void run(const MatmulTile& given) {
    const AmxTask tile = static_cast<const AmxTask&>(given);
    const uint64_t units = tile.groups * (group / target.group);
    const uint64_t wrap = tile.keeps || !decodes ? UINT64_MAX : 2 * lead - 1;
    const std::byte* const w = decodes ? tile.unpack_to : tile.w;
    const int64_t w_stride = decodes ? static_cast<int64_t>(units) * unit_bytes : tile.panel_at[1];
    const bool tall = tile.rows > 16;
    const uint64_t y_rows = tile.y == nullptr ? 0 : tile.rows;
    uint64_t fetched = 0;
    alignas(64) int32_t results[amx_rows][amx_columns];
    asm volatile("tilezero %tmm0\ntilezero %tmm1\ntilezero %tmm2\ntilezero %tmm3");
    // Each half of the tile multiplies and then decodes, so that there is vector work to do while the product is made.
    const auto decode_half = [&](int64_t half, uint64_t unit) HWY_ATTR {
      if constexpr (decodes) {
        if (unit < units) decode(tile, half, unit, tile.unpack_to + (unit & wrap) * unit_bytes + half * w_stride);
      }
    };
    for (uint64_t unit = decodes ? -lead : 0; unit != units; ++unit) {
      const bool multiplies = unit < units;
      const std::byte* const x = tile.x + (multiplies ? unit * tile.rows * x_stride : 0);
      const std::byte* const weights = w + (multiplies ? (unit & wrap) * unit_bytes : 0);
      for (int64_t part = 0; multiplies && part < parts; ++part) {
        multiply<0>(x + 64 * part, weights + part * register_bytes, tall);
        if (part + 1 < parts) multiply<1>(x, weights + w_stride + part * register_bytes, tall);
      }
      decode_half(0, unit + lead);
      if (multiplies) {
        multiply<1>(x, weights + w_stride + (parts - 1) * register_bytes, tall);
        const uintptr_t ahead = tile.prefetch.at(static_cast<int64_t>(unit) * target.group);
        for (int64_t at = 0; at < tile.prefetch.step * target.group / 256; at += 64) {
          prefetch_address<2>(ahead + at);
          prefetch_address<2>(ahead + at + tile.prefetch.panel_stride);
        }
        for (; fetched < y_rows && fetched * units < (unit + 1) * y_rows; ++fetched) {
          for (const int at : {0, 64, 127}) prefetch_address<2>(reinterpret_cast<uintptr_t>(tile.y[fetched]) + at);
        }
      }
      const bool last = unit + 1 == units;
      const bool adds = multiplies && (bytes || last);
      if (adds) take_sums(results, tall);
      decode_half(1, unit + lead);
      if (adds) add_sums(tile, results, x, weights, w_stride, tile.starts && (!bytes || unit == 0), y_rows > 0 && last);
    }
  }

 private:
  static constexpr bool bytes = !target.floats();
  static constexpr bool decodes = !std::is_null_pointer_v<decltype(decode)>;
  static constexpr int64_t unit_bytes = target.group_bytes();
  static constexpr int64_t parts = bytes ? 4 : 1;  ///< Registers that a unit fills along k.
  static constexpr int64_t x_stride = bytes ? sizeof(AmxBytes) : 64;
  /// A tile register can load only what has reached the cache, so decoding is this many units ahead.
  static constexpr uint64_t lead = bytes ? 1 : 2;

  /// The first half loads x for both. A register's rows past the tile's last get whatever follows in the scratch, and
  /// their sums are never used.
  template <int half>
  static HWY_INLINE void multiply(const std::byte* x, const std::byte* w, bool tall) {
    if (half == 0) stream_register<4>(x, x_stride);
    load_register<6 + half>(w, 64);
    multiply_registers<half, bytes>();
    if (!tall) return;
    if (half == 0) stream_register<5>(x + 16 * x_stride, x_stride);
    multiply_registers<2 + half, bytes>();
  }

  static HWY_INLINE void take_sums(int32_t (&results)[amx_rows][amx_columns], bool tall) {
    take_register<0>(results);
    take_register<1>(results);
    if (!tall) return;
    take_register<2>(results);
    take_register<3>(results);
  }

  static HWY_INLINE void add_sums(const AmxTask& tile, const int32_t (&results)[amx_rows][amx_columns],
                                  const std::byte* x, const std::byte* w, int64_t w_stride, bool starts, bool ends) {
    const Floats d;
    const auto present = static_cast<__mmask32>((uint64_t{1} << tile.columns) - 1);
    const __mmask16 halves[2]{static_cast<__mmask16>(present), static_cast<__mmask16>(present >> 16)};
    FloatVector bias[2]{hn::Zero(d), hn::Zero(d)};
    for (int64_t half = 0; tile.bias != nullptr && half < 2; ++half)
      bias[half].raw = _mm512_maskz_loadu_ps(halves[half], tile.bias + half * lanes);
    for (int64_t row = 0; row < tile.rows; ++row) {
      float* const kept = tile.sums + row * amx_columns;
      FloatVector sums[2];
      TFTUNE_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        const IntVector result = hn::Load(Ints(), results[row] + half * lanes);
        const FloatVector before = starts ? bias[half] : hn::Load(d, kept + half * lanes);
        if constexpr (bytes) {
          const FloatVector scale = hn::BitCast(d, load_words(w + half * w_stride + target.scales_at()));
          sums[half] = hn::MulAdd(hn::Mul(hn::ConvertTo(d, result), scale),
                                  hn::Set(d, reinterpret_cast<const AmxBytes*>(x)[row].scale), before);
        } else {
          sums[half] = hn::Add(before, hn::BitCast(d, result));
        }
        if (!ends) hn::Store(sums[half], d, kept + half * lanes);
        if (ends && tile.y_type == FloatType::f32)
          _mm512_mask_storeu_ps(tile.y[row] + 64 * half, halves[half], sums[half].raw);
      }
      if (ends && tile.y_type == FloatType::bf16)
        _mm512_mask_storeu_epi16(tile.y[row], present, as_bf16(sums[0].raw, sums[1].raw));
    }
  }
};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

namespace tftune {
namespace {

/// For weights in groups of `group`, which `decode` turns into bf16, or into int8 in the encoding `target`.
template <int group, auto decode, Encoding target = bf16_encoding>
constexpr MatmulKernels amx_kernels{
    .form = target.floats() ? ActivationForm{32, 64, round_to_bf16}
                            : ActivationForm{256, sizeof(AmxBytes), round_to_int8<256, 64, 0, false, false>},
    .any_rows = AmxTile<target, group, decode>::run,
    .unpacked_tile = std::is_null_pointer_v<decltype(decode)> ? nullptr : AmxTile<target>::run,
    .unpacked = target,
    .in_place = {}};

}  // namespace
}  // namespace tftune
#endif
