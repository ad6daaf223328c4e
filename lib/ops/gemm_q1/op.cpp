
#include <algorithm>

#include "machine/cpu.hpp"
#include "ops/gemm_q1/kernels.hpp"
#include "ops/product/product.hpp"

namespace tftune {
namespace {

/// Instructions for 32 steps along k on the busiest thread. For each row and panel there are 46 for look-ups and
/// scaling; a panel's nibbles take 16 more, and a row's tables 16 loads, which count for half.
double q1_instructions(const Q1Microkernel& tile, Isa isa, int64_t m, int64_t n, int64_t threads) {
  const int64_t row_tiles = divide_up(m, tile.mr);
  const double rows = static_cast<double>(m) / row_tiles;
  const double each = rows * tile.nv * (tile.vnni ? 44 : 46) + 16 * tile.nv + 8 * rows;
  return each * divide_up(row_tiles * divide_up(n, tile.nv * panel_rows(isa)), threads);
}

class GemmQ1Op final : public Op {
 public:
  GemmQ1Op()
      : Op({.name = "gemm_q1",
            .summary = "Y[m,n] = X[m,k] * W[n,k] transposed + bias, with 1-bit Q1_0 weights; k is a multiple of 128",
            .devices = {"cpu"},
            .dtypes = {"f32"},
            .dimensions = product_dimensions(),
            .attributes = {},
            .knobs = product_knobs("the register tile, rows of X x rows of W; vnni_ tiles need AVX-512 VNNI")}) {}

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const CpuInfo& cpu = machine.cpu;
    const Isa isa = kernel_isa(cpu);
    const int64_t m = dimension(problem, "m");
    const int64_t n = dimension(problem, "n");
    const double weights = 1.0 * n * dimension(problem, "k");
    const double read_ns = problem.cache == CacheState::cold ? 0.014 : 0;
    const int threads = threads_for(cpu, problem.threads, weights * std::max(read_ns, 0.12 * m / float_lanes(isa)));
    // Each thread builds the tables of its own rows. A large team therefore splits even a few rows, with short tiles,
    // unless the columns are so many that decoding the weights again for each part costs more.
    const bool splits_few_rows = threads > 8 && m > 1 && m < 4 * threads && n <= 64 * threads * m;
    const Q1Microkernel tile = std::ranges::min(q1_microkernels(cpu), {}, [&](const Q1Microkernel& one) {
      return std::pair(splits_few_rows && 2 * one.mr * one.mr > m + 4, q1_instructions(one, isa, m, n, threads));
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

  std::vector<std::string> describe(bool /*gpu*/, const Chooser& choose) const override {
    return describe_product({}, {}, choose, [](int64_t m, const std::string& tile) {
      return m > 1 && tile.find("1x") == std::string::npos;
    });
  }

 private:
  void normalize(Problem& problem) const override {
    require_whole_groups(dimension(problem, "k"));
    check_product_size(problem);
  }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& /*problem*/,
                                         const Config& config) const override {
    std::vector<Config::mapped_type> names;
    for (const Q1Microkernel& tile : q1_microkernels(machine.cpu)) names.emplace_back(tile.name);
    if (auto reason = not_among(config, "microkernel", names)) return reason;
    return check_blocking(config, q1_group);
  }
};

}  // namespace

std::vector<Q1Microkernel> q1_microkernels(const CpuInfo& cpu) {
  const Isa isa = kernel_isa(cpu);
  std::vector<Q1Microkernel> list;
  for (const bool vnni : {false, true}) {
    if (vnni && (isa != Isa::avx512 || !has_extension(cpu, "avx512_vnni"))) break;
    for (int64_t nv = 1; nv <= q1_max_nv; ++nv) {
      for (int64_t mr = 1; has_q1_tile(isa, mr, nv); mr *= 2) {
        list.push_back({fmt::format("{}{}x{}", vnni ? "vnni_" : "", mr, nv * panel_rows(isa)), vnni, mr, nv});
      }
    }
  }
  return list;
}

const Op& gemm_q1_op() {
  static const GemmQ1Op op;
  return op;
}

}  // namespace tftune
