// AdamPlan and adam_step: they check the caller's arrays and hand them to an AdamSchedule.
#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "ops/adam/schedule.hpp"
#include "runtime/cached_plan.hpp"

namespace tftune {
namespace {

AdamArrays<std::span<std::byte>> arrays_of(const AdamTypedUpdate& one) {
  return {one.parameters.bytes, one.gradients.bytes, one.m.bytes, one.v.bytes, one.max_v.bytes, one.copy.bytes};
}

AdamTask checked_task(const AdamTypedUpdate& update, double gradient_scale) {
  AdamTask task{.coefficients = adam_coefficients(update.settings, update.step, gradient_scale),
                .precision = update.precision,
                .step = update.step};
  const auto arrays = arrays_of(update);
  AdamArrays<int64_t> bytes{};
  AdamArrays<uint64_t> addresses{};
  for (size_t array = 0; array < adam_array::count; ++array) {
    if (arrays[array].empty()) continue;
    task.arrays[array] = arrays[array].data();
    bytes[array] = std::ssize(arrays[array]);
    addresses[array] = reinterpret_cast<uintptr_t>(arrays[array].data());
  }
  task.size = adam_elements(update.precision, bytes, addresses);
  return task;
}

/// A schedule that is cheap to copy out of the plan cache.
struct SharedAdamSchedule {
  std::shared_ptr<const AdamSchedule> schedule;
  const Choice& choice() const { return schedule->choice(); }
};

}  // namespace

struct AdamPlan::Impl {
  AdamSchedule schedule;
  int64_t size;
};

AdamPlan::AdamPlan(const Context& context, int64_t size, const PlanOptions& options)
    : impl_(std::make_shared<Impl>(Impl{{context, std::span(&size, 1), false, options}, size})) {}

AdamPlan AdamPlan::cached(const Context& context, int64_t size, const PlanOptions& options) {
  return cached_plan(
      context, PlanKey("adam", size, options), [&] { return AdamPlan(context, size, options); },
      [](const AdamPlan&) { return sizeof(Impl); });
}

void AdamPlan::run(const AdamSettings& settings, int64_t step, std::span<float> parameters,
                   std::span<const float> gradients, std::span<float> m, std::span<float> v,
                   const LentThread& thread) const {
  require_adam_size("parameters", parameters.size(), impl_->size);
  const std::span unwritten(const_cast<float*>(gradients.data()), gradients.size());
  AdamTask task = checked_task({settings, step, AdamPrecision::f32, parameters, unwritten, m, v}, 1);
  std::array extents{AdamExtent(std::as_bytes(parameters), true), AdamExtent(std::as_bytes(gradients), false),
                     AdamExtent(std::as_bytes(m), true), AdamExtent(std::as_bytes(v), true)};
  if (task.size > 0 && !are_apart(extents)) reject("adam: a tensor's arrays must not overlap");
  impl_->schedule.run({&task, 1}, {}, thread);
}

int64_t AdamPlan::scratch_bytes() const { return impl_->schedule.scratch_bytes(round_up(impl_->size, adam_line)); }
const Choice& AdamPlan::choice() const { return impl_->schedule.choice(); }

AdamResult adam_step(const Context& context, std::span<const AdamTypedUpdate> updates,
                     const AdamStepOptions& step_options, const PlanOptions& options) {
  check_adam_options(step_options);
  std::vector<int64_t> sizes;
  std::vector<AdamTask> tasks;
  std::vector<AdamExtent> extents;
  std::array<int64_t, 4> elements{};  // By precision.
  for (const AdamTypedUpdate& update : updates) {
    const int64_t size = tasks.emplace_back(checked_task(update, step_options.gradient_scale)).size;
    if (size == 0) continue;
    elements[static_cast<size_t>(update.precision)] += sizes.emplace_back(size);
    const auto arrays = arrays_of(update);
    for (size_t array = 0; array < adam_array::count; ++array) {
      const bool written = array != adam_array::gradients || step_options.zero_gradients;
      // An element's gradient is read before its parameter is written, so the two may be one array.
      if (!written && update.precision == AdamPrecision::f32 && arrays[array].data() == update.parameters.bytes.data())
        continue;
      if (!arrays[array].empty()) extents.emplace_back(arrays[array], written);
    }
  }
  if (!are_apart(extents)) reject("adam: two arrays share memory, and must not overlap; list each parameter once");
  // A list of several precisions gets the config of the one with the most elements.
  const auto precision = static_cast<AdamPrecision>(std::ranges::max_element(elements) - elements.begin());
  const int64_t total = std::accumulate(elements.begin(), elements.end(), int64_t{0});
  const auto make = [&] {
    return SharedAdamSchedule{std::make_shared<AdamSchedule>(context, sizes, false, options, precision)};
  };
  return cached_plan(context, PlanKey("adam_step", total, sizes.size(), precision, options), make,
                     [](const SharedAdamSchedule&) { return sizeof(AdamSchedule); })
      .schedule->run(tasks, step_options);
}

}  // namespace tftune
