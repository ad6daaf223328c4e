#include "ops/matmul/tune/tunable.hpp"

#include "ops/list.hpp"

namespace tftune {
namespace {

class GemmQ1Tunable final : public PackedProductTunable {
 public:
  const Op& op() const override { return gemm_q1_op(); }

  std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& base) const override {
    Problem cold = base;
    cold.cache = CacheState::cold;
    std::vector<Problem> problems;
    for (const int64_t m : {1, 8, 64, 512}) problems.push_back(product_problem(cold, m, 4096, 4096));
    return problems;
  }
};

}  // namespace

const Tunable& gemm_q1_tunable() {
  static const GemmQ1Tunable tunable;
  return tunable;
}

}  // namespace tftune
