// gemm_q1 is matmul's Q1_0 with fp32 arrays, under a name and profile entries of its own. It never splits k, which
// would change the bits.
#include "ops/list.hpp"
#include "ops/matmul/packed_product.hpp"
#include "runtime/cached_plan.hpp"
#include "tftune/gemm_q1.hpp"

namespace tftune {

int64_t q1_bytes(int64_t weights) { return weights_bytes("q1_0", weights); }
void quantize_q1(std::span<const float> weights, std::span<std::byte> blocks) { quantize("q1_0", weights, blocks); }
void dequantize_q1(std::span<const std::byte> blocks, std::span<float> weights) { dequantize("q1_0", blocks, weights); }

struct PackedQ1::Impl : PackedWeights {
  using PackedWeights::PackedWeights;
};

PackedQ1::PackedQ1(const Context& context, std::span<const std::byte> blocks, int64_t n, int64_t k)
    : impl_(std::make_shared<Impl>("gemm_q1", context, blocks, WeightsDescription{"q1_0", n, k})) {}

int64_t PackedQ1::n() const { return impl_->layout.weights.n; }
int64_t PackedQ1::k() const { return impl_->layout.weights.k; }
int64_t PackedQ1::bytes() const { return impl_->layout.bytes(); }

struct GemmQ1Plan::Impl : PackedProduct {
  using PackedProduct::PackedProduct;
};

GemmQ1Plan::GemmQ1Plan(const Context& context, int64_t m, int64_t n, int64_t k, const PlanOptions& options) {
  const ProductShape shape("gemm_q1", {.weights = {"q1_0", n, k}, .m = m}, kernel_isa(context));
  impl_ =
      std::make_shared<Impl>(context.cpu(), shape, profile_of(context).choose(gemm_q1_op(), shape.problem(), options));
}

GemmQ1Plan GemmQ1Plan::cached(const Context& context, int64_t m, int64_t n, int64_t k, const PlanOptions& options) {
  return cached_plan(
      context, PlanKey("gemm_q1", m, n, k, options), [&] { return GemmQ1Plan(context, m, n, k, options); },
      [](const GemmQ1Plan&) { return sizeof(Impl); });
}

void GemmQ1Plan::run(std::span<const float> x, const PackedQ1& w, std::span<float> y,
                     std::span<const float> bias) const {
  impl_->run(*w.impl_, {x, y, bias});
}

const Choice& GemmQ1Plan::choice() const { return impl_->choice(); }

}  // namespace tftune
