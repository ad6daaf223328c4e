#include "ops/gemm/blocking.hpp"

#include <utility>

namespace tftune {
namespace {

uintptr_t address_of(const float* base, int64_t index) {
  return reinterpret_cast<uintptr_t>(base) + index * sizeof(float);
}

/// The last columns, short of a whole vector, go through a tile-sized copy.
void run_ragged(TileKernel run_tile, Tile tile, int64_t rows, int64_t width) {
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

}  // namespace

const GemmKernels& gemm_kernels_for(Isa isa) {
  return *with_isa(isa, []<Isa chosen>() { return &gemm_kernels<chosen>(); });
}

/// One block of one call. Each strip of B stays in cache while the row tiles pass it, and they share the prefetching
/// of the next strip.
class BlockedGemm::Step {
 public:
  Step(const BlockedGemm& gemm, const GemmOperands& operands, const Blocking::Block& block)
      : gemm_(gemm),
        microkernel_(gemm.microkernel_),
        block_(block),
        a_(operands.a),
        b_(operands.b),
        c_(operands.c + block.product * operands.c_step),
        bias_(block.depth.begin == 0 ? operands.bias : nullptr) {
    a_.data += block.product * operands.a_step;
    b_.data += block.product * operands.b_step;
    tile_.k = block.depth.size();
    tile_.ldc = operands.ldc;
    tile_.alpha = operands.alpha;
    tile_.beta = block.depth.begin == 0 ? operands.beta : 1;
    tile_.prefetch_step = gemm.prefetches_ ? divide_up(cache_line_bytes, block.tiles) : 0;
  }

  void run_tiles(float* a, float* b_scratch) {
    if (!block_.a_ready) {
      block_.for_each_tile([&](Range rows) {
        gemm_.kernels_.pack_a(a_.from(rows.begin, block_.depth.begin), rows.size(), tile_.k, a + a_place(rows));
      });
    }
    const int64_t lanes = gemm_.lanes_;
    const Range columns = block_.columns;
    const Strided source = gemm_.b_packed_ ? b_ : b_.from(columns.begin, block_.depth.begin);
    const int64_t scratch_stride = panel_stride(tile_.k, lanes);
    if (!gemm_.b_packed_ && microkernel_.kind == TileKind::panels && block_.first_rows) {
      gemm_.kernels_.pack_b(source, columns.size(), tile_.k, b_scratch, scratch_stride);
    }
    const int64_t stride = gemm_.b_packed_ ? b_.stride : scratch_stride;
    const float* panels =
        gemm_.b_packed_ ? b_.data + columns.begin / lanes * stride + block_.depth.begin * lanes : b_scratch;
    const uintptr_t next_block = gemm_.b_packed_
                                     ? address_of(b_.data, block_.next_column / lanes * stride + block_.next_k * lanes)
                                     : address_of(b_scratch, 0);

    for (int64_t done = 0, width = 0; done < columns.size(); done += width) {
      const int64_t nv = tile_width(divide_up(columns.size() - done, lanes));
      width = std::min(nv * lanes, columns.size() - done);
      if (microkernel_.kind == TileKind::panels) {
        const float* strip = panels + done / lanes * stride;
        aim(strip, stride, done + width < columns.size() ? address_of(strip, nv * stride) : next_block);
        run_strip(TileKind::panels, a, columns.begin + done, nv, width);
      } else if (width == nv * lanes) {
        aim(source.data + done, source.k_stride, address_of(source.data, done + 2 * width));
        tile_.prefetch_step = source.k_stride * static_cast<int64_t>(sizeof(float));
        run_strip(TileKind::direct, a, columns.begin + done, nv, width);
      } else {
        // A direct tile would read past B's last column.
        gemm_.kernels_.pack_b(source.from(done, 0), width, tile_.k, b_scratch, scratch_stride);
        aim(b_scratch, scratch_stride, next_block);
        tile_.prefetch_step = 0;
        run_strip(TileKind::panels, a, columns.begin + done, nv, width);
      }
    }
  }

  void run_dots() {
    tile_.lda = a_.stride;
    for (int64_t column = block_.columns.begin, nr = 0; column < block_.columns.end; column += nr) {
      nr = tile_width(block_.columns.end - column);
      const float* strip = b_.from(column, block_.depth.begin).data;
      const bool last = column + nr == block_.columns.end;
      aim(strip, b_.stride,
          last ? address_of(b_.data, block_.next_column * b_.stride + block_.next_k)
               : address_of(strip, nr * b_.stride));
      tile_.bias = bias_ != nullptr ? bias_ + column : nullptr;
      block_.for_each_tile([&](Range rows) {
        tile_.a = a_.from(rows.begin, block_.depth.begin).data;
        tile_.c = c_ + rows.begin * tile_.ldc + column;
        kernel(TileKind::dot, rows.size(), nr)(tile_);
        tile_.prefetch += tile_.prefetch_step * tile_.k / 16;
      });
    }
  }

 private:
  TileKernel kernel(TileKind kind, int64_t mr, int64_t nv) const {
    if (gemm_.prefetches_to_l1_ && mr <= max_l1_rows) return gemm_.kernels_.l1_tiles[mr][nv];
    return gemm_.kernels_.tiles[static_cast<size_t>(kind)][mr][nv];
  }

  /// The widest compiled tile within `vectors`.
  int64_t tile_width(int64_t vectors) const {
    int64_t nv = std::min(vectors, microkernel_.nv);
    while (kernel(microkernel_.kind, microkernel_.mr, nv) == nullptr) --nv;
    return nv;
  }

  int64_t a_place(Range rows) const { return (rows.begin - block_.rows.begin) * round_up(tile_.k, a_chunk); }

  void aim(const float* strip, int64_t stride, uintptr_t next_strip) {
    tile_.b = strip;
    tile_.b_stride = stride;
    // A tile always prefetches. To fetch nothing new, it stays on the first lines of its own strip.
    tile_.prefetch = gemm_.prefetches_ ? next_strip : address_of(strip, 0);
  }

  void run_strip(TileKind kind, const float* a, int64_t column, int64_t nv, int64_t width) {
    tile_.bias = bias_ != nullptr ? bias_ + column : nullptr;
    block_.for_each_tile([&](Range rows) {
      tile_.a = a + a_place(rows);
      tile_.c = c_ + rows.begin * tile_.ldc + column;
      const TileKernel run_tile = kernel(kind, rows.size(), nv);
      width < nv* gemm_.lanes_ ? run_ragged(run_tile, tile_, rows.size(), width) : run_tile(tile_);
      if (kind == TileKind::panels) tile_.prefetch += tile_.prefetch_step * tile_.k * gemm_.lanes_ / 16;
    });
  }

  const BlockedGemm& gemm_;
  const Microkernel& microkernel_;
  const Blocking::Block& block_;
  Strided a_, b_;
  float* c_;
  const float* bias_;
  Tile tile_{};
};

BlockedGemm::BlockedGemm(Isa isa, const Problem& problem, const Config& config)
    : kernels_(gemm_kernels_for(isa)),
      microkernel_(*find_microkernel(isa, text_knob(config, "microkernel"))),
      blocking_(problem, config,
                {.mr = microkernel_.mr,
                 .nr = microkernel_.nr,
                 .k = a_chunk,
                 .a_bytes = microkernel_.kind == TileKind::dot ? 0 : 4 * a_chunk,
                 .row_cost = gemm_row_cost(problem)}),
      m_(dimension(problem, "m")),
      lanes_(float_lanes(isa)),
      b_packed_(form_of(problem, "b") == MatrixForm::packed) {
  if (b_packed_) {
    prefetches_ = text_knob(config, "prefetch") != "none";
    prefetches_to_l1_ = text_knob(config, "prefetch") == "l1";
  }
  const int64_t packed_columns = b_packed_ || microkernel_.kind == TileKind::dot ? 0
                                 : microkernel_.kind == TileKind::direct         ? microkernel_.nr
                                                                                 : blocking_.nc;
  thread_bytes_ = Blocking::thread_bytes(blocking_.a_scratch_bytes +
                                         4 * packed_columns / lanes_ * panel_stride(blocking_.kc, lanes_));
}

void BlockedGemm::run(const Team& team, const GemmOperands& operands) const {
  team.share(blocking_.threads, blocking_.pieces(), [&, scratch = team.scratch()](Team::Member& member) {
    std::byte* const own = scratch + member.index * thread_bytes_;
    const auto rows_of = [&](int64_t /*product*/) { return m_; };
    blocking_.take(member, rows_of, [&](const Blocking::Block& block) {
      Step step(*this, operands, block);
      if (microkernel_.kind == TileKind::dot) return step.run_dots();
      step.run_tiles(reinterpret_cast<float*>(own + block.a_offset),
                     reinterpret_cast<float*>(own + blocking_.a_scratch_bytes));
    });
  });
}

}  // namespace tftune
