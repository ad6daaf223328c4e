#include "ops/gemm/blocking.hpp"

#include <utility>

#include "core/memory.hpp"
#include "core/threads.hpp"

namespace tftune {
namespace {

/// Past this, 8 MiB a thread, A is packed again for each block of columns, which then has much work to pay for it.
constexpr int64_t most_kept_floats = 2 * mebi;

uintptr_t address_of(const float* base, int64_t index) {
  return reinterpret_cast<uintptr_t>(base) + index * sizeof(float);
}

/// The rows of a block, cut into tiles that differ by at most one row.
struct RowTiles {
  RowTiles(int64_t rows, int64_t mr) : count(divide_up(rows, mr)), least(rows / count), taller(rows % count) {}
  int64_t rows_of(int64_t tile) const { return least + (tile < taller ? 1 : 0); }
  int64_t count, least, taller;
};

}  // namespace

const GemmKernels& gemm_kernels_for(Isa isa) {
  return *with_isa(isa, []<Isa chosen>() { return &gemm_kernels<chosen>(); });
}

/// One thread's share of one call.
class BlockedGemm::Thread {
 public:
  Thread(const BlockedGemm& gemm, const GemmOperands& operands, float* scratch)
      : gemm_(gemm),
        kernels_(gemm.kernels_),
        microkernel_(gemm.microkernel_),
        blocking_(gemm.blocking_),
        operands_(operands),
        a_scratch_(scratch),
        b_scratch_(scratch + gemm.a_scratch_floats_) {}

  void run(const Blocking::Piece& piece) {
    a_ = operands_.a;
    b_ = operands_.b;
    a_.data += piece.product * operands_.a_step;
    b_.data += piece.product * operands_.b_step;
    c_ = operands_.c + piece.product * operands_.c_step;
    if (microkernel_.kind == TileKind::dot) return run_dots(piece);

    const bool a_ready = gemm_.keeps_a_ && kept_rows_id_ == piece.rows_id;
    kept_rows_id_ = piece.rows_id;
    for (int64_t k = 0; k < gemm_.k_; k += blocking_.kc) {
      const Range depth{k, std::min(k + blocking_.kc, gemm_.k_)};
      const int64_t padded_depth = round_up(depth.size(), a_chunk);
      const Strided b = b_block(piece.columns, depth);
      for (int64_t row = piece.rows.begin; row < piece.rows.end; row += blocking_.mc) {
        const Range rows{row, std::min(row + blocking_.mc, piece.rows.end)};
        const RowTiles tiles(rows.size(), microkernel_.mr);
        float* a = a_scratch_ + (gemm_.keeps_a_ ? k * piece.rows.size() + (row - piece.rows.begin) * padded_depth : 0);
        for (int64_t tile = 0, first = 0; !a_ready && tile < tiles.count; first += tiles.rows_of(tile++)) {
          kernels_.pack_a(a_.from(row + first, k), tiles.rows_of(tile), depth.size(), a + first * padded_depth);
        }
        const bool b_again = rows.end < piece.rows.end || !gemm_.b_packed_;
        run_block(a, tiles, b, rows, piece.columns, depth,
                  b_again ? address_of(b.data, 0) : next_b_block(piece.columns, depth));
      }
    }
  }

 private:
  /// A block of B as the tiles read it. For panels, `stride` is the distance between them.
  Strided b_block(Range columns, Range depth) const {
    const int64_t lanes = gemm_.lanes_;
    if (gemm_.b_packed_) return {b_.data + columns.begin / lanes * b_.stride + depth.begin * lanes, b_.stride, lanes};
    const Strided source = b_.from(columns.begin, depth.begin);
    if (microkernel_.kind == TileKind::direct) return {source.data, lanes, source.k_stride};
    return pack_b(source, columns.size(), depth.size());
  }

  Strided pack_b(Strided source, int64_t columns, int64_t depth) const {
    const int64_t stride = panel_stride(depth, gemm_.lanes_);
    kernels_.pack_b(source, columns, depth, b_scratch_, stride);
    return {b_scratch_, stride, gemm_.lanes_};
  }

  /// Where packed B goes on: further down these columns, or at the top of the next, which this thread most likely gets.
  uintptr_t next_b_block(Range columns, Range depth) const {
    const int64_t lanes = gemm_.lanes_;
    return address_of(b_.data, depth.end < gemm_.k_ ? columns.begin / lanes * b_.stride + depth.end * lanes
                                                    : columns.end / lanes * b_.stride);
  }

  /// The widest compiled tile within `vectors`.
  int64_t tile_width(int64_t vectors) const {
    int64_t nv = std::min(vectors, microkernel_.nv);
    while (kernel(microkernel_.kind, microkernel_.mr, nv) == nullptr) --nv;
    return nv;
  }

  TileKernel kernel(TileKind kind, int64_t mr, int64_t nv) const {
    return kernels_.tiles[static_cast<size_t>(kind)][mr][nv];
  }

  /// Each strip of B stays in cache while the row tiles pass it. They share the prefetching of the next strip.
  void run_block(const float* a, const RowTiles& tiles, Strided b, Range rows, Range columns, Range depth,
                 uintptr_t next_block) {
    const int64_t lanes = gemm_.lanes_;
    const int64_t padded_depth = round_up(depth.size(), a_chunk);
    const int64_t line_share = divide_up(cache_line_bytes, tiles.count);
    const int64_t tile_share = line_share * depth.size() * lanes / 16;
    Tile tile{};
    tile.k = depth.size();
    tile.ldc = operands_.ldc;
    tile.alpha = operands_.alpha;
    tile.beta = depth.begin == 0 ? operands_.beta : 1;
    for (int64_t column = columns.begin, width = 0; column < columns.end; column += width) {
      const int64_t nv = tile_width(divide_up(columns.end - column, lanes));
      width = std::min(nv * lanes, columns.end - column);
      const bool ragged = width < nv * lanes;
      // A direct tile would read past B's last column.
      const bool direct = microkernel_.kind == TileKind::direct && !ragged;
      if (microkernel_.kind == TileKind::direct && ragged)
        b = pack_b(b_.from(column, depth.begin), width, depth.size());
      tile.b = b.data;
      tile.b_stride = direct ? b.k_stride : b.stride;
      tile.bias = operands_.bias != nullptr && depth.begin == 0 ? operands_.bias + column : nullptr;
      tile.prefetch = direct                         ? address_of(b.data, 2 * nv * lanes)
                      : column + width < columns.end ? address_of(b.data, nv * b.stride)
                                                     : next_block;
      tile.prefetch_step = direct ? b.k_stride * static_cast<int64_t>(sizeof(float)) : line_share;
      for (int64_t index = 0, first = 0; index < tiles.count; first += tiles.rows_of(index++)) {
        tile.a = a + first * padded_depth;
        tile.c = c_ + (rows.begin + first) * tile.ldc + column;
        const TileKernel run_tile = kernel(direct ? TileKind::direct : TileKind::panels, tiles.rows_of(index), nv);
        ragged ? run_ragged(run_tile, tile, tiles.rows_of(index), width) : run_tile(tile);
        if (!direct) tile.prefetch += tile_share;
      }
      if (column + width < columns.end) b.data += nv * b.stride;
    }
  }

  /// The last columns, short of a whole vector, go through a tile-sized copy.
  static void run_ragged(TileKernel run_tile, Tile tile, int64_t rows, int64_t width) {
    constexpr int64_t widest = max_nv * 16;
    const int64_t stride = round_up(width, 16);
    float padded_c[max_mr * widest];
    float padded_bias[widest];
    float* const c = std::exchange(tile.c, padded_c);
    const int64_t ldc = std::exchange(tile.ldc, stride);
    const auto copy_padded = [&](const float* from, float* to) {
      std::fill(std::copy_n(from, width, to), to + stride, 0);
    };
    if (tile.bias != nullptr) copy_padded(std::exchange(tile.bias, padded_bias), padded_bias);
    for (int64_t row = 0; tile.beta != 0 && row < rows; ++row) copy_padded(c + row * ldc, padded_c + row * stride);
    run_tile(tile);
    for (int64_t row = 0; row < rows; ++row) std::copy_n(padded_c + row * stride, width, c + row * ldc);
  }

  /// Nothing is packed, and each sum runs over all of k, since it ends in a reduction across the vector.
  void run_dots(const Blocking::Piece& piece) const {
    Tile tile{};
    tile.lda = a_.stride;
    tile.b_stride = b_.stride;
    tile.k = gemm_.k_;
    tile.ldc = operands_.ldc;
    tile.alpha = operands_.alpha;
    tile.beta = operands_.beta;
    for (int64_t row = piece.rows.begin; row < piece.rows.end; row += blocking_.mc) {
      const RowTiles tiles(std::min(blocking_.mc, piece.rows.end - row), microkernel_.mr);
      tile.prefetch_step = divide_up(cache_line_bytes, tiles.count);
      for (int64_t column = piece.columns.begin, nr = 0; column < piece.columns.end; column += nr) {
        nr = tile_width(piece.columns.end - column);
        tile.b = b_.from(column, 0).data;
        tile.bias = operands_.bias != nullptr ? operands_.bias + column : nullptr;
        tile.prefetch = address_of(tile.b, nr * b_.stride);
        for (int64_t index = 0, first = row; index < tiles.count; first += tiles.rows_of(index++)) {
          tile.a = a_.from(first, 0).data;
          tile.c = c_ + first * tile.ldc + column;
          kernel(TileKind::dot, tiles.rows_of(index), nr)(tile);
          tile.prefetch += tile.prefetch_step * tile.k / 16;
        }
      }
    }
  }

  const BlockedGemm& gemm_;
  const GemmKernels& kernels_;
  const Microkernel& microkernel_;
  const Blocking& blocking_;
  const GemmOperands& operands_;
  float* a_scratch_;
  float* b_scratch_;
  int64_t kept_rows_id_ = -1;
  Strided a_{}, b_{};
  float* c_ = nullptr;
};

BlockedGemm::BlockedGemm(Isa isa, const Problem& problem, const Config& config)
    : kernels_(gemm_kernels_for(isa)),
      microkernel_(*find_microkernel(isa, text_knob(config, "microkernel"))),
      blocking_(problem, config, {.mr = microkernel_.mr, .nr = microkernel_.nr, .k = a_chunk, .row_cost = 1}),
      lanes_(float_lanes(isa)),
      k_(dimension(problem, "k")),
      b_packed_(form_of(problem, "b") == MatrixForm::packed) {
  const int64_t whole_a = blocking_.most_rows() * round_up(k_, a_chunk);
  keeps_a_ = blocking_.column_blocks > 1 && blocking_.pieces() > blocking_.threads && whole_a <= most_kept_floats;
  if (microkernel_.kind == TileKind::dot) return;
  a_scratch_floats_ = round_up(keeps_a_ ? whole_a : blocking_.mc * blocking_.kc, 16);
  const int64_t packed_columns = b_packed_ ? 0 : microkernel_.kind == TileKind::direct ? microkernel_.nr : blocking_.nc;
  b_scratch_floats_ = packed_columns / lanes_ * panel_stride(blocking_.kc, lanes_);
}

void BlockedGemm::run(const GemmOperands& operands) const {
  // Whole pages, so that no thread's prefetcher takes lines that its neighbour is writing.
  const int64_t thread_floats = round_up(a_scratch_floats_ + b_scratch_floats_, kibi) + kibi;
  auto* const scratch = reinterpret_cast<float*>(thread_scratch(blocking_.threads * thread_floats * 4));
  const WorkQueue queue(blocking_.threads, blocking_.pieces());
  parallel(blocking_.threads, [&](int index, int /*team*/) {
    Thread thread(*this, operands, scratch + index * thread_floats);
    WorkQueue::Taker taker(queue, index);
    for (int64_t piece = 0; (piece = taker.next()) >= 0;) thread.run(blocking_.piece(piece));
  });
}

}  // namespace tftune
