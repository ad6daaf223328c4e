#include "base/fail.hpp"
#include "base/float_mode.hpp"
#include "base/team.hpp"
#include "ops/delta_net/kernels.hpp"
#include "ops/list.hpp"
#include "runtime/recording.hpp"

namespace tftune {
namespace {

/// Fills in the strides.
DeltaNetArrays checked_delta_arrays(const DeltaNetDescription& sizes, DeltaNetArrays arrays) {
  const int64_t tokens = sizes.sequences * sizes.tokens, values = sizes.heads * sizes.head;
  const int64_t state = sizes.sequences * values * sizes.head;
  const auto require = [](const char* name, std::span<const float> array, __int128_t floats) {
    if (std::ssize(array) < floats) reject("delta_net: {} needs {} floats; got {}", name, floats, array.size());
  };
  const auto require_rows = [&](const char* name, std::span<const float> array, int64_t width, int64_t& stride) {
    if (stride == 0) stride = width;
    if (stride < width) reject("delta_net: the stride of {} must be at least {}; got {}", name, width, stride);
    require(name, array, __int128_t{stride} * (tokens - 1) + width);
  };
  require_rows("q", arrays.q, sizes.key_heads * sizes.head, arrays.q_stride);
  require_rows("k", arrays.k, sizes.key_heads * sizes.head, arrays.k_stride);
  require_rows("v", arrays.v, values, arrays.v_stride);
  require("gate", arrays.gate, tokens * sizes.heads);
  require("beta", arrays.beta, tokens * sizes.heads);
  require("state", arrays.state, state);
  require("y", arrays.y, tokens * values);
  if (arrays.states.empty() || std::ssize(arrays.states) % state != 0)
    reject("delta_net: states needs a multiple of {} floats; got {}", state, arrays.states.size());
  const auto y = std::as_bytes(arrays.y), states = std::as_bytes(arrays.states);
  for (const std::span<const float> input : {arrays.q, arrays.k, arrays.v, arrays.gate, arrays.beta, arrays.state}) {
    if (overlap(std::as_bytes(input), y) || overlap(std::as_bytes(input), states) || overlap(y, states))
      reject("delta_net: an output overlaps another array");
  }
  return arrays;
}

}  // namespace

struct DeltaNetPlan::Impl {
  Impl(Isa isa, Choice chosen)
      : choice(std::move(chosen)),
        kernel(with_isa(isa, []<Isa one>() { return delta_kernel<one>(); })),
        rows(delta_rows(isa)) {}

  const Choice choice;
  const DeltaKernel kernel;
  const int64_t rows;  ///< Of a piece.
  const CallCounter calls{choice.problem};
  const DeltaNetDescription sizes = delta_net_description(choice.problem);
  const int threads = static_cast<int>(int_knob(choice.config, "threads"));
  const int64_t thread_bytes = rows * sizes.head * static_cast<int64_t>(sizeof(float));
};

DeltaNetPlan::DeltaNetPlan(const Context& context, const DeltaNetDescription& description, const PlanOptions& options) {
  const auto [tokens, heads, key_heads, head, sequences] = description;
  const Problem problem{.shape = {{"tokens", {tokens}},
                                  {"heads", {heads}},
                                  {"key_heads", {key_heads != 0 ? key_heads : heads}},
                                  {"head", {head}},
                                  {"sequences", {sequences}}}};
  impl_ = std::make_shared<Impl>(kernel_isa(context), profile_of(context).choose(delta_net_op(), problem, options));
}

void DeltaNetPlan::run(const DeltaNetArrays& arrays, const LentThread& thread) const {
  const Impl& plan = *impl_;
  const DeltaNetArrays checked = checked_delta_arrays(plan.sizes, arrays);
  const Team team("delta_net", thread, scratch_bytes());
  if (team.leads()) plan.calls.count();
  const int64_t parts = plan.sizes.head / plan.rows, heads = plan.sizes.heads;
  team.share(plan.threads, plan.sizes.sequences * heads * parts, [&](Team::Member& member) {
    const FlushDenormals mode;
    auto* const scratch = reinterpret_cast<float*>(team.scratch() + member.index * plan.thread_bytes);
    for (int64_t index = member.next(); index >= 0; index = member.next())
      plan.kernel(plan.sizes, checked, {index / parts / heads, index / parts % heads, index % parts * plan.rows},
                  scratch);
  });
}

int64_t DeltaNetPlan::scratch_bytes() const {
  return Team::scratch_bytes(impl_->threads, impl_->threads * impl_->thread_bytes);
}

const Choice& DeltaNetPlan::choice() const { return impl_->choice; }

}  // namespace tftune
