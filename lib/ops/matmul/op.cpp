#include "ops/matmul/op.hpp"

#include "machine/cpu.hpp"
#include "ops/list.hpp"
#include "ops/matmul/sign_tables.hpp"
#include "ops/product/product.hpp"

namespace tftune {
namespace {

/// Instructions for 32 steps along k on the busiest thread. For each row and panel there are 46 for look-ups and
/// scaling; a panel's nibbles take 16 more, and a row's tables 16 loads, which count for half.
double sign_instructions(const MatmulMicrokernel& tile, Isa isa, int64_t m, int64_t n, int64_t threads) {
  const int64_t row_tiles = divide_up(m, tile.mr);
  const double rows = static_cast<double>(m) / row_tiles;
  const int64_t panels = tile.nr / panel_rows(Family::signs, isa);
  const double each = rows * panels * (tile.tier == Tier::dot ? 44 : 46) + 16 * panels + 8 * rows;
  return each * divide_up(row_tiles * divide_up(n, tile.nr), threads);
}

Config sign_defaults(const CpuInfo& cpu, const Problem& problem) {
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
      std::ranges::min(matmul_microkernels(cpu, format_of(problem), false), {}, [&](const MatmulMicrokernel& one) {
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

/// For integers and 16-bit floats.
Config line_defaults(const CpuInfo& cpu, const Problem& problem, const Format& format) {
  const Isa isa = kernel_isa(cpu);
  const Encoding& encoding = format.encoding;
  const bool floats = encoding.family != Family::integers;
  const int64_t m = dimension(problem, "m");
  const int64_t k = dimension(problem, "k");
  const double weights = 1.0 * dimension(problem, "n") * k * dimension(problem, "batch");
  const double read_ns = (problem.cache == CacheState::cold ? 0.008 : 0.002) * encoding.bits;
  const double multiply_ns = (floats ? 0.2 : 0.1) * m / float_lanes(isa);
  // One row waits for memory, and reads more streams with a wide tile. Zen 4 is up to a third slower if those are
  // prefetched. Formats with sub-scales do better there with one long stream, prefetched.
  const bool zen4 = isa == Isa::avx512 && cpu.microarchitecture.starts_with("AuthenticAMD-25-");
  const int64_t widening = zen4 && encoding.sub_scales ? -1 : 1;
  const int64_t wide_prefetch = zen4 ? 0 : 2048;
  const auto tile = std::ranges::max(matmul_microkernels(cpu, format, false), {}, [&](const MatmulMicrokernel& one) {
    // Intel's instruction for pairs of bf16 has half the rate of its FMAs.
    const bool slow = floats && one.tier == Tier::dot && cpu.microarchitecture.starts_with("GenuineIntel");
    return std::tuple(!slow, one.tier, m == 1 ? widening * one.nr : one.mr);
  });

  // A block of activations is read again for each strip of weights, so it gets half of L2.
  const bool pairs = floats && tile.tier == Tier::dot;
  const int64_t x_budget = core_cache_bytes(cpu, 2) / 2 / (pairs ? 16 : floats ? 32 : 10) * 8;
  const bool unpacks = m >= 4 * tile.mr && encoding.bits != 8;
  const int64_t kc = unpacks ? (floats && !pairs ? 512 : 2048) : 16384;
  const int64_t threads = threads_for(cpu, problem.threads, weights * std::max(read_ns, multiply_ns));
  return {{"microkernel", tile.name},
          {"method", unpacks ? "unpack" : "direct"},
          {"mc", std::clamp<int64_t>(round_down(x_budget / std::min(k, kc), tile.mr), tile.mr, 256)},
          {"nc", m > 64 ? 256 : 64},
          {"kc", kc},
          {"prefetch", tile.nr > 32 ? wide_prefetch : 4096},
          {"threads", threads},
          {"split", pairs && m >= 192 * threads ? "m" : "mn"}};
}

/// The knobs that change if AMX is the better choice. It decodes more slowly than the other tiles, and then takes as
/// long for 1 row as for 16.
Config amx_defaults(const CpuInfo& cpu, const Problem& problem, const Format& format, int64_t threads) {
  const MatmulMicrokernel tile = matmul_microkernels(cpu, format).back();
  const int64_t m = dimension(problem, "m");
  const int64_t least_rows = format.encoding.family == Family::bf16 ? 2 : tile.tier == Tier::amx_int8 ? 8 : 12;
  if (!is_amx(tile.tier) || m < least_rows) return {};
  // Decoded weights get two thirds of L1. A mixture's experts may get more rows than the expected m.
  const bool one_tile = m <= (dimension(problem, "batch") > 1 ? tile.mr / 2 : tile.mr);
  return {{"microkernel", tile.name},
          {"method", "unpack"},
          {"mc", 256},
          {"nc", m > 64 && dimension(problem, "k") > 2048 ? 512 : 128},
          {"kc", one_tile                      ? 4096
                 : tile.tier == Tier::amx_int8 ? 1024
                                               : 512},
          {"split", m >= 192 * threads ? "m" : "mn"}};
}

OpSpec matmul_spec() {
  OpSpec spec{.name = "matmul",
              .summary = "Y[m,n] = X[m,k] * W[n,k] transposed + bias, with W in one of GGUF's formats",
              .devices = {"cpu"},
              .dtypes = {"f32", "bf16"},
              .dimensions = product_dimensions(),
              .attributes = {{"weights", "the format of W; k is a multiple of its block", format_names(), true}},
              .knobs = product_knobs(
                  "the register tile, rows of X x rows of W; a prefix such as vnni_ or amx_ names an extension")};
  spec.dimensions.push_back({"batch", "the experts of a mixture that one call runs, each on m rows", true});
  spec.knobs.insert(
      spec.knobs.end(),
      {{.name = "method",
        .meaning = "decode weights in registers (direct), or once for a block of rows (unpack); not for q1_0",
        .local = true},
       {"prefetch", "how many bytes ahead weights are fetched, or 0 for not at all; not for q1_0"},
       {"k_parts", "the most parts of k that different threads sum; a mixture has one"}});
  return spec;
}

class MatmulOp final : public Op {
 public:
  using Op::Op;

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const Format& format = format_of(problem);
    Config config = format.encoding.family == Family::signs ? sign_defaults(machine.cpu, problem)
                                                            : line_defaults(machine.cpu, problem, format);
    for (const auto& [knob, value] : amx_defaults(machine.cpu, problem, format, int_knob(config, "threads"))) {
      if (config.contains(knob)) config[knob] = value;
    }
    config.emplace("k_parts", 1);
    return config;
  }

  CacheState usual_cache(const Problem& /*problem*/) const override { return CacheState::cold; }

  std::vector<std::string> describe(bool /*gpu*/, const Chooser& choose) const override {
    const Attributes one_bit{{"weights", "q1_0"}};
    return describe_product(one_bit, one_bit, choose, [](int64_t m, const std::string& tile) {
      return m > 1 && tile.find("1x") == std::string::npos;
    });
  }

 private:
  void normalize(Problem& problem) const override {
    require_whole_blocks(problem.op, format_of(problem), "k", dimension(problem, "k"));
    check_product_size(problem);
  }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    const Format& format = format_of(problem);
    const auto microkernels = matmul_microkernels(machine.cpu, format);
    std::vector<Config::mapped_type> names(microkernels.size());
    std::ranges::transform(microkernels, names.begin(), &MatmulMicrokernel::name);
    if (auto reason = not_among(config, "microkernel", names)) return reason;
    if (config.contains("method")) {
      if (auto reason = not_among(config, "method", {"direct", "unpack"})) return reason;
      if (auto reason = outside_range(config, "prefetch", 0, 65536)) return reason;
    }
    if (auto reason = outside_range(config, "k_parts", 1, 64)) return reason;
    return check_blocking(config, format.encoding.group);
  }
};

}  // namespace

std::vector<MatmulMicrokernel> matmul_microkernels(const CpuInfo& cpu, const Format& format, bool with_amx) {
  const Isa isa = kernel_isa(cpu);
  const Family family = format.encoding.family;
  std::vector<MatmulMicrokernel> list;
  const auto add = [&](Tier tier, std::string_view prefix) {
    for (int64_t panels = 1; panels <= most_tile_panels; ++panels) {
      const int64_t tallest = tallest_tile(family, isa, panels);
      for (int64_t mr = 1; mr <= tallest; ++mr) {
        if (family == Family::signs ? !std::has_single_bit<uint64_t>(mr) : mr < tallest) continue;
        const int64_t nr = panels * panel_rows(family, isa);
        list.push_back({fmt::format("{}{}x{}", prefix, mr, nr), tier, mr, nr});
      }
    }
  };
  add(Tier::plain, "");
  for (const TierFacts& facts : extended_tiers) {
    if (facts.family != family || facts.isa != isa) continue;
    if (!has_extension(cpu, facts.extension)) break;
    add(facts.tier, facts.prefix);
  }
  if (!with_amx || isa != Isa::avx512 || !has_extension(cpu, "amx_tile")) return list;
  for (const auto& [tier, type] : {std::pair(Tier::amx_bf16, "bf16"), {Tier::amx_int8, "int8"}}) {
    if (has_amx(format.encoding, tier))
      list.push_back({fmt::format("amx_{}_{}x{}", type, amx_rows, amx_columns), tier, amx_rows, amx_columns});
  }
  return list;
}

MatmulMicrokernel named_microkernel(const CpuInfo& cpu, const Format& format, const Config& config) {
  const auto microkernels = matmul_microkernels(cpu, format);
  return *std::ranges::find(microkernels, text_knob(config, "microkernel"), &MatmulMicrokernel::name);
}

const Op& matmul_op() {
  static const MatmulOp op(matmul_spec());
  return op;
}

}  // namespace tftune
