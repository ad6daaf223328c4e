#include <bit>
#include <numeric>

#include "machine/cpu.hpp"
#include "ops/gemm/blocking.hpp"
#include "ops/product/product.hpp"

namespace tftune {
namespace {

/// Cycles for one step along k of the whole product, with two FMA units of four cycles' latency and two loads a cycle.
double tile_cycles(const Microkernel& microkernel, int64_t m, int64_t n, int64_t threads) {
  const int64_t row_tiles = divide_up(m, microkernel.mr);
  const double rows = static_cast<double>(m) / row_tiles;
  const double loads = rows + microkernel.nv;
  // Each vector of B comes from L2 or beyond, so the more rows share it the better.
  const double cycles = std::max({rows * microkernel.nv / 2, loads / 2, 4.0}) + microkernel.nv / 4.0 + rows / 16;
  return cycles * divide_up(row_tiles * divide_up(n, microkernel.nr), threads);
}

/// For cold packed weights on more than four threads, which memory serves unevenly. Pieces that are one tile wide let
/// the fast threads help the slow ones, and the team splits the rows as far as leaves each thread 28 of them.
/// Nothing where the usual blocks do as well: for very many rows, for few columns, and for long streams of weights.
Config narrow_pieces(const CpuInfo& cpu, int64_t m, int64_t n, int64_t threads) {
  constexpr int64_t least_rows = 28;
  if (threads <= 4 || m >= least_rows * threads) return {};
  const auto parts = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(m / least_rows, 1, 8)));
  // On more than eight threads, a tile that reads one cache line for each step along k is 5 to 20% faster still.
  const auto cost = [&](const Microkernel& tile) {
    const bool one_line = threads > 8 && parts <= 2 && tile.nv == 1 && 4 * tile.nr == cache_line_bytes;
    return std::tuple(tile.kind != TileKind::panels, !one_line, tile.nv == 1 || tile.nv > 3,
                      tile_cycles(tile, divide_up(m, parts), n, divide_up(threads, parts)));
  };
  const Microkernel& tile = *std::ranges::min_element(microkernels(kernel_isa(cpu)), {}, cost);
  const bool only_streams = m <= 8 && (tile.nv > 1 || n > 256 * threads);
  if (only_streams || std::gcd(parts, threads) * divide_up(n, tile.nr) < threads) return {};
  const bool deep = parts > 1 && core_cache_bytes(cpu, 2) >= 2 * mebi;
  const int64_t kc = m <= tile.mr ? 192 : deep ? 1024 : 512;
  return {{"microkernel", tile.name}, {"nc", 16}, {"kc", kc}, {"split", parts == 1 ? "n" : fmt::format("m{}", parts)}};
}

OpSpec gemm_spec() {
  OpSpec spec{
      .name = "gemm",
      .summary = "C[m,n] = alpha * A[m,k] * B[k,n] + beta * C + bias",
      .devices = {"cpu"},
      .dtypes = {"f32"},
      .dimensions = product_dimensions(),
      .attributes = {{"a", "how A is stored", {"plain", "transposed"}},
                     {"b",
                      "how B is stored; a model's weights are transposed, or packed once",
                      {"plain", "transposed", "packed"}}},
      .knobs = product_knobs("the register tile, rows x columns; direct_ and dot_ tiles read B without packing it")};
  spec.dimensions.push_back({"batch", "products in one call", true});
  spec.knobs.push_back(
      {"prefetch", "packed B only: fetch the next strip into l2, into l1 (tiles of up to 8 rows), or none"});
  return spec;
}

class GemmOp final : public Op {
 public:
  GemmOp() : Op(gemm_spec()) {}

  CacheState usual_cache(const Problem& problem) const override {
    const auto b = problem.attributes.find("b");
    return b != problem.attributes.end() && b->second == "packed" ? CacheState::cold : CacheState::hot;
  }

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const CpuInfo& cpu = machine.cpu;
    const Isa isa = kernel_isa(cpu);
    const int64_t m = dimension(problem, "m");
    const int64_t n = dimension(problem, "n");
    const MatrixForm b = form_of(problem, "b");
    const double b_elements = 1.0 * n * dimension(problem, "k") * dimension(problem, "batch");
    const double read_ns = problem.cache == CacheState::cold ? 0.25 : 0.06;
    const int threads = threads_for(cpu, problem.threads, b_elements * std::max(read_ns, 0.2 * m / float_lanes(isa)));

    // Packing B is a pass of its own, which only many rows pay back.
    TileKind kind = TileKind::panels;
    if (m <= 16 && b == MatrixForm::plain) kind = TileKind::direct;
    if (std::min(m, 4 * n) <= 32 && b == MatrixForm::transposed && form_of(problem, "a") == MatrixForm::plain &&
        dimension(problem, "k") >= 128)
      kind = TileKind::dot;
    const auto cost = [&](const Microkernel& tile) {
      return std::tuple(tile.kind != kind, kind == TileKind::panels && (tile.nv == 1 || tile.nv > 4),
                        tile_cycles(tile, m, n, threads), tile.mr);
    };
    const Microkernel& tile = *std::ranges::min_element(microkernels(isa), {}, cost);

    // A block of A shares L2 with the strips of B that pass it. With few rows, kc is how far ahead B is prefetched.
    const int64_t a_floats = core_cache_bytes(cpu, 2) / 8;
    const int64_t kc = kind == TileKind::direct      ? 16
                       : kind == TileKind::dot       ? 4096
                       : m <= tile.mr && threads > 2 ? (m == 1 ? 64 : 192)
                                                     : 512;
    Config config{{"microkernel", tile.name},
                  {"mc", std::clamp<int64_t>(round_down(a_floats / 512, tile.mr), tile.mr, 4000)},
                  {"nc", kind == TileKind::direct  ? 2048
                         : b == MatrixForm::packed ? 192
                                                   : 1536},
                  {"kc", kc},
                  {"threads", threads},
                  {"split", "mn"}};
    // One or two cores draw weights from memory 15% faster this way, if a single tile covers the rows.
    const bool to_l1 = problem.cache == CacheState::cold && threads <= 2 && m <= std::min(tile.mr, max_l1_rows);
    if (b == MatrixForm::packed) config.emplace("prefetch", to_l1 ? "l1" : "l2");
    if (b == MatrixForm::packed && problem.cache == CacheState::cold && dimension(problem, "batch") == 1) {
      if (Config narrow = narrow_pieces(cpu, m, n, threads); !narrow.empty()) {
        narrow.merge(config);
        return narrow;
      }
    }
    if (b == MatrixForm::packed && m > 64 && m >= 2 * tile.mr * threads) {
      // Fifty rows are enough arithmetic to hide each pass over B.
      config["split"] = std::string("m");
      config["mc"] = std::clamp<int64_t>(a_floats / dimension(problem, "k"), 56, 256);
      config["nc"] = 64;
    }
    // Where all of a thread's A stays in L2, narrow blocks cost nothing, and let fast threads help slow ones.
    const Blocking blocking(
        problem, config,
        {.mr = tile.mr, .nr = tile.nr, .k = a_chunk, .a_bytes = 0, .row_cost = gemm_row_cost(problem)});
    if (kind != TileKind::direct && blocking.piece_rows() * dimension(problem, "k") <= a_floats)
      config["nc"] = m <= 16 && threads > 2 ? 16 : 64;
    return config;
  }

  std::vector<std::string> describe(bool /*gpu*/, const Chooser& choose) const override {
    return describe_product({{"b", "packed"}}, {{"b", "transposed"}}, choose,
                            [](int64_t /*m*/, const std::string& name) {
                              return std::ranges::any_of(every_isa, [&](Isa isa) {
                                const Microkernel* tile = find_microkernel(isa, name);
                                return tile != nullptr && tile->kind != TileKind::dot;
                              });
                            });
  }

 private:
  void normalize(Problem& problem) const override { check_product_size(problem); }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    std::vector<Config::mapped_type> names;
    for (const Microkernel& tile : microkernels(kernel_isa(machine.cpu))) {
      if (reads(tile, form_of(problem, "a"), form_of(problem, "b"))) names.emplace_back(tile.name);
    }
    if (auto reason = not_among(config, "microkernel", names)) return reason;
    if (config.contains("prefetch")) {
      if (auto reason = not_among(config, "prefetch", {"l2", "l1", "none"})) return reason;
    }
    return check_blocking(config, a_chunk);
  }
};

}  // namespace

const Op& gemm_op() {
  static const GemmOp op;
  return op;
}

}  // namespace tftune
