// Floats in place: dot products along their rows for few rows of X, and the panels for many.
#pragma once

#include "ops/matmul/families/floats.hpp"

// clang-format off
#include "row_dots.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

struct FloatBlock {
  float values[8][lanes];
};

void copy_for_dots(const float* x, int64_t blocks, std::byte* to, int64_t stride) {
  for (int64_t block = 0; block < blocks; ++block)
    std::memcpy(to + block * stride, x + block * 8 * lanes, sizeof(FloatBlock));
}

/// For row_dots.
template <Encoding encoding>
class FloatRow {
 public:
  using Block = FloatBlock;
  static constexpr int weights = 8 * lanes, bytes = weights * encoding.bits / 8;
  static constexpr bool may_end_early = true;

  explicit HWY_INLINE FloatRow(const std::byte* from) {
    TFTUNE_UNROLL
    for (int v = 0; v < 8; ++v, from += bytes / 8)
      w_[v] = encoding.bits == 32 ? load_floats(from) : is_bf16(encoding) ? load_bf16(from) : load_halves(from);
  }

  HWY_INLINE FloatVector add(const Block& x, FloatVector total) const {
    FloatVector sum = hn::Mul(w_[0], hn::Load(Floats(), x.values[0]));
    TFTUNE_UNROLL
    for (int v = 1; v < 8; ++v) sum = hn::MulAdd(w_[v], hn::Load(Floats(), x.values[v]), sum);
    return hn::Add(total, sum);
  }

 private:
  FloatVector w_[8];
};

/// The first or the second halves of the words.
template <int half>
HWY_INLINE F32s widen_pairs(U32s pairs, bool bf16) {
  if (bf16) return as<F32s>(half == 0 ? pairs << 16 : pairs & 0xFFFF0000);
  return widen_halves(__builtin_convertvector(pairs >> 16 * half, VectorOf<uint16_t, register_width / 2>));
}

/// A panel of fp32, or without `widens` of the words as they are.
template <Encoding encoding, bool widens>
void fill_floats(const Strip& w, std::byte* panel) {
  constexpr int64_t size = encoding.bits / 8, group_bytes = encoding.group * size, line_step = widens ? 128 : 64;
  const int64_t present = w.depth * size;
  std::byte padded[line_rows][group_bytes];
  for (int64_t first = 0; first < present; first += group_bytes) {
    const std::byte* rows = w.first + first;
    int64_t stride = w.row_bytes;
    w.fetch_ahead(rows, {0, line_rows}, group_bytes);
    if (w.rows < line_rows || first + group_bytes > present) {
      std::memset(padded, 0, sizeof padded);
      for (int64_t row = 0; row < w.rows; ++row)
        std::memcpy(padded[row], rows + row * stride, std::min(group_bytes, present - first));
      rows = padded[0];
      stride = group_bytes;
    }
#pragma GCC unroll 1
    for (int64_t at = 0; at < group_bytes; at += 16, panel += 4 * line_step) {
#pragma GCC unroll 1
      for (int64_t row = 0; row < line_rows; row += vector_rows) {
        U32s lines[4];
        rows_to_lines(rows + row * stride + at, stride, lines);
        TFTUNE_UNROLL
        for (int step = 0; step < 4; ++step) {
          std::byte* const to = panel + step * line_step + 4 * row;
          put_vector(widens ? as<U32s>(widen_pairs<0>(lines[step], is_bf16(encoding))) : lines[step], to);
          if (widens) put_vector(widen_pairs<1>(lines[step], is_bf16(encoding)), to + 64);
        }
      }
    }
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
