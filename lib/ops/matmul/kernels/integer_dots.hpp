// Dot products along the rows of integer weights in place, for few rows of X.
//
// As in the tiles, a weight counts as value + zero. Here the sums of the activations make up for that, once a chunk.
#pragma once

#include "integer_operands.hpp"

// clang-format off
#include "chunk.hpp"
#include "row_dots.hpp"
// clang-format on

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// A chunk of activations, with a scale for each `length`.
template <int length>
struct DotBlock {
  ChunkCodes values;
  ChunkVectors<float, std::min(length, 32)> scales, scaled_sums;
};

template <>
struct DotBlock<chunk_weights> {
  ChunkCodes values;
  ChunkShorts sums;
  ChunkVectors<float, 32> scaled_sums;
  float scale;
};

template <int length>
void prepare_dots(const float* x, int64_t chunks, std::byte* to, int64_t stride) {
  constexpr int blocks = chunk_weights / length;
  for (; chunks > 0; --chunks, x += chunk_weights, to += stride) {
    auto& prepared = *reinterpret_cast<DotBlock<length>*>(to);
    Int8Block<length> rounded[blocks];
    round_to_int8<length, (length == 32 ? 32 : 16), 0, false, true>(x, blocks, reinterpret_cast<std::byte*>(rounded),
                                                                    sizeof rounded[0]);
    if constexpr (length == chunk_weights) {
      prepared.values.load(reinterpret_cast<const uint8_t*>(rounded[0].steps));
      prepared.sums.load(reinterpret_cast<const int16_t*>(rounded[0].starts));
      prepared.scale = rounded[0].scale;
      TFTUNE_UNROLL
      for (int index = 0; index < ChunkShorts::Order::vectors; ++index) {
        const IntVector pairs = half_pairs(as<IntVector>(prepared.sums.vectors[index]), as<IntVector>(I16s{} + 1));
        prepared.scaled_sums.vectors[index] = as<F32s>(hn::ConvertTo(Floats(), pairs)) * prepared.scale;
      }
    } else {
      uint8_t values[chunk_weights];
      float scales[blocks], scaled_sums[blocks];
      for (int block = 0; block < blocks; ++block) {
        std::memcpy(values + block * length, rounded[block].steps, length);
        scales[block] = rounded[block].scale;
        scaled_sums[block] = scales[block] * std::bit_cast<float>(rounded[block].starts[0]);
      }
      prepared.values.load(values);
      prepared.scales.load(scales);
      prepared.scaled_sums.load(scaled_sums);
    }
  }
}

/// Whether the sums of x86's dot instruction fit in 16 bits. Two vectors of them then become one, and a single step
/// applies their sub-scales.
constexpr bool narrows_sums(const Encoding& encoding) {
  return on_x86 && encoding.group == chunk_weights && encoding.sub_scales && !encoding.wide() &&
         encoding.run / 4 * (encoding.largest + encoding.zero) * 127 <= INT16_MAX;
}

/// For row_dots.
template <size_t format, bool dot>
class IntegerRow {
  using Weights = Chunk<format>;
  static constexpr Encoding encoding = Weights::encoding;

 public:
  using Block = DotBlock<encoding.activation_block()>;
  static constexpr int weights = chunk_weights, bytes = Weights::bytes;
  static constexpr bool may_end_early = encoding.group < chunk_weights;

  explicit IntegerRow(const std::byte* blocks) : chunk_{} { chunk_.decode(blocks); }

  HWY_INLINE FloatVector add(const Block& x, FloatVector total) const {
    auto scales = chunk_.scales();
    if constexpr (encoding.group == chunk_weights) {
      ChunkShorts offsets;
      TFTUNE_UNROLL
      for (int index = 0; index < ChunkShorts::Order::vectors; ++index)
        offsets.vectors[index] = (encoding.sub_scales ? chunk_.sub_scales.vectors[index] : I16s{} + 1) * int16_t{-zero};
      IntVector sums = zero == 0 ? hn::Zero(Ints()) : weighted_sums(offsets, x.sums);
      TFTUNE_UNROLL
      for (int first = 0; first < code_vectors; first += narrows ? 2 * together : together)
        sums = hn::Add(sums, products(x, first));
      FloatVector scaled = hn::Mul(hn::ConvertTo(Floats(), sums), as<FloatVector>(scales.vectors[0]));
      if constexpr (encoding.minima && encoding.run == 32) {
        // Both halves of a lane have one minimum. All but the last step is done once for all the rows of X.
        TFTUNE_UNROLL
        for (int index = 0; index < ChunkShorts::Order::vectors; ++index) {
          const F32s minima = __builtin_convertvector(as<I32s>(chunk_.minima.vectors[index]) >> 16, F32s) *
                              chunk_.minimum_scales().vectors[0];
          total = hn::NegMulAdd(as<FloatVector>(minima), as<FloatVector>(x.scaled_sums.vectors[index]), total);
        }
      } else if constexpr (encoding.minima) {
        scaled = hn::NegMulAdd(hn::ConvertTo(Floats(), weighted_sums(chunk_.minima, x.sums)),
                               as<FloatVector>(chunk_.minimum_scales().vectors[0]), scaled);
      }
      return hn::MulAdd(scaled, hn::Set(Floats(), x.scale), total);
    } else {
      TFTUNE_UNROLL
      for (int index = 0; index < Weights::Scales::Order::vectors; ++index) {
        const F32s offset =
            encoding.minima ? chunk_.minimum_scales().vectors[index] : scales.vectors[index] * float{zero};
        if (encoding.minima || zero != 0)
          total = hn::NegMulAdd(as<FloatVector>(offset), as<FloatVector>(x.scaled_sums.vectors[index]), total);
        scales.vectors[index] *= x.scales.vectors[index];
      }
      TFTUNE_UNROLL
      for (int first = 0; first < code_vectors; first += together)
        total = hn::MulAdd(hn::ConvertTo(Floats(), products(x, first)), as<FloatVector>(scales.spread(first)), total);
      return total;
    }
  }

 private:
  static constexpr bool halves = sums_in_halves(encoding, dot);
  static constexpr int zero = zero_of(encoding, dot);
  /// Wide values without a dot instruction: the step that widens their pairs also applies the sub-scale.
  static constexpr bool scales_pairs = on_x86 && !dot && encoding.wide() && encoding.sub_scales;
  /// Vectors of codes whose products are added before they are scaled. In halves, only so many fit.
  static constexpr int together =
      encoding.run == 16 || (halves && encoding.largest + zero > 64) || scales_pairs ? 1 : 2;

  static constexpr bool narrows = dot && narrows_sums(encoding);

  HWY_INLINE IntVector operand(int index) const {
    const auto codes = as<IntVector>(chunk_.codes.vectors[index]);
    if constexpr (encoding.has_levels()) return look_up_bytes(raised_levels<encoding, zero>.data(), codes);
    if constexpr (encoding.bits == 8) return as<IntVector>(as<U8s>(codes) ^ zero);
    return codes;
  }

  HWY_INLINE IntVector unscaled_products(const Block& x, int first) const {
    IntVector sums = hn::Zero(Ints());
    TFTUNE_UNROLL
    for (int index = first; index < first + together; ++index)
      sums = add_step<halves, dot>(sums, operand(index), as<IntVector>(x.values.vectors[index]));
    return sums;
  }

  /// The products of `together` vectors, or of twice as many if it `narrows`, times their sub-scales.
  HWY_INLINE IntVector products(const Block& x, int first) const {
    const I16s factors =
        encoding.sub_scales ? chunk_.sub_scales.spread(first, narrows ? first + together : first) : I16s{} + 1;
#ifdef TFTUNE_X86
    if constexpr (scales_pairs)
      return half_pairs(signed_byte_pairs(operand(first), as<IntVector>(x.values.vectors[first])),
                        as<IntVector>(factors));
    if constexpr (narrows) {
      const IntVector one = unscaled_products(x, first), other = unscaled_products(x, first + together);
      return half_pairs({TFTUNE_X86(packs_epi32)(one.raw, other.raw)}, as<IntVector>(factors));
    }
#endif
    const IntVector sums = unscaled_products(x, first);
    if constexpr (halves) return half_pairs(sums, as<IntVector>(factors));
    return encoding.sub_scales ? hn::Mul(sums, as<IntVector>(as<I32s>(factors) >> 16)) : sums;
  }

  static HWY_INLINE IntVector weighted_sums(const ChunkShorts& factors, const ChunkShorts& sums) {
    IntVector total = hn::Zero(Ints());
    TFTUNE_UNROLL
    for (int index = 0; index < ChunkShorts::Order::vectors; ++index)
      total = hn::Add(total, half_pairs(as<IntVector>(factors.vectors[index]), as<IntVector>(sums.vectors[index])));
    return total;
  }

  Weights chunk_;
};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
#endif
