// The two products of tiled attention, and the forms of their operands. Both are transposed, so that a vector holds one
// number of each of several rows, and the softmax needs no sum across a vector:
//
//   logits[key, row] = K[key, :] * Q[:, row]        values[channel, row] += V[channel, :] * weights[:, row]
//
// An operand is made of words, which are floats or pairs of bf16. A *panel* is 32 lines of a left operand, in chunks of
// 16 words along the sum: [chunk, line, word]. A right operand is [word, row]. A pair holds two numbers that lie 16
// apart, which takes no shuffle.
#pragma once

// clang-format off
#include "softmax.hpp"
#include "machine/simd_amx.hpp"
#include "machine/simd_transpose.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

constexpr int64_t panel_lines = 32, chunk_words = 16, chunk_floats = panel_lines * chunk_words;

/// The upper half of each lane is the nearest bf16. Ties are common in numbers that were f16, and go `to_even`.
template <bool to_even>
HWY_INLINE UnsignedVector round_in_place(FloatVector numbers) {
  const Unsigned d;
  const UnsignedVector bits = hn::BitCast(d, numbers);
  if constexpr (!to_even) return hn::Add(bits, hn::Set(d, 0x8000));
  return hn::Add(hn::Add(bits, hn::Set(d, 0x7FFF)), hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1)));
}

/// Only a NaN without a payload stays one.
template <bool to_even = true>
HWY_INLINE FloatVector pair_up(FloatVector first, FloatVector second) {
  const UnsignedVector upper = hn::And(round_in_place<to_even>(second), hn::Set(Unsigned(), 0xFFFF0000));
  return hn::BitCast(Floats(), hn::Or(hn::ShiftRight<16>(round_in_place<to_even>(first)), upper));
}

/// What rounding to bf16 takes away.
HWY_INLINE FloatVector residue(FloatVector numbers) {
  return hn::Sub(numbers, second_bf16(hn::BitCast(Ints(), round_in_place<true>(numbers))));
}

/// sums[32, vectors * lanes] gets the product of a panel and a right operand, or has it added.
template <AttentionMethod method, int64_t vectors>
HWY_NOINLINE void multiply_panel(const float* panel, const float* right, int64_t chunks, float* sums, bool adds) {
  constexpr int64_t width = vectors * lanes;
#if HWY_TARGET == HWY_AVX3
  if constexpr (method == AttentionMethod::amx) {
    constexpr int64_t stride = 4 * width;
    const auto bytes = [](const float* words) { return reinterpret_cast<const std::byte*>(words); };
    const auto each_register = [sums](const auto& visit) {
      visit.template operator()<0>(sums);
      if constexpr (vectors > 1) visit.template operator()<1>(sums + lanes);
      visit.template operator()<2>(sums + 16 * width);
      if constexpr (vectors > 1) visit.template operator()<3>(sums + 16 * width + lanes);
    };
    each_register([&]<int tile>(float* at)
                      HWY_ATTR { adds ? load_register<tile>(bytes(at), stride) : zero_register<tile>(); });
    for (; chunks > 0; --chunks, panel += chunk_floats, right += chunk_words * width) {
      stream_register<4>(bytes(panel), 64);
      load_register<6>(bytes(right), stride);
      multiply_registers<0, false>();
      stream_register<5>(bytes(panel) + register_bytes, 64);
      multiply_registers<2, false>();
      if constexpr (vectors == 1) continue;
      load_register<7>(bytes(right + lanes), stride);
      multiply_registers<1, false>();
      multiply_registers<3, false>();
    }
    return each_register([]<int tile>(float* at) HWY_ATTR { store_register<tile>(at, stride); });
  }
#endif
  const Floats d;
  constexpr int64_t lines = vectors == 1 || vector_registers(this_isa) > 16 ? 8 : 4;
  for (int64_t first = 0; first < panel_lines; first += lines, sums += lines * width) {
    FloatVector held[lines][vectors];
    TFTUNE_UNROLL
    for (int64_t line = 0; line < lines; ++line) {
      TFTUNE_UNROLL
      for (int64_t v = 0; v < vectors; ++v)
        held[line][v] = adds ? hn::Load(d, sums + line * width + v * lanes) : hn::Zero(d);
    }
    const float* words = right;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const float* const left = panel + chunk * chunk_floats + first * chunk_words;
      _Pragma("GCC unroll 2") for (int64_t word = 0; word < chunk_words; ++word, words += width) {
        FloatVector rows[vectors];
        TFTUNE_UNROLL
        for (int64_t v = 0; v < vectors; ++v) {
          rows[v] = hn::Load(d, words + v * lanes);
          TFTUNE_PIN_VECTOR(rows[v].raw);
        }
        TFTUNE_UNROLL
        for (int64_t line = 0; line < lines; ++line) {
          const FloatVector factor = hn::Set(d, left[line * chunk_words + word]);
          TFTUNE_UNROLL
          for (int64_t v = 0; v < vectors; ++v)
            held[line][v] = multiply_add<method == AttentionMethod::bf16>(rows[v], factor, held[line][v]);
        }
      }
    }
    TFTUNE_UNROLL
    for (int64_t line = 0; line < lines; ++line) {
      TFTUNE_UNROLL
      for (int64_t v = 0; v < vectors; ++v) hn::Store(held[line][v], d, sums + line * width + v * lanes);
    }
  }
}

/// Up to 48 decoded rows of Q, K or V, on their way to becoming words.
class Stage {
 public:
  explicit Stage(float* memory, int64_t rows, int64_t width) : floats(memory), stride(padded(width)), rows_(rows) {}

  float* row(int64_t index) const { return floats + index * stride; }
  void fill(int64_t index, float number) const { std::fill_n(row(index), stride, number); }

  /// Writes the largest magnitude of each column. Returns a bit for each row that has NaN, or a number that is infinite
  /// or could round to that. Such rows are filled with `substitute`.
  uint64_t survey(float* largest, float substitute) const {
    constexpr int32_t too_large = 0x7F000000;
    const Ints d;
    const auto magnitudes = [d](const float* numbers) HWY_ATTR {
      return hn::And(hn::BitCast(d, hn::Load(Floats(), numbers)), hn::Set(d, INT32_MAX));
    };
    IntVector overall = hn::Zero(d);
    for (int64_t at = 0; at < stride; at += lanes) {
      IntVector most = hn::Zero(d);
      _Pragma("GCC unroll 4") for (int64_t index = 0; index < rows_; ++index) {
        most = hn::Max(most, magnitudes(row(index) + at));
      }
      hn::Store(hn::BitCast(Floats(), most), Floats(), largest + at);
      overall = hn::Max(overall, most);
    }
    if (hn::AllTrue(d, hn::Lt(overall, hn::Set(d, too_large)))) return 0;
    uint64_t spoiled = 0;
    for (int64_t index = 0; index < rows_; ++index) {
      const auto is_large = [](float number) { return (std::bit_cast<int32_t>(number) & INT32_MAX) >= too_large; };
      if (std::none_of(row(index), row(index + 1), is_large)) continue;
      spoiled |= uint64_t{1} << index;
      fill(index, substitute);
    }
    return spoiled;
  }

  /// Writes each row as words, with `line_stride` between rows and `chunk_stride` between their chunks.
  template <bool pairs, bool residues = false>
  void write_words(float* to, int64_t chunks, int64_t line_stride, int64_t chunk_stride) const {
    const Floats d;
    const auto load = [d](const float* from)
                          HWY_ATTR { return residues ? residue(hn::Load(d, from)) : hn::Load(d, from); };
    for (int64_t index = 0; index < rows_; ++index) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        const float* const from = row(index) + chunk * chunk_words * (pairs ? 2 : 1);
        for (int64_t at = 0; at < chunk_words; at += lanes) {
          hn::Store(pairs ? pair_up(load(from + at), load(from + chunk_words + at)) : load(from + at), d,
                    to + index * line_stride + chunk * chunk_stride + at);
        }
      }
    }
  }

  float* const floats;
  const int64_t stride;

 private:
  const int64_t rows_;
};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
