// Floats in place: dot products along their rows for few rows of X, and the panels for many.
#pragma once

#include "ops/matmul/families/floats.hpp"

// clang-format off
#include "part_vectors.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// Enough for four sums that do not wait for each other.
constexpr int64_t float_dots_block = 4 * lanes;

void copy_for_dots(const float* x, int64_t blocks, std::byte* to, int64_t stride) {
  for (int64_t block = 0; block < blocks; ++block)
    std::memcpy(to + block * stride, x + block * float_dots_block, 4 * float_dots_block);
}

template <Encoding encoding>
void float_dots(const DotsTask& task) {
  const Floats d;
  const Strip w = task.w;
  constexpr int64_t size = encoding.bits / 8, block_bytes = size * float_dots_block;
  const int64_t whole = w.depth / float_dots_block, blocks = divide_up(w.depth, float_dots_block);
  const int64_t x_rows = task.x_rows, fetch_step = divide_up(block_bytes, x_rows);
  std::byte last[block_bytes]{};
  for (int64_t column = 0; column < w.rows; ++column) {
    const std::byte* const row = w.first + column * w.row_bytes;
    if (whole < blocks) std::memcpy(last, row + whole * block_bytes, w.depth % float_dots_block * size);
    uintptr_t ahead = reinterpret_cast<uintptr_t>(row) + w.ahead;
    for (int64_t i = 0; i < x_rows; ++i) {
      FloatVector sums[4]{hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      const float* x = reinterpret_cast<const float*>(task.x) + i * float_dots_block;
      for (int64_t block = 0; block < blocks; ++block, x += x_rows * float_dots_block, ahead += fetch_step) {
        for (int at = 0; at < block_bytes; at += 64) prefetch_address(ahead + at);
        const std::byte* from = block < whole ? row + block * block_bytes : last;
        TFTUNE_UNROLL
        for (int64_t v = 0; v < 4; ++v, from += lanes * size) {
          const FloatVector weights = size == 4           ? load_floats(from)
                                      : is_bf16(encoding) ? load_bf16(from)
                                                          : load_halves(from);
          sums[v] = hn::MulAdd(weights, hn::Load(d, x + v * lanes), sums[v]);
        }
      }
      const FloatVector total = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
      task.sums[i * task.nr + column] += hn::GetLane(hn::SumOfLanes(d, total));
    }
  }
}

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
