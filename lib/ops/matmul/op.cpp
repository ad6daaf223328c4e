#include "ops/matmul/op.hpp"

#include "machine/cpu.hpp"
#include "machine/cpu_identity.hpp"
#include "ops/list.hpp"
#include "ops/product/product.hpp"

namespace tftune {
namespace {

/// Those that some CPU with this ISA can run.
std::vector<MatmulMicrokernel> isa_microkernels(Isa isa, const Format& format, bool in_place = false) {
  const Family& family = *format.family;
  std::vector<MatmulMicrokernel> list;
  for (const TierFacts& facts : family.tiers) {
    if (!facts.covers(isa, format.encoding)) continue;
    const auto add = [&](int64_t mr, int64_t nr) {
      list.push_back({facts, fmt::format("{}{}x{}", facts.prefix, mr, nr), mr, nr});
    };
    if (is_amx(facts.tier)) add(amx_rows, amx_columns);
    for (int64_t panels = 1; !is_amx(facts.tier) && panels <= most_tile_panels; ++panels) {
      if (in_place && !family.offers_short_tiles && panels != usual_panels(isa)) continue;
      const int64_t tallest = family.tallest_tile(isa, panels);
      for (int64_t mr = 1; mr <= tallest; ++mr) {
        if (family.offers_short_tiles ? std::has_single_bit<uint64_t>(mr) : mr == tallest)
          add(mr, panels * family.panel_rows(isa));
      }
    }
  }
  return list;
}

/// The knobs that change if AMX is the better choice.
Config amx_defaults(const CpuInfo& cpu, const Problem& problem, const Format& format, int64_t threads) {
  const MatmulMicrokernel tile = matmul_microkernels(cpu, format, lies_in_place(problem)).back();
  const int64_t m = dimension(problem, "m");
  if (!is_amx(tile.tier) || m < (lies_in_place(problem) ? std::max<int64_t>(tile.least_rows, 8) : tile.least_rows))
    return {};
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
              .attributes = {{"weights", "the format of W; k is a multiple of its block", format_names(), true},
                             {"storage",
                              "whether W is a packed copy, or GGUF's own bytes; most formats have no packed form",
                              {"packed", "in_place"}}},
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
    Config config = format.family->defaults(machine.cpu, problem, format);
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
      return m > 1 && find_microkernel(formats::q1_0, tile)->mr > 1;
    });
  }

 private:
  void normalize(Problem& problem) const override {
    require_whole_blocks(problem.op, format_of(problem), "k", dimension(problem, "k"));
    check_product_size(problem);
    // Entries from before there was a choice are for packed weights, and stay as they are.
    if (!format_of(problem).packs) problem.attributes["storage"] = "in_place";
    if (problem.attributes["storage"] == "packed") problem.attributes.erase("storage");
  }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    const Format& format = format_of(problem);
    const auto microkernels = matmul_microkernels(machine.cpu, format, lies_in_place(problem));
    std::vector<Config::mapped_type> names(microkernels.size());
    std::ranges::transform(microkernels, names.begin(), &MatmulMicrokernel::name);
    if (auto reason = not_among(config, "microkernel", names)) return reason;
    if (config.contains("method")) {
      if (auto reason = not_among(config, "method", {"direct", "unpack"})) return reason;
      if (auto reason = outside_range(config, "prefetch", 0, 65536)) return reason;
    }
    if (auto reason = outside_range(config, "k_parts", 1, 64)) return reason;
    return check_blocking(config, k_granule(format, lies_in_place(problem)));
  }
};

}  // namespace

Config line_defaults(const CpuInfo& cpu, const Problem& problem, const Format& format) {
  const Isa isa = kernel_isa(cpu);
  const Encoding& encoding = format.encoding;
  const bool floats = encoding.floats(), in_place = lies_in_place(problem);
  const CpuIdentity identity(cpu);
  const int64_t m = dimension(problem, "m");
  const int64_t k = dimension(problem, "k");
  const double weights = 1.0 * dimension(problem, "n") * k * dimension(problem, "batch");
  const double read_ns = (problem.cache == CacheState::cold ? 0.008 : 0.002) * encoding.bits;
  const double multiply_ns = (floats ? 0.2 : 0.1) * m / float_lanes(isa);
  // One row waits for memory, and reads more streams with a wide tile. Zen 4 is up to a third slower if those are
  // prefetched. Formats with sub-scales do better there with one long stream, prefetched.
  const bool zen4 = isa == Isa::avx512 && identity.vendor == CpuVendor::amd && identity.family == 25;
  const int64_t widening = zen4 && encoding.sub_scales ? -1 : 1;
  const int64_t wide_prefetch = zen4 ? 0 : 2048;
  const auto tile =
      std::ranges::max(matmul_microkernels(cpu, format, in_place, false), {}, [&](const MatmulMicrokernel& one) {
        // Intel's instruction for pairs of bf16 has half the rate of its FMAs.
        const bool slow = one.in_bf16 && identity.vendor == CpuVendor::intel;
        return std::tuple(!slow, one.tier, m == 1 ? widening * one.nr : one.mr);
      });

  // A block of activations is read again for each strip of weights, so it gets half of L2.
  const bool pairs = tile.in_bf16;
  const int64_t x_budget = core_cache_bytes(cpu, 2) / 2 / (pairs ? 16 : floats ? 32 : 10) * 8;
  const bool unpacks =
      in_place ? m > (encoding.floats() || encoding.wide() ? 24 : 12) : m >= 4 * tile.mr && encoding.bits != 8;
  const int64_t kc = !unpacks ? 16384 : floats && !pairs ? 512 : in_place ? 1024 : 2048;
  const int64_t threads = threads_for(cpu, problem.threads, weights * std::max(read_ns, multiply_ns));
  // With parts of k, each thread rounds only its part of X, and a narrow W has enough pieces. On Xeons with AMX
  // that gains up to two fifths, and costs nothing. It goes by the machine, so that the bits do not depend on the
  // threads.
  const int64_t n = dimension(problem, "n");
  const bool splits_k = m == 1 && !in_place && k >= 4096 && n <= 2048 && dimension(problem, "batch") == 1 &&
                        has_extension(cpu, "amx_tile") && cpu.physical_cores >= 8;
  return {
      {"microkernel", tile.name},
      {"k_parts", !splits_k  ? 1
                  : n <= 512 ? 4
                             : 2},
      {"method", unpacks ? "unpack" : "direct"},
      // Filling a panel is worth sharing among more rows than fit.
      {"mc",
       in_place && unpacks ? 256 : std::clamp<int64_t>(round_down(x_budget / std::min(k, kc), tile.mr), tile.mr, 256)},
      {"nc", m > 64 ? 256 : 64},
      {"kc", kc},
      {"prefetch", in_place       ? 1024
                   : tile.nr > 32 ? wide_prefetch
                                  : 4096},
      {"threads", threads},
      {"split", pairs && m >= 192 * threads ? "m" : "mn"}};
}

/// As docs/results.md has it. With AVX2, a few cores get more from memory than they can decode; many share it. AMX
/// is so fast that filling panels shows in a prompt.
bool slow_in_place(const CpuInfo& cpu, int threads, const Format& format) {
  const bool few_narrow_cores = kernel_isa(cpu) == Isa::avx2 && threads <= 4;
  return is_among(format, {"q1_0", "q2_0"}) || (few_narrow_cores && is_among(format, {"q5_k", "iq4_xs", "mxfp4"})) ||
         ((few_narrow_cores || has_extension(cpu, "amx_tile")) && is_among(format, {"q5_0", "tq2_0"}));
}

std::vector<MatmulMicrokernel> matmul_microkernels(const CpuInfo& cpu, const Format& format, bool in_place,
                                                   bool with_amx) {
  const auto lacks = [&](std::string_view extension) { return !extension.empty() && !has_extension(cpu, extension); };
  std::vector<MatmulMicrokernel> list = isa_microkernels(kernel_isa(cpu), format, in_place);
  std::erase_if(list, [&](const MatmulMicrokernel& tile) {
    return (is_amx(tile.tier) && !with_amx) || std::ranges::any_of(tile.extensions, lacks);
  });
  return list;
}

std::optional<MatmulMicrokernel> find_microkernel(const Format& format, std::string_view name) {
  for (const Isa isa : every_isa) {
    for (const MatmulMicrokernel& tile : isa_microkernels(isa, format)) {
      if (tile.name == name) return tile;
    }
  }
  return std::nullopt;
}

MatmulMicrokernel named_microkernel(const Format& format, const Config& config) {
  return find_microkernel(format, text_knob(config, "microkernel")).value();
}

const Op& matmul_op() {
  static const MatmulOp op(matmul_spec());
  return op;
}

}  // namespace tftune
