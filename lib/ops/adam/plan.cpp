// AdamPlan and adam_list: they check the caller's arrays and hand them to an AdamSchedule.
#include <algorithm>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "ops/adam/schedule.hpp"
#include "runtime/cached_plan.hpp"

namespace tftune {
namespace {

void require_apart(std::initializer_list<std::span<const float>> arrays) {
  for (const auto* one = arrays.begin(); one != arrays.end(); ++one) {
    for (const auto* other = arrays.begin(); other != one; ++other) {
      if (overlap(std::as_bytes(*one), std::as_bytes(*other))) reject("adam: a tensor's arrays must not overlap");
    }
  }
}

AdamTask checked_task(const AdamUpdate& update, int64_t size) {
  const auto& [settings, step, parameters, gradients, m, v] = update;
  require_adam_size("parameters", parameters.size(), size);
  require_adam_size("gradients", gradients.size(), size);
  require_adam_size("m", m.size(), size);
  require_adam_size("v", v.size(), size);
  return {parameters.data(), gradients.data(), m.data(), v.data(), adam_coefficients(settings, step)};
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
  const AdamTask task = checked_task({settings, step, parameters, gradients, m, v}, impl_->sizes().front());
  require_apart({parameters, gradients, m, v});
  impl_->run({&task, 1});
}

const Choice& AdamPlan::choice() const { return impl_->choice(); }

void adam_list(const Context& context, std::span<const AdamUpdate> updates, const PlanOptions& options) {
  std::vector<int64_t> sizes;
  std::vector<AdamTask> tasks;
  std::vector<std::span<const std::byte>> written;
  for (const AdamUpdate& update : updates) {
    tasks.push_back(checked_task(update, sizes.emplace_back(std::ssize(update.parameters))));
    for (const auto array : {update.parameters, update.m, update.v}) {
      if (!array.empty()) written.push_back(std::as_bytes(array));
    }
  }
  // Threads step the tensors side by side, so none may be written twice.
  std::ranges::sort(written, {}, [](const auto& array) { return array.data(); });
  if (std::ranges::adjacent_find(written, overlap) != written.end()) {
    reject("adam: two parameters or moments share memory; list each parameter once");
  }
  AdamSchedule(context, sizes, false, options).run(tasks);
}

}  // namespace tftune
