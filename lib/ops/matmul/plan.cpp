// The public classes, over PackedWeights and PackedProduct.
#include "machine/amx.hpp"
#include "ops/list.hpp"
#include "ops/matmul/packed_product.hpp"
#include "runtime/cached_plan.hpp"

namespace tftune {
namespace {

/// The permission for AMX is asked for only here, when a plan is about to use it.
Choice permitted(const Context& context, const Format& format, Choice choice) {
  if (!is_amx(named_microkernel(format, choice.config).tier) || amx_permitted()) return choice;
  Machine machine{.cpu = context.cpu()};
  std::erase(machine.cpu.isa, "amx_tile");
  return {choice.problem, matmul_op().default_config(machine, choice.problem), Source::built_in, amx_refusal};
}

}  // namespace

struct Weights::Impl : PackedWeights {
  using PackedWeights::PackedWeights;
};

Weights::Weights(const Context& context, std::span<const std::byte> data, const WeightsDescription& description,
                 std::span<std::byte> storage)
    : impl_(std::make_shared<Impl>(context, data, description, storage)) {}

int64_t Weights::packed_bytes(const Context& context, const WeightsDescription& description) {
  return PanelLayout(description, kernel_isa(context)).bytes();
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
  impl_ = std::make_shared<Impl>(shape, permitted(context, shape.layout.format, std::move(choice)));
}

MatmulPlan MatmulPlan::cached(const Context& context, const MatmulDescription& description,
                              const PlanOptions& options) {
  const auto& [w, m, x, y, ldx, ldy, experts_used, x_per_route] = description;
  return cached_plan(
      context, PlanKey("matmul", w.format, w.n, w.k, w.experts, m, x, y, ldx, ldy, experts_used, x_per_route, options),
      [&] { return MatmulPlan(context, description, options); }, [](const MatmulPlan&) { return sizeof(Impl); });
}

void MatmulPlan::run(const Weights& w, const MatmulArrays& arrays, const LentThread& thread) const {
  impl_->run(*w.impl_, arrays, thread);
}

int64_t MatmulPlan::scratch_bytes() const { return impl_->scratch_bytes(); }
const Choice& MatmulPlan::choice() const { return impl_->choice(); }

}  // namespace tftune
