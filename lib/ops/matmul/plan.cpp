// The public classes, over PackedWeights and PackedProduct.
#include "ops/list.hpp"
#include "ops/matmul/op.hpp"
#include "ops/matmul/packed_product.hpp"
#include "runtime/cached_plan.hpp"

namespace tftune {

bool slow_in_place(const Context& context, std::string_view format) {
  return slow_in_place(context.cpu(), context.threads(), require_format(format));
}

struct Weights::Impl : PackedWeights {
  using PackedWeights::PackedWeights;
};

Weights::Weights(const Context& context, std::span<const std::byte> data, const WeightsDescription& description,
                 std::span<std::byte> storage)
    : impl_(std::make_shared<Impl>(context, data, description, storage)) {}

int64_t Weights::packed_bytes(const Context& context, const WeightsDescription& description) {
  const PanelLayout layout(description, kernel_isa(context));
  return description.in_place ? 0 : layout.bytes();
}

const WeightsDescription& Weights::description() const { return impl_->layout.weights; }
int64_t Weights::bytes() const { return impl_->layout.bytes(); }
void Weights::unpack(std::span<std::byte> data) const { impl_->unpack(data); }

struct MatmulPlan::Impl : PackedProduct {
  using PackedProduct::PackedProduct;
};

MatmulPlan::MatmulPlan(const Context& context, const MatmulDescription& description, const PlanOptions& options) {
  const ProductShape shape(description, kernel_isa(context));
  Choice choice = profile_of(context).choose(matmul_op(), shape.problem(), options);
  if (is_amx(named_microkernel(shape.layout.format, choice.config).tier)) ask_for_amx(context, matmul_op(), choice);
  impl_ = std::make_shared<Impl>(shape, std::move(choice));
}

MatmulPlan MatmulPlan::cached(const Context& context, const MatmulDescription& description,
                              const PlanOptions& options) {
  const auto& [w, m, x, y, ldx, ldy, experts_used, x_per_route] = description;
  return cached_plan(
      context,
      PlanKey("matmul", w.format, w.n, w.k, w.experts, w.in_place, m, x, y, ldx, ldy, experts_used, x_per_route,
              options),
      [&] { return MatmulPlan(context, description, options); }, [](const MatmulPlan&) { return sizeof(Impl); });
}

void MatmulPlan::run(const Weights& w, const MatmulArrays& arrays, const LentThread& thread) const {
  impl_->run(*w.impl_, arrays, thread);
}

int64_t MatmulPlan::scratch_bytes() const { return impl_->scratch_bytes(); }
const Choice& MatmulPlan::choice() const { return impl_->choice(); }

}  // namespace tftune
