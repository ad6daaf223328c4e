#include "ops/matmul/families/signs.hpp"

#include "base/arithmetic.hpp"
#include "machine/cpu.hpp"
#include "ops/matmul/packing.hpp"
#include "ops/matmul/transpose.hpp"
#include "problem/op.hpp"

namespace tftune {
namespace {

/// Instructions for 32 steps along k on the busiest thread. For each row and panel there are 46 for look-ups and
/// scaling; a panel's nibbles take 16 more, and a row's tables 16 loads, which count for half.
double sign_instructions(const MatmulMicrokernel& tile, Isa isa, int64_t m, int64_t n, int64_t threads) {
  const int64_t row_tiles = divide_up(m, tile.mr);
  const double rows = static_cast<double>(m) / row_tiles;
  const int64_t panels = tile.nr / sign_panel_rows(isa);
  const double each = rows * panels * (tile.tier == Tier::dot ? 44 : 46) + 16 * panels + 8 * rows;
  return each * divide_up(row_tiles * divide_up(n, tile.nr), threads);
}

}  // namespace

void dequantize_signs(const Format& /*format*/, const std::byte* blocks, std::span<float> weights) {
  for (int64_t first = 0; first < std::ssize(weights); first += q1_group, blocks += q1_block_bytes) {
    const float scale = half_to_float(read_bytes<uint16_t>(blocks));
    for (int at = 0; at < q1_group; ++at)
      weights[first + at] = (std::to_integer<int>(blocks[2 + at / 8]) >> at % 8 & 1) != 0 ? scale : -scale;
  }
}

void fill_signs(const Strip& w, std::byte* panel) {
  const int64_t rows = w.layout->rows, present = w.rows, stride = w.row_bytes;
  static constexpr std::array<std::byte, q1_block_bytes> absent{};
  const std::byte* blocks = w.first;
  for (int64_t done = 0; done < w.depth; done += q1_group, blocks += q1_block_bytes, panel += q1_block_bytes * rows) {
    if (done % (3 * q1_group) == 0) w.fetch_ahead(blocks, {0, rows}, 1);
    const auto block = [&](int64_t row) { return row < present ? blocks + row * stride : absent.data(); };
    for (int64_t row = 0; row < rows; ++row) std::memcpy(panel + 2 * row, block(row), 2);
    for (int64_t first = 0; first < rows; first += 16) {
      transpose_square<uint8_t>([&](int64_t position) { return block(row_at(position, rows) + first / 4) + 2; },
                                panel + 2 * rows + first, rows);
    }
  }
}

void pack_signs(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel) {
  fill_signs({&layout, blocks, layout.row_bytes, present, layout.weights.k, 0}, panel);
}

const MatmulKernels& sign_kernels_for(const Format& format, Isa isa, Tier tier) {
  return with_isa(isa, []<Isa chosen>() { return sign_kernels<chosen>; })(format, tier);
}

Config sign_defaults(const CpuInfo& cpu, const Problem& problem, const Format& format) {
  const Isa isa = kernel_isa(cpu);
  const int64_t m = dimension(problem, "m");
  const int64_t n = dimension(problem, "n") * dimension(problem, "batch");
  const double weights = 1.0 * n * dimension(problem, "k");
  const double read_ns = problem.cache == CacheState::cold ? 0.014 : 0;
  const int threads = threads_for(cpu, problem.threads, weights * std::max(read_ns, 0.12 * m / float_lanes(isa)));
  // Each thread builds the tables of its own rows. A large team therefore splits even a few rows, with short tiles,
  // unless the columns are so many that decoding the weights again for each part costs more.
  const bool splits_few_rows = threads > 8 && m > 1 && m < 4 * threads && n <= 64 * threads * m;
  const auto tile =
      std::ranges::min(matmul_microkernels(cpu, format, false, false), {}, [&](const MatmulMicrokernel& one) {
        return std::pair(splits_few_rows && 2 * one.mr * one.mr > m + 4, sign_instructions(one, isa, m, n, threads));
      });

  // A block's tables are read again for each tile of weights, so they get half of L2. A thread keeps them from one
  // block of columns to the next, so narrow blocks cost nothing, and let fast threads help slow ones.
  const int64_t table_budget = core_cache_bytes(cpu, 2) / 2 / static_cast<int64_t>(sizeof(Tables));
  const int64_t mc = std::clamp<int64_t>(round_down(table_budget / (dimension(problem, "k") / q1_group), 8), 8, 64);
  const int64_t groups = std::clamp<int64_t>(table_budget / std::min(m, mc), 1, 128);
  const bool many_rows = m > mc || m >= 4 * threads;
  return {{"microkernel", tile.name}, {"mc", mc},           {"nc", many_rows ? 256 : 128},
          {"kc", groups * q1_group},  {"threads", threads}, {"split", many_rows || splits_few_rows ? "m" : "mn"}};
}

/// A square tile of three fp32 operands in three quarters of L1.
Config square_sign_blocks(const CpuInfo& cpu) {
  const auto side = static_cast<int64_t>(std::sqrt(0.75 * cache_bytes(cpu, 1) / 12));
  const int64_t block = std::max<int64_t>(round_down(side, 8), 8);
  return {{"mc", block}, {"nc", block}, {"kc", std::max(round_down(side, q1_group), q1_group)}};
}

}  // namespace tftune
