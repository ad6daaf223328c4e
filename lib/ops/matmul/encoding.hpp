// What a format's numbers mean, and how they lie in a panel. Tiles see only this, so formats with the same encoding
// share their tiles.
//
// A panel holds 16 rows of W, and runs along k in groups. A line is 64 bytes, four for each row, and a step is four
// weights along k. That is the form in which the dot-product instructions take their operands.
// Each header in families/ says what its groups hold.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace tftune {

constexpr int64_t line_rows = 16;

/// An integer weight is scale * sub-scale * value - minimum scale * minimum. Without sub-scales, the minimum scale is
/// simply added.
struct Encoding {
  int bits = 0;     ///< Of a code. 8-bit codes are signed.
  int zero = 0;     ///< Kernels multiply by value + zero, which is the code itself unless there are levels.
  int largest = 0;  ///< No value has a larger magnitude.
  int group = 32;   ///< Weights that share a scale.
  int run = 32;     ///< Weights that share a sub-scale and a minimum, or else that a kernel sums at a time.
  bool sub_scales = false;
  bool minima = false;
  bool exponent = false;            ///< The scale is a byte e that stands for 2^(e - 128), and not an fp16.
  int scale_power = 0;              ///< The scale is its fp16 times 2 to this power.
  std::array<int8_t, 16> levels{};  ///< The values of 4-bit codes that are not evenly spaced.
  /// The form in which a block lies in cache for many rows: a byte for each code, and 32 bits for all else.
  bool unpacked = false;
  int fraction_bits = 0;  ///< Of a code that is a float, and so has no scale.

  bool operator==(const Encoding&) const = default;

  constexpr bool floats() const { return fraction_bits > 0; }
  constexpr bool has_levels() const { return levels[15] != 0; }

  /// Values of this size are signed bytes. Two of their products may overflow 16 bits if they are made unsigned.
  constexpr bool wide() const { return largest > 64; }

  /// Activations that share a scale. ggml's blocks are no shorter.
  constexpr int activation_block() const { return group == 256 ? 256 : std::min(group, 32); }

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
  constexpr int group_bytes() const { return floats() ? scales_at() : minima_at(minima ? group / run / 2 : 0); }
};

}  // namespace tftune
