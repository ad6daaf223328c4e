// The two operands of the integer tiles: activations rounded to int8, and packed weights as vectors.
//
// Kernels multiply by value + zero, which is unsigned as x86 wants it. To make up for that, the sum of a run starts at
// -zero times the sum of its activations. Where sums are 16-bit halves, each half starts at its own share. They may
// wrap on the way, and are right at the end because the true sum fits.
#pragma once

#include "ops/matmul/activation_scale.hpp"
#include "ops/matmul/families/integers.hpp"

// clang-format off
#include "byte_products.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

constexpr bool on_x86 = this_isa == Isa::avx2 || this_isa == Isa::avx512;

/// Without a dot instruction, x86 sums narrow values in 16-bit halves, which takes two instructions a step and not
/// four.
constexpr bool sums_in_halves(const Encoding& encoding, bool dot) { return on_x86 && !dot && !encoding.wide(); }

constexpr int zero_of(const Encoding& encoding, bool dot) {
  return on_x86 && dot && encoding.wide() ? 128 : encoding.zero;
}

/// The weights whose sum has one start.
constexpr int start_span(const Encoding& encoding, bool dot) {
  return sums_in_halves(encoding, dot) && encoding.zero != 0 ? 4 * encoding.steps_in_16_bits() : encoding.run;
}

template <int length, int span = 16>
struct Int8Block {
  int32_t steps[length / 4];
  float scale;
  /// Where the sum of each span starts. For weights with minima, the sums of the runs instead: as 16-bit halves, or as
  /// a float if there is only one.
  int32_t starts[length <= 32 ? 1 : length / std::min(span, 16)];
};

/// Keeps `low` and `high` apart, if low + 65536 * high is given.
HWY_INLINE uint32_t as_halves(uint32_t mixed) { return mixed + ((mixed & 0x8000) << 1); }

template <int length, int run, int zero, bool halves, bool minima>
void round_to_int8(const float* x, int64_t blocks, std::byte* to, int64_t stride) {
  const Floats d;
  const Ints ints;
  const hn::CappedTag<float, run> few;
  const hn::RebindToSigned<decltype(few)> few_ints;
  for (int64_t index = 0; index < blocks; ++index, x += length, to += stride) {
    auto& block = *reinterpret_cast<Int8Block<length, run>*>(to);
    // Compared as integers, so that NaN is the largest of all.
    IntVector largest = hn::Zero(ints);
    for (int at = 0; at < length; at += lanes)
      largest = hn::Max(largest, hn::BitCast(ints, hn::Abs(hn::LoadU(d, x + at))));
    const auto [scale, inverse] = activation_scale(hn::GetLane(hn::MaxOfLanes(ints, largest)));
    block = {};
    block.scale = scale;
    if (inverse == 0) continue;
    for (int first = 0; first < length; first += run) {
      auto sums = hn::Zero(few_ints);
      for (int at = first; at < first + run; at += lanes) {
        const auto rounded = hn::NearestInt(hn::Mul(hn::LoadU(few, x + at), hn::Set(few, inverse)));
        const hn::Rebind<int8_t, decltype(few)> bytes;
        hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, reinterpret_cast<int8_t*>(block.steps) + at);
        sums = hn::Add(sums, rounded);
      }
      // Of a step's four bytes, the last two go to the upper half.
      if (halves)
        sums = hn::IfThenElse(hn::TestBit(hn::Iota(few_ints, 0), hn::Set(few_ints, 2)), hn::ShiftLeft<16>(sums), sums);
      const auto sum = static_cast<uint32_t>(hn::GetLane(hn::SumOfLanes(few_ints, sums)));
      if (minima && run == length) {
        block.starts[0] = std::bit_cast<int32_t>(static_cast<float>(static_cast<int32_t>(sum)));
      } else if (minima) {
        block.starts[first / run / 2] |= static_cast<int32_t>((sum & 0xFFFF) << (first / run % 2 * 16));
      } else {
        block.starts[first / run] = static_cast<int32_t>(halves ? as_halves(-zero * sum) : -zero * sum);
      }
    }
  }
}

template <Encoding encoding, int zero>
alignas(16) constexpr auto raised_levels = [] {
  std::array<uint8_t, 16> raised{};
  for (int at = 0; at < 16; ++at) raised[at] = static_cast<uint8_t>(encoding.levels[at] + zero);
  return raised;
}();

template <bool halves, bool dot>
HWY_INLINE IntVector add_step(IntVector sums, IntVector w, IntVector x) {
#ifdef TFTUNE_X86
  if constexpr (halves) return {TFTUNE_X86(add_epi16)(sums.raw, byte_pairs(w, x).raw)};
#endif
  return add_quads<dot>(sums, w, x);
}

/// One group of packed weights, for a vector of the panel's rows from `row` on.
template <Encoding encoding, bool dot>
struct GroupReader {
  const std::byte* group;
  int64_t row;

  /// What the kernels multiply by, for a step of a run.
  HWY_INLINE IntVector codes(int run, int step) const {
    constexpr int bits = encoding.bits;
    const std::byte* lines =
        group + 2 * run * encoding.run * bits + step / bundle_steps(bits) * bundle_lines(bits) * 64 + 4 * row;
    if constexpr (encoding.unpacked) return load_words(lines);
    if constexpr (bits == 8)
      return hn::Xor(load_words(lines), hn::Set(Ints(), static_cast<int32_t>(zero_of(encoding, dot) * 0x01010101U)));
    const Unsigned d;
    constexpr int line_count = bundle_lines(bits);
    auto codes = hn::Zero(d);
    TFTUNE_UNROLL
    for (int line = 0; line < line_count; ++line) {
      const auto [shift, mask] = pieces[step % bundle_steps(bits)][line];
      if (mask == 0) continue;
      const auto words = hn::BitCast(d, load_words(lines + 64 * line));
      codes = hn::Or(codes, hn::And(shift == 0 ? words : hn::ShiftRightSame(words, shift), hn::Set(d, mask)));
    }
    if constexpr (encoding.has_levels())
      return look_up_bytes(raised_levels<encoding, zero_of(encoding, dot)>.data(), hn::BitCast(Ints(), codes));
    return hn::BitCast(Ints(), codes);
  }

  HWY_INLINE FloatVector scale() const {
    if constexpr (encoding.exponent) {
      // The second term is the larger one for the two exponents whose scales are subnormal.
      const IntVector exponents = load_widened<uint8_t>(group + encoding.scales_at() + row);
      const IntVector one = hn::Set(Ints(), 1);
      return hn::BitCast(
          Floats(), hn::Max(hn::ShiftLeft<23>(hn::Sub(exponents, one)), hn::ShiftLeft<21>(hn::Add(exponents, one))));
    }
    return floats_at(encoding.scales_at());
  }

  HWY_INLINE FloatVector minimum_scale() const { return floats_at(encoding.minimum_scales_at()); }

  /// In both halves of a lane where sums are halves, and else as the bits of a float.
  HWY_INLINE IntVector sub_scale(int run) const {
    const std::byte* from = group + encoding.sub_scales_at(run);
    if constexpr (encoding.unpacked) return load_words(from + 4 * row);
    const IntVector values = load_widened<int8_t>(from + row);
#ifdef TFTUNE_X86
    if constexpr (sums_in_halves(encoding, dot)) {
      alignas(16) static constexpr uint8_t low_halves[16] = {0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 8, 9, 12, 13, 12, 13};
      return hn::BitCast(Ints(), hn::TableLookupBytes(values, hn::LoadDup128(Bytes(), low_halves)));
    }
#endif
    return hn::BitCast(Ints(), hn::ConvertTo(Floats(), values));
  }

  /// The minima of two runs, as halves.
  HWY_INLINE IntVector minima(int pair) const {
    const std::byte* from = group + encoding.minima_at(pair);
    if constexpr (encoding.unpacked) return load_words(from + 4 * row);
#if HWY_TARGET == HWY_SCALAR
    return hn::Set(Ints(), std::to_integer<int>(from[2 * row]) + (std::to_integer<int>(from[2 * row + 1]) << 16));
#else
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Words>(), reinterpret_cast<const uint8_t*>(from) + 2 * row);
    return hn::BitCast(Ints(), hn::PromoteTo(Words(), bytes));
#endif
  }

 private:
  HWY_INLINE FloatVector floats_at(int offset) const {
    return encoding.unpacked ? hn::BitCast(Floats(), load_words(group + offset + 4 * row))
                             : load_halves(group + offset + 2 * row);
  }

  static constexpr auto pieces = [] {
    std::array<std::array<CodeBits, 8>, 8> table{};
    for (int at = 0; at < 64; ++at) table[at / 8][at % 8] = code_bits(encoding.bits, at / 8, at % 8);
    return table;
  }();
};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
