// Transpositions in vector registers. Include this last.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/memory.hpp"

// clang-format off
#include "machine/simd.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

#if HWY_TARGET != HWY_SCALAR
/// A vector of `width` bytes, from pieces that lie `step` apart. Loading into a part of a register needs no shuffle.
template <int64_t width, int64_t piece>
HWY_INLINE auto load_pieces(const std::byte* in, int64_t step) {
  const hn::FixedTag<uint8_t, width> d;
  if constexpr (width == piece) {
    return hn::LoadU(d, reinterpret_cast<const uint8_t*>(in));
  } else {
    return hn::Combine(d, load_pieces<width / 2, piece>(in + width / 2 / piece * step, step),
                       load_pieces<width / 2, piece>(in, step));
  }
}

/// Transposes, in registers, `piece` bytes of each of as many columns as fill `width` bytes of a row.
template <class T, int64_t width, int64_t piece>
HWY_INLINE void transpose_in_registers(const std::byte* in, int64_t column_step, std::byte* out, int64_t row_step) {
  const hn::FixedTag<T, width / sizeof(T)> d;
  const hn::FixedTag<uint8_t, width> bytes;
  constexpr int rows = piece / sizeof(T);
  constexpr int group = std::min<int64_t>(piece, 16) / sizeof(T);  // Interleaving stays within 16 bytes.
  constexpr int rounds = std::countr_zero<unsigned>(group);
  hn::Vec<decltype(d)> lines[rows];
  TFTUNE_UNROLL
  for (int line = 0; line < rows; ++line) {
    if (line > 0) in += column_step;
    TFTUNE_PIN_INTEGER(in);
    lines[line] = hn::BitCast(d, load_pieces<width, piece>(in, rows * column_step));
  }
  TFTUNE_UNROLL
  for (int round = 0; round < rounds; ++round) {
    hn::Vec<decltype(d)> mixed[rows];
    TFTUNE_UNROLL
    for (int line = 0; line < rows; line += 2) {
      const int first = line / group * group + line % group / 2;
      mixed[line] = hn::InterleaveLower(d, lines[first], lines[first + group / 2]);
      mixed[line + 1] = hn::InterleaveUpper(d, lines[first], lines[first + group / 2]);
    }
    TFTUNE_UNROLL
    for (int line = 0; line < rows; ++line) lines[line] = mixed[line];
  }
  if constexpr (piece >= 32) {
    TFTUNE_UNROLL
    for (int line = 0; line < rows; ++line) {
      if (line / group % 2 != 0) continue;
      const auto one = lines[line];
      const auto other = lines[line + group];
      if constexpr (width == 32) {
        lines[line] = hn::ConcatLowerLower(d, other, one);
        lines[line + group] = hn::ConcatUpperUpper(d, other, one);
      } else {
        // Highway takes two instructions for each of these.
        lines[line].raw = __builtin_shufflevector(one.raw, other.raw, 0, 1, 8, 9, 4, 5, 12, 13);
        lines[line + group].raw = __builtin_shufflevector(one.raw, other.raw, 2, 3, 10, 11, 6, 7, 14, 15);
      }
    }
  }
  if constexpr (piece == 64) {
    TFTUNE_UNROLL
    for (int line = 0; line < rows / 2; ++line) {
      const auto one = lines[line];
      lines[line] = hn::ConcatLowerLower(d, lines[line + rows / 2], one);
      lines[line + rows / 2] = hn::ConcatUpperUpper(d, lines[line + rows / 2], one);
    }
  }
  TFTUNE_UNROLL
  for (int line = 0; line < rows; ++line) {
    if (line > 0) out += row_step;
    TFTUNE_PIN_INTEGER(out);
    // Store misses are served one at a time, while prefetches overlap.
    prefetch(out, cache_line_bytes - 1);
    hn::StoreU(hn::BitCast(bytes, lines[line]), bytes, reinterpret_cast<uint8_t*>(out));
  }
}
#endif

/// Both sizes are multiples of a vector's.
inline void transpose_words(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                            int64_t to_stride) {
  constexpr int64_t piece = std::min<int64_t>(lanes, 8);
  for (int64_t row = 0; row < rows; row += lanes) {
    for (int64_t column = 0; column < columns; column += piece) {
      const auto* const in = reinterpret_cast<const std::byte*>(from + row * from_stride + column);
      auto* const out = reinterpret_cast<std::byte*>(to + column * to_stride + row);
#if HWY_TARGET == HWY_SCALAR
      std::memcpy(out, in, sizeof(float));
#else
      transpose_in_registers<uint32_t, 4 * lanes, 4 * piece>(in, 4 * from_stride, out, 4 * to_stride);
#endif
    }
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
