#include "ops/matmul/tune/tunable.hpp"

#include "ops/list.hpp"
#include "ops/product/product.hpp"
#include "tftune/gemm_q1.hpp"

namespace tftune {
namespace {

class GemmQ1Trial final : public PackedProductTrial {
 public:
  using PackedProductTrial::PackedProductTrial;

 private:
  Run plan(const Config& config) override {
    return [this, made = GemmQ1Plan(context, description.m, n_, k_, plan_options(problem, config))](int64_t copy) {
      made.run(floats(x()), *packed_[copy], floats(y()));
    };
  }

  static std::span<float> floats(std::span<std::byte> bytes) {
    return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
  }

  int64_t n_ = description.weights.n;
  int64_t k_ = description.weights.k;
  std::vector<std::optional<PackedQ1>> packed_ =
      pack_copies<PackedQ1>(copies, problem.threads, [&] { return PackedQ1(context, blocks, n_, k_); });
};

class GemmQ1Tunable final : public PackedProductTunable {
 public:
  const Op& op() const override { return gemm_q1_op(); }

  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base, Suite suite) const override {
    Problem cold = base;
    cold.cache = CacheState::cold;
    std::vector<Problem> problems = suite == Suite::tune ? thread_ladder(cold, 8) : std::vector<Problem>{};
    if (suite == Suite::tune) problems.push_back(product_problem(cold, 2, ladder_k, ladder_k));
    for (const int64_t m : {1, 8, 64, 512}) problems.push_back(product_problem(cold, m, 4096, 4096));
    return problems;
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<GemmQ1Trial>(context, problem);
  }
};

}  // namespace

const Tunable& gemm_q1_tunable() {
  static const GemmQ1Tunable tunable;
  return tunable;
}

}  // namespace tftune
