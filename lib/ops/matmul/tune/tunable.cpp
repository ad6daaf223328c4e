#include "ops/matmul/tune/tunable.hpp"

#include "base/fail.hpp"
#include "machine/amx.hpp"
#include "ops/list.hpp"
#include "ops/matmul/packed_product.hpp"
#include "runtime/context.hpp"

namespace tftune {
namespace {

class MatmulTrial final : public PackedProductTrial {
 public:
  MatmulTrial(const Context& trial_context, const Problem& trial_problem)
      : PackedProductTrial(trial_context, trial_problem), routes_(description.m * description.experts_used) {
    for (size_t row = 0; row < routes_.size(); ++row)
      routes_[row] = static_cast<int32_t>(row % description.experts_used);
    using Copy = std::shared_ptr<const PackedWeights>;
    const Copy first = std::make_shared<PackedWeights>(context, blocks, description.weights);
    packed_ = pack_copies<Copy>(copies - 1, problem.threads, [&] { return std::make_shared<PackedWeights>(*first); });
    // Weights in place are timed in the same kind of memory for every copy.
    packed_.emplace_back(description.weights.in_place ? std::make_shared<PackedWeights>(*first) : first);
  }

 private:
  Run plan(const Config& config) override {
    const ProductShape shape(description, kernel_isa(context));
    const Choice choice = profile_of(context).choose(matmul_op(), problem, plan_options(problem, config));
    if (is_amx(named_microkernel(format, choice.config).tier) && !amx_permitted())
      fail(ErrorKind::unavailable, "{}", amx_refusal);
    return [this, made = std::make_shared<PackedProduct>(shape, choice)](int64_t copy) {
      made->run(**packed_[copy], {.x = x(), .y = y(), .routes = routes_});
    };
  }

  std::vector<int32_t> routes_;
  std::vector<std::optional<std::shared_ptr<const PackedWeights>>> packed_;
};

double stored_size(const Problem& problem) {
  return stored_bytes(format_of(problem),
                      dimension(problem, "batch") * dimension(problem, "n") * dimension(problem, "k"));
}

class MatmulTunable final : public Tunable {
 public:
  const Op& op() const override { return matmul_op(); }

  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base) const override {
    Problem cold = base;
    cold.cache = CacheState::cold;
    std::vector<Problem> problems;
    // The format that the user names replaces these.
    for (const char* format : {"q4_k", "q6_k", "q8_0", "bf16", "q1_0"}) {
      cold.attributes["weights"] = format;
      for (const int64_t m : {1, 8, 64, 512}) problems.push_back(product_problem(cold, m, 2048, 2048));
    }
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    const int64_t m = dimension(problem, "m");
    const int64_t k = dimension(problem, "k");
    const Format& format = format_of(problem);
    const Family& family = *format.family;
    Knob microkernel{"microkernel", {}};
    const auto tiles = matmul_microkernels(machine.cpu, format, lies_in_place(problem));
    for (const MatmulMicrokernel& tile : tiles) {
      if (is_amx(tile.tier) || family.worth_trying(tile.mr, m)) microkernel.values.emplace_back(tile.name);
    }
    const int64_t mc = is_amx(tiles.back().tier) && m > 128 ? amx_rows : family.least_mc;
    std::vector<Knob> knobs{microkernel, block_knob("mc", {mc, 2 * mc, 4 * mc, 8 * mc, 16 * mc, 32 * mc}, m),
                            block_knob("nc", {64, 128, 256, 512, 1024, 4096, 16384}, dimension(problem, "n")),
                            block_knob("kc", {256, 512, 1024, 2048, 4096, 8192, 16384}, k)};
    const Config defaults = family.defaults(machine.cpu, problem, format);
    if (defaults.contains("prefetch")) knobs.push_back({"prefetch", {0, 1024, 2048, 4096}});
    if (defaults.contains("method") && m >= (lies_in_place(problem) ? 2 : 8))
      knobs.push_back({"method", {"direct", "unpack"}});
    // Parts of k give a team more pieces, which only few rows are short of.
    if (problem.threads > 1 && m <= 16 && dimension(problem, "batch") == 1)
      knobs.push_back(block_knob("k_parts", {1, 2, 4, 8}, std::min<int64_t>(problem.threads, k / 256)));
    return product_space(machine, problem, knobs);
  }

  std::vector<Config> seeds(const Machine& machine, const Problem& problem) const override {
    const Config threads{{"threads", rule_of_thumb_threads(machine.cpu, problem)}};
    Config blocks = format_of(problem).family->rule_of_thumb(machine.cpu);
    if (blocks.empty()) return {threads};
    blocks.insert(*threads.begin());
    return {blocks, threads};
  }

  Work work(const Problem& problem) const override {
    const double rows = 1.0 * dimension(problem, "m") * dimension(problem, "batch");
    const double n = dimension(problem, "n");
    const double k = dimension(problem, "k");
    return {.bytes = stored_size(problem) + (problem.dtype == "bf16" ? 2 : 4) * rows * (k + n),
            .flops = 2 * rows * n * k,
            .peak_over_fma = format_of(problem).family->tiers.front().peak_over_fma};
  }

  /// The config may come from a file, and so name any tile or none.
  double peak_over_fma(const Problem& problem, const Config& config) const override {
    const auto* name = config.contains("microkernel") ? std::get_if<std::string>(&config.at("microkernel")) : nullptr;
    const auto tile = name != nullptr ? find_microkernel(format_of(problem), *name) : std::nullopt;
    return tile ? tile->peak_over_fma : work(problem).peak_over_fma;
  }

  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    const double weights = stored_size(problem);
    return 2 * work(problem).bytes - weights + 2.1 * weights * rotation_copies(machine.cpu, problem, weights);
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<MatmulTrial>(context, problem);
  }

  Problem slice(const Problem& problem, double fraction) const override {
    return slice_product(problem, fraction, k_granule(format_of(problem), lies_in_place(problem)));
  }
};

}  // namespace

const Tunable& matmul_tunable() {
  static const MatmulTunable tunable;
  return tunable;
}

}  // namespace tftune
