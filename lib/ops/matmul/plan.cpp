// The public classes, over PackedWeights and PackedProduct.
#include "ops/list.hpp"
#include "ops/matmul/op.hpp"
#include "ops/matmul/packed_product.hpp"
#include "runtime/cached_plan.hpp"

namespace tftune {
namespace {

/// Routers are uneven. Where dot products suit the expected rows of a mixture's experts in place, tiles suit an expert
/// that gets many more. This is their default, for the fewest rows from which they do.
std::optional<Choice> crowded_experts(const Context& context, const ProductShape& shape, const Choice& usual) {
  if (!shape.grouped() || shape.layout.packed || !usual.config.contains("method") ||
      text_knob(usual.config, "method") != "direct")
    return std::nullopt;
  Choice choice{.problem = usual.problem};
  choice.problem.shape["batch"] = {shape.experts_used};
  for (const int64_t rows : {16, 32}) {
    // With fewer tokens, too few experts have so many rows to repay a second pass.
    if (2 * rows > shape.m || rows <= dimension(usual.problem, "m")) continue;
    choice.problem.shape["m"] = {rows};
    choice.config = matmul_op().default_config(devices_of(context).machine(false), choice.problem);
    // Threads that shared an expert's rows would each decode all its weights.
    choice.config["split"] = "n";
    choice.config["threads"] = usual.config.at("threads");
    if (text_knob(choice.config, "method") == "unpack") return choice;
  }
  return std::nullopt;
}

}  // namespace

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

struct MatmulPlan::Impl {
  PackedProduct product;
  std::optional<PackedProduct> crowded{};  ///< For the experts that the first leaves out.
};

MatmulPlan::MatmulPlan(const Context& context, const MatmulDescription& description, const PlanOptions& options) {
  const ProductShape shape(description, kernel_isa(context));
  Choice choice = profile_of(context).choose(matmul_op(), shape.problem(), options);
  const auto permitted = [&](Choice one) {
    if (is_amx(named_microkernel(shape.layout.format, one.config).tier)) ask_for_amx(context, matmul_op(), one);
    return one;
  };
  choice = permitted(std::move(choice));
  const auto crowded = options.config.contains("method") ? std::nullopt : crowded_experts(context, shape, choice);
  if (!crowded) {
    impl_ = std::make_shared<Impl>(Impl{{shape, std::move(choice)}});
    return;
  }
  const int64_t rows = dimension(crowded->problem, "m");
  impl_ = std::make_shared<Impl>(
      Impl{{shape, std::move(choice), {0, rows}}, PackedProduct(shape, permitted(*crowded), {rows, INT64_MAX})});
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
  impl_->product.run(*w.impl_, arrays, thread);
  if (!impl_->crowded) return;
  if (thread.count > 1) thread.barrier();  // The scratch must be free.
  impl_->crowded->run(*w.impl_, arrays, thread);
}

int64_t MatmulPlan::scratch_bytes() const {
  return std::max(impl_->product.scratch_bytes(), impl_->crowded ? impl_->crowded->scratch_bytes() : 0);
}

const Choice& MatmulPlan::choice() const { return impl_->product.choice(); }

}  // namespace tftune
