// AdamPlan: checks the caller's arrays and hands them to an AdamSchedule.
#include "core/cached_plan.hpp"
#include "core/fail.hpp"
#include "core/memory.hpp"
#include "ops/adam/schedule.hpp"

namespace tftune {
namespace {

void require_apart(std::initializer_list<std::span<const float>> arrays) {
  for (const auto* one = arrays.begin(); one != arrays.end(); ++one) {
    for (const auto* other = arrays.begin(); other != one; ++other) {
      if (overlap(std::as_bytes(*one), std::as_bytes(*other))) reject("adam: a tensor's arrays must not overlap");
    }
  }
}

}  // namespace

struct AdamPlan::Impl : AdamSchedule {
  using AdamSchedule::AdamSchedule;
};

AdamPlan::AdamPlan(const Context& context, int64_t size, const PlanOptions& options)
    : impl_(std::make_shared<Impl>(context, std::span(&size, 1), false, options)) {}

AdamPlan AdamPlan::cached(const Context& context, int64_t size, const PlanOptions& options) {
  return cached_plan(
      context, PlanKey("adam", size, options), [&] { return AdamPlan(context, size, options); },
      [](const AdamPlan&) { return sizeof(Impl) + 3 * sizeof size; });
}

void AdamPlan::run(const AdamSettings& settings, int64_t step, std::span<float> parameters,
                   std::span<const float> gradients, std::span<float> m, std::span<float> v) const {
  const int64_t size = impl_->sizes().front();
  require_adam_size("parameters", parameters.size(), size);
  require_adam_size("gradients", gradients.size(), size);
  require_adam_size("m", m.size(), size);
  require_adam_size("v", v.size(), size);
  require_apart({parameters, gradients, m, v});
  const AdamTask task{parameters.data(), gradients.data(), m.data(), v.data(), adam_coefficients(settings, step)};
  impl_->run({&task, 1});
}

const Choice& AdamPlan::choice() const { return impl_->choice(); }

}  // namespace tftune
