#include "ops/gemm/kernels.hpp"

#include <bit>
#include <utility>

#include "base/arithmetic.hpp"
#include "machine/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

template <int64_t mr, int64_t nv>
using Accumulators = FloatVector[mr][nv];

/// Adds the outer product of mr values of A and nv of B. The shorter side is held in registers meanwhile.
template <int64_t mr, int64_t nv, bool broadcast_a>
HWY_INLINE void accumulate(Accumulators<mr, nv>& sums, const float* a, int64_t a_stride, const float* b,
                           int64_t b_stride) {
  const Floats d;
  FloatVector held[std::min(mr, nv)];
  if constexpr (nv <= mr) {
    TFTUNE_UNROLL
    for (int64_t j = 0; j < nv; ++j) held[j] = hn::LoadU(d, b + j * b_stride);
    TFTUNE_UNROLL
    for (int64_t i = 0; i < mr; ++i) {
      const auto value = broadcast_a ? hn::Set(d, a[i * a_stride]) : hn::LoadU(d, a + i * a_stride);
      TFTUNE_UNROLL
      for (int64_t j = 0; j < nv; ++j) sums[i][j] = hn::MulAdd(value, held[j], sums[i][j]);
    }
  } else {
    TFTUNE_UNROLL
    for (int64_t i = 0; i < mr; ++i)
      held[i] = broadcast_a ? hn::Set(d, a[i * a_stride]) : hn::LoadU(d, a + i * a_stride);
    TFTUNE_UNROLL
    for (int64_t j = 0; j < nv; ++j) {
      auto value = hn::LoadU(d, b + j * b_stride);
      if constexpr (mr > 1) TFTUNE_PIN_VECTOR(value.raw);
      TFTUNE_UNROLL
      for (int64_t i = 0; i < mr; ++i) sums[i][j] = hn::MulAdd(held[i], value, sums[i][j]);
    }
  }
}

template <int64_t mr, int64_t nv>
HWY_INLINE void clear(Accumulators<mr, nv>& sums) {
  TFTUNE_UNROLL
  for (int64_t i = 0; i < mr; ++i) {
    TFTUNE_UNROLL
    for (int64_t j = 0; j < nv; ++j) sums[i][j] = hn::Zero(Floats());
  }
}

template <int64_t mr, int64_t nv>
HWY_INLINE void store_tile(const Accumulators<mr, nv>& sums, const Tile& tile) {
  const Floats d;
  const auto alpha = hn::Set(d, tile.alpha);
  const auto beta = hn::Set(d, tile.beta);
  const bool reads_c = tile.beta != 0;
  const int64_t ldc = tile.ldc;
  float* const c = tile.c;
  const float* const bias = tile.bias;
  TFTUNE_UNROLL
  for (int64_t j = 0; j < nv; ++j) {
    const auto offset = bias != nullptr ? hn::LoadU(d, bias + j * lanes) : hn::Zero(d);
    TFTUNE_UNROLL
    for (int64_t i = 0; i < mr; ++i) {
      float* const out = c + i * ldc + j * lanes;
      const auto value = hn::MulAdd(alpha, sums[i][j], offset);
      hn::StoreU(reads_c ? hn::MulAdd(beta, hn::LoadU(d, out), value) : value, d, out);
    }
  }
}

template <int64_t mr, int64_t nv, bool direct, int locality = 2>
void gemm_f32_tile(const Tile& tile) {
  const int64_t vector_stride = direct ? lanes : tile.b_stride;
  const int64_t k_stride = direct ? tile.b_stride : lanes;
  const int64_t prefetch_step = tile.prefetch_step;
  const float* a = tile.a;
  const float* b = tile.b;
  uintptr_t ahead = tile.prefetch;
  Accumulators<mr, nv> sums;
  clear(sums);
  for (int64_t i = 0; i < mr; ++i) {
    TFTUNE_UNROLL
    for (int64_t j = 0; j < nv * lanes; j += line_floats) prefetch(tile.c + i * tile.ldc, j);
  }
  for (int64_t chunks = tile.k / a_chunk; chunks > 0; --chunks, a += mr * a_chunk) {
    TFTUNE_UNROLL
    for (int64_t step = 0; step < a_chunk; ++step, b += k_stride) {
      if (direct || step * lanes % line_floats == 0) {
        TFTUNE_UNROLL
        for (int64_t j = 0; j < nv; j += direct ? line_floats / lanes : 1) {
          prefetch_address<locality>(ahead + j * vector_stride * sizeof(float));
        }
        ahead += prefetch_step;
        TFTUNE_PIN_INTEGER(ahead);
        TFTUNE_PIN_INTEGER(b);
      }
      accumulate<mr, nv, true>(sums, a + step, a_chunk, b, vector_stride);
    }
  }
  for (int64_t step = 0; step < tile.k % a_chunk; ++step, b += k_stride) {
    accumulate<mr, nv, true>(sums, a + step, a_chunk, b, vector_stride);
  }
  store_tile(sums, tile);
}

/// Adds what is left of k after the whole cache lines to the mr by nr sums, and stores them.
HWY_NOINLINE void finish_dots(const Tile& tile, const float* sums, int64_t mr, int64_t nr) {
  for (int64_t i = 0; i < mr; ++i) {
    for (int64_t j = 0; j < nr; ++j) {
      float sum = sums[i * nr + j];
      for (int64_t k = round_down(tile.k, line_floats); k < tile.k; ++k)
        sum += tile.a[i * tile.lda + k] * tile.b[j * tile.b_stride + k];
      float& out = tile.c[i * tile.ldc + j];
      out = tile.alpha * sum + (tile.bias != nullptr ? tile.bias[j] : 0) + (tile.beta != 0 ? tile.beta * out : 0);
    }
  }
}

template <int64_t mr, int64_t nr>
void gemm_f32_dot(const Tile& tile) {
  const int64_t lda = tile.lda;
  const int64_t ldb = tile.b_stride;
  uintptr_t ahead = tile.prefetch;
  Accumulators<mr, nr> sums;
  clear(sums);
  for (int64_t k = 0; k + line_floats <= tile.k; k += line_floats, ahead += tile.prefetch_step) {
    TFTUNE_UNROLL
    for (int64_t j = 0; j < nr; ++j) prefetch_address<2>(ahead + j * ldb * sizeof(float));
    for (int64_t at = k; at < k + line_floats; at += lanes)
      accumulate<mr, nr, false>(sums, tile.a + at, lda, tile.b + at, ldb);
  }
  float totals[mr * nr];
  TFTUNE_UNROLL
  for (int64_t i = 0; i < mr; ++i) {
    TFTUNE_UNROLL
    for (int64_t j = 0; j < nr; ++j) totals[i * nr + j] = hn::GetLane(hn::SumOfLanes(Floats(), sums[i][j]));
  }
  finish_dots(tile, totals, mr, nr);
}

void pack_a(Strided a, int64_t rows, int64_t k, float* packed) {
  int64_t at = 0;
  for (; a.k_stride == 1 && at + a_chunk <= k; at += a_chunk, packed += rows * a_chunk) {
    const hn::CappedTag<float, a_chunk> d;
    for (int64_t i = 0; i < rows; ++i) {
      // Rows are too short for the hardware's prefetcher to get going, so prefetch the same row of the next tile.
      if (at % line_floats == 0) prefetch<2>(a.data, (i + rows) * a.stride + at);
      TFTUNE_UNROLL
      for (int64_t step = 0; step < a_chunk; step += std::min(lanes, a_chunk)) {
        hn::StoreU(hn::LoadU(d, a.data + i * a.stride + at + step), d, packed + i * a_chunk + step);
      }
    }
  }
  for (; at < k; at += a_chunk, packed += rows * a_chunk) {
    for (int64_t step = 0; step < std::min(a_chunk, k - at); ++step) {
      for (int64_t i = 0; i < rows; ++i) packed[i * a_chunk + step] = *a.from(i, at + step).data;
    }
  }
}

/// Each pass moves one bit of the column number into the row number, so log2(lanes) passes transpose the square.
HWY_INLINE void copy_transposed(const float* from, int64_t stride, float* to) {
  const Floats d;
  FloatVector rows[lanes];
  TFTUNE_UNROLL
  for (int64_t i = 0; i < lanes; ++i) {
    rows[i] = hn::LoadU(d, from + i * stride);
    prefetch(from + i * stride, 4 * line_floats);
  }
#if HWY_TARGET != HWY_SCALAR
  TFTUNE_UNROLL
  for (int64_t pass = 0; pass < std::countr_zero<uint64_t>(lanes); ++pass) {
    FloatVector next[lanes];
    TFTUNE_UNROLL
    for (int64_t i = 0; i < lanes / 2; ++i) {
      next[i] = hn::ConcatEven(d, rows[2 * i + 1], rows[2 * i]);
      next[i + lanes / 2] = hn::ConcatOdd(d, rows[2 * i + 1], rows[2 * i]);
    }
    TFTUNE_UNROLL
    for (int64_t i = 0; i < lanes; ++i) rows[i] = next[i];
  }
#endif
  TFTUNE_UNROLL
  for (int64_t i = 0; i < lanes; ++i) hn::StoreU(rows[i], d, to + i * lanes);
}

void pack_b(Strided b, int64_t columns, int64_t k, float* packed, int64_t panel_stride) {
  const Floats d;
  const int64_t panels = columns / lanes;
  // Whole panels and whole groups of rows go by vectors, in the order in which B lies in memory.
  const int64_t group = b.stride == 1 ? a_chunk : lanes;
  const int64_t whole_k = round_down(k, group);
  if (b.stride == 1) {
    for (int64_t at = 0; at < whole_k; at += a_chunk) {
      for (int64_t panel = 0; panel < panels; ++panel) {
        TFTUNE_UNROLL
        for (int64_t step = at; step < at + a_chunk; ++step) {
          const float* from = b.data + step * b.k_stride + panel * lanes;
          prefetch<2>(from, a_chunk * b.k_stride);
          hn::StoreU(hn::LoadU(d, from), d, packed + panel * panel_stride + step * lanes);
        }
      }
    }
  } else {
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t at = 0; at < whole_k; at += lanes) {
        copy_transposed(b.from(panel * lanes, at).data, b.stride, packed + panel * panel_stride + at * lanes);
      }
    }
  }
  for (int64_t panel = 0; panel * lanes < columns; ++panel) {
    const int64_t width = std::min(lanes, columns - panel * lanes);
    for (int64_t at = panel < panels ? whole_k : 0; at < k; ++at) {
      float* to = packed + panel * panel_stride + at * lanes;
      hn::StoreU(hn::Zero(d), d, to);
      for (int64_t j = 0; j < width; ++j) to[j] = *b.from(panel * lanes + j, at).data;
    }
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

namespace tftune {
namespace {

template <int64_t mr, int64_t nv>
constexpr void add_tiles(GemmKernels& kernels) {
  if constexpr (has_tile(this_isa, TileKind::panels, mr, nv)) kernels.tiles[0][mr][nv] = gemm_f32_tile<mr, nv, false>;
  if constexpr (has_tile(this_isa, TileKind::panels, mr, nv) && mr <= max_l1_rows) {
    kernels.l1_tiles[mr][nv] = gemm_f32_tile<mr, nv, false, 3>;
  }
  if constexpr (has_tile(this_isa, TileKind::direct, mr, nv)) kernels.tiles[1][mr][nv] = gemm_f32_tile<mr, nv, true>;
  if constexpr (has_tile(this_isa, TileKind::dot, mr, nv)) kernels.tiles[2][mr][nv] = gemm_f32_dot<mr, nv>;
}

}  // namespace

template <>
const GemmKernels& gemm_kernels<this_isa>() {
  static constexpr GemmKernels kernels = []<int64_t... index>(std::integer_sequence<int64_t, index...>) {
    GemmKernels table{.tiles = {}, .l1_tiles = {}, .pack_a = pack_a, .pack_b = pack_b};
    (add_tiles<index / max_nv + 1, index % max_nv + 1>(table), ...);
    return table;
  }
  (std::make_integer_sequence<int64_t, max_mr * max_nv>());
  return kernels;
}

}  // namespace tftune
