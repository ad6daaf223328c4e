// Multiplying by signs as table look-ups.
//
// For four activations q, a table gives for each of the 16 patterns of signs the sum of |q| where the weight's sign
// agrees with q's. One byte shuffle looks that up for a whole panel of rows. Over 32 activations these sums add up to
// some S, and the dot product is 2 S - sum |q|.
// An entry has nine bits, so it is stored, plus one, as a low nibble and the rest. Over eight tables the low parts stay
// at most 120 and the high parts at most 254: bytes hold both for any input, and longer sums use floats.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>
#include <vector>

#include "ops/gemm_q1/format.hpp"
#include "ops/list.hpp"

namespace tftune {

/// Activations that share a scale.
constexpr int64_t q1_run = 32;
constexpr int64_t runs_per_group = q1_group / q1_run;

/// One row of X over one group.
struct alignas(64) Tables {
  uint8_t low[q1_group / 4][16];
  uint8_t high[q1_group / 4][16];
  float scales[runs_per_group];  ///< Twice each run's scale, for the 2 in 2 S.
  float offset;                  ///< Minus the scaled sum of |q|, and of the ones added to the entries.
};

struct RunScale {
  float scale;
  float inverse;
};

/// From the bits of a run's largest magnitude. The scale has fp16's 11 significant bits, as ggml stores it, but
/// fp32's range, so that tiny and huge activations survive.
inline RunScale run_scale(uint32_t largest_bits) {
  const auto largest = std::bit_cast<float>(largest_bits);
  if (!(largest < INFINITY)) return {NAN, 0};
  if (largest < 0x1p-119F) return {0, 0};  // Its inverse would overflow.
  const auto bits = std::bit_cast<uint32_t>(largest / 127);
  return {std::bit_cast<float>((bits + 0xFFF + ((bits >> 13) & 1)) & ~0x1FFFU), 127 / largest};
}

struct Q1Tile {
  const Tables* tables;  ///< By group, then by the tile's row.
  const std::byte* panels;
  int64_t panel_stride;
  int64_t groups;
  float* y;
  int64_t ldy;
  int64_t columns;     ///< Of Y; fewer than the panels hold at W's end.
  const float* start;  ///< What the sums start from: Y itself, the bias, or null for zero.
  int64_t start_stride;
  uintptr_t next_panels;  ///< Prefetched near the end of `panels`.
};

/// Fills `rows` rows of `width` running sums from the tile's start.
inline void start_totals(const Q1Tile& tile, float* totals, int64_t rows, int64_t width) {
  std::fill_n(totals, rows * width, 0);
  for (int64_t i = 0; tile.start != nullptr && i < rows; ++i)
    std::copy_n(tile.start + i * tile.start_stride, tile.columns, totals + i * width);
}

constexpr int64_t q1_max_mr = 8;
constexpr int64_t q1_max_nv = 2;

/// Two byte sums for each row and panel, the panels' indices, and four registers for a table, a mask and results.
constexpr bool has_q1_tile(Isa isa, int64_t mr, int64_t nv) {
  if (isa == Isa::portable) return mr <= 4 && nv == 1;
  return mr * nv <= q1_max_mr && 2 * mr * nv + nv + 4 <= vector_registers(isa);
}

struct Q1Kernels {
  /// By use of VNNI, rows of X and panels; null unless has_q1_tile.
  void (*tiles[2][q1_max_mr + 1][q1_max_nv + 1])(const Q1Tile& tile);
  void (*make_tables)(const float* x, Tables& tables);
};

template <Isa isa>
const Q1Kernels& q1_kernels();

template <>
const Q1Kernels& q1_kernels<Isa::portable>();

struct Q1Microkernel {
  std::string name;
  bool vnni;
  int64_t mr;
  int64_t nv;
};

std::vector<Q1Microkernel> q1_microkernels(const CpuInfo& cpu);

}  // namespace tftune
