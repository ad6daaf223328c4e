// All that an ISA contributes to a matrix product: register tiles and packing. blocking.cpp has the loops around them.
//
// Packed B is a row of panels, each one vector wide and running down k. A tile reads as many panels side by side as it
// has vectors, so one layout serves every tile.
// Packed A is a tile's rows in chunks of a_chunk along k: [k / a_chunk][row][a_chunk]. A plain A packs by copying.
#pragma once

#include "ops/gemm/microkernel.hpp"

namespace tftune {

constexpr int64_t a_chunk = 8;

/// A matrix whose element (i, k) lies at data[i * stride + k * k_stride]; i is a row of A or a column of B.
struct Strided {
  const float* data;
  int64_t stride;
  int64_t k_stride;

  Strided from(int64_t i, int64_t k) const { return {data + i * stride + k * k_stride, stride, k_stride}; }
};

struct Tile {
  const float* a;
  int64_t lda;  ///< Dot tiles only.
  const float* b;
  int64_t b_stride;  ///< Between panels; for a direct or a dot tile, between B's stored rows.
  int64_t k;
  float* c;
  int64_t ldc;
  float alpha;
  float beta;
  const float* bias;  ///< Null for none.
  /// While it computes, a tile prefetches B from this address, at the same b_stride. For each cache line that it uses
  /// of its own B it moves on by `prefetch_step` bytes, so that several tiles can share the fetching of the next B.
  uintptr_t prefetch;
  int64_t prefetch_step;
};

using TileKernel = void (*)(const Tile& tile);

/// The tallest tile with an L1-prefetching variant; taller tiles are compute-bound.
constexpr int64_t max_l1_rows = 8;

struct GemmKernels {
  /// By kind, rows and vectors; null unless has_tile.
  TileKernel tiles[3][max_mr + 1][max_nv + 1];
  /// The panel tiles of up to max_l1_rows again, prefetching to L1 where the others prefetch to L2.
  TileKernel l1_tiles[max_l1_rows + 1][max_nv + 1];
  void (*pack_a)(Strided a, int64_t rows, int64_t k, float* packed);
  /// Fills the last panel up with zeros.
  void (*pack_b)(Strided b, int64_t columns, int64_t k, float* packed, int64_t panel_stride);
};

template <Isa isa>
const GemmKernels& gemm_kernels();

}  // namespace tftune
