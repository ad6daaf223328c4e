// How packed weights are laid out. Kernels see only this, so formats with the same encoding share their kernels.
//
// A panel holds 16 rows of W, and runs along k in groups. A line is 64 bytes, four for each row, and a step is four
// weights along k. That is the form in which the dot-product instructions take their operands.
//
//   integers  A group has its codes as lines, then the rows' scales, minimum scales, sub-scales and minima.
//   bf16      A group is 32 weights. A line has two of them for each row.
//   f16       A group is 32 weights. Each takes half a line.
//   signs     See sign_tables.hpp. These panels have a row for each byte of a vector.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>

namespace tftune {

constexpr int64_t line_rows = 16;

enum class Family { integers, bf16, f16, signs };

/// An integer weight is scale * sub-scale * value - minimum scale * minimum.
struct Encoding {
  Family family = Family::integers;
  int bits = 0;     ///< Of a code. 8-bit codes are signed.
  int zero = 0;     ///< Kernels multiply by value + zero, which is the code itself unless there are levels.
  int largest = 0;  ///< No value has a larger magnitude.
  int group = 32;   ///< Weights that share a scale.
  int run = 32;     ///< Weights that share a sub-scale and a minimum, or else that a kernel sums at a time.
  bool sub_scales = false;
  bool minima = false;
  bool exponent = false;            ///< The scale is a byte e that stands for 2^(e - 128), and not an fp16.
  std::array<int8_t, 16> levels{};  ///< The values of 4-bit codes that are not evenly spaced.
  /// The form in which a block lies in cache for many rows: a byte for each code, and 32 bits for all else.
  bool unpacked = false;

  constexpr bool has_levels() const { return levels[15] != 0; }

  /// Values of this size are signed bytes. Two of their products may overflow 16 bits if they are made unsigned.
  constexpr bool wide() const { return largest > 64; }

  /// Activations that share a scale, as in ggml.
  constexpr int activation_block() const { return group == 256 ? 256 : 32; }

  /// The steps after which sums of pairs of products must leave 16 bits.
  constexpr int steps_in_16_bits() const {
    return std::min(run / 4, static_cast<int>(std::bit_floor(32767U / (2 * 127 * largest))));
  }

  // Where the parts of a group start.
  constexpr int scales_at() const { return 2 * group * bits; }
  constexpr int minimum_scales_at() const { return scales_at() + (unpacked ? 64 : exponent ? 16 : 32); }
  constexpr int sub_scales_at(int run_index) const {
    return minimum_scales_at() + (minima ? (unpacked ? 64 : 32) : 0) + run_index * (unpacked ? 64 : 16);
  }
  /// Each row's minima for two runs lie side by side.
  constexpr int minima_at(int pair) const {
    return sub_scales_at(sub_scales ? group / run : 0) + pair * (unpacked ? 64 : 32);
  }
  constexpr int group_bytes() const {
    return family == Family::bf16 || family == Family::f16 ? scales_at() : minima_at(minima ? group / run / 2 : 0);
  }
};

/// Leaves out all that the tiles no longer see after unpacking, so that more formats share them.
constexpr Encoding unpacked(const Encoding& packed) {
  if (packed.family != Family::integers) return {.family = Family::bf16, .bits = 32, .unpacked = true};
  return {.bits = 8,
          .zero = std::min(packed.zero, 1),
          .largest = packed.wide() ? 128 : 128 / packed.steps_in_16_bits(),
          .group = packed.activation_block(),
          .run = packed.run,
          .sub_scales = packed.sub_scales,
          .minima = packed.minima,
          .unpacked = true};
}

/// Codes fill lines in chunks: 2 steps of 4-bit codes fill one line, and 8 steps of 5-bit codes fill five.
constexpr int chunk_steps(int bits) { return 8 / std::gcd(8, bits); }
constexpr int chunk_lines(int bits) { return bits / std::gcd(8, bits); }

/// A step's codes are the union of (line >> shift) & mask over the chunk's lines, taken as 32-bit words.
struct CodeBits {
  int shift;
  uint32_t mask;  ///< 0 if the line has none of the step's bits.
};

/// The first steps of a chunk have the low bits of a line each, and so decode with one instruction. The others share
/// the bits that are left over, in order.
constexpr CodeBits code_bits(int bits, int step, int line) {
  const auto in_each_byte = [](int count, int from) { return ((1U << count) - 1) * 0x01010101U << from; };
  if (step < chunk_lines(bits)) return {0, step == line ? in_each_byte(bits, 0) : 0};
  const int wanted = (step - chunk_lines(bits)) * bits;
  const int offered = line * (8 - bits);
  const int begin = std::max(wanted, offered);
  const int end = std::min(wanted + bits, offered + 8 - bits);
  if (end <= begin) return {0, 0};
  return {bits + wanted - offered, in_each_byte(end - begin, begin - wanted)};
}

}  // namespace tftune
