// The public faces of AdamSchedule: they check the caller's arrays and keep the optimizer's state.
#include <algorithm>

#include "core/cached_plan.hpp"
#include "core/fail.hpp"
#include "core/memory.hpp"
#include "ops/adam/schedule.hpp"

namespace tftune {
namespace {

void require_size(const char* array, size_t size, int64_t expected) {
  if (static_cast<int64_t>(size) != expected) reject("adam: {} must have {} elements; got {}", array, expected, size);
}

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
  require_size("parameters", parameters.size(), size);
  require_size("gradients", gradients.size(), size);
  require_size("m", m.size(), size);
  require_size("v", v.size(), size);
  require_apart({parameters, gradients, m, v});
  const AdamTask task{parameters.data(), gradients.data(), m.data(), v.data(), adam_coefficients(settings, step)};
  impl_->run({&task, 1});
}

const Choice& AdamPlan::choice() const { return impl_->choice(); }

struct AdamOptimizer::Impl {
  AdamSchedule schedule;
  Buffer state{schedule.state_floats() * static_cast<int64_t>(sizeof(float))};
  std::vector<AdamTask> tasks = std::vector<AdamTask>(schedule.sizes().size());
  std::vector<int64_t> steps = std::vector<int64_t>(tasks.size());

  const AdamTask& checked_task(size_t tensor, size_t m_size, size_t v_size) const {
    if (tensor >= tasks.size()) reject("adam: no tensor {}; the optimizer has {}", tensor, tasks.size());
    require_size("m", m_size, schedule.sizes()[tensor]);
    require_size("v", v_size, schedule.sizes()[tensor]);
    return tasks[tensor];
  }
};

AdamOptimizer::AdamOptimizer(const Context& context, std::span<const int64_t> sizes, const PlanOptions& options)
    : impl_(std::make_unique<Impl>(Impl{AdamSchedule(context, sizes, true, options)})) {
  zero(impl_->state, static_cast<int>(int_knob(choice().config, "threads")));
  for (size_t tensor = 0; tensor < sizes.size(); ++tensor) {
    AdamTask& task = impl_->tasks[tensor];
    std::tie(task.m, task.v) = impl_->schedule.moments(impl_->state.as<float>(), tensor);
  }
}

AdamOptimizer::AdamOptimizer(AdamOptimizer&&) noexcept = default;
AdamOptimizer& AdamOptimizer::operator=(AdamOptimizer&&) noexcept = default;
AdamOptimizer::~AdamOptimizer() = default;

void AdamOptimizer::step(const AdamSettings& settings, std::span<const AdamTensor> tensors) {
  auto& [schedule, state, tasks, steps] = *impl_;
  if (tensors.size() != tasks.size())
    reject("adam: the optimizer has {} tensors; got {}", tasks.size(), tensors.size());
  AdamCoefficients coefficients{};
  int64_t coefficients_step = 0;
  for (size_t tensor = 0; tensor < tasks.size(); ++tensor) {
    const auto& [parameters, gradients] = tensors[tensor];
    tasks[tensor].gradients = nullptr;
    if (gradients.empty()) continue;
    require_size("parameters", parameters.size(), schedule.sizes()[tensor]);
    require_size("gradients", gradients.size(), schedule.sizes()[tensor]);
    require_apart({parameters, gradients});
    if (coefficients_step != steps[tensor] + 1) {
      coefficients_step = steps[tensor] + 1;
      coefficients = adam_coefficients(settings, coefficients_step);
    }
    tasks[tensor].parameters = parameters.data();
    tasks[tensor].gradients = gradients.data();
    tasks[tensor].coefficients = coefficients;
  }
  schedule.run(tasks);
  for (size_t tensor = 0; tensor < tasks.size(); ++tensor) steps[tensor] += tasks[tensor].gradients != nullptr ? 1 : 0;
}

int64_t AdamOptimizer::export_state(size_t tensor, std::span<float> m, std::span<float> v) const {
  const AdamTask& task = impl_->checked_task(tensor, m.size(), v.size());
  for (int64_t index = 0; index < std::ssize(m); ++index) {
    m[index] = task.m[impl_->schedule.moment_offset(index)];
    v[index] = task.v[impl_->schedule.moment_offset(index)];
  }
  return impl_->steps[tensor];
}

void AdamOptimizer::import_state(size_t tensor, std::span<const float> m, std::span<const float> v, int64_t steps) {
  const AdamTask& task = impl_->checked_task(tensor, m.size(), v.size());
  if (steps < 0 || steps > max_elements) reject("adam: steps must be from 0 to 2^48; got {}", steps);
  for (int64_t index = 0; index < std::ssize(m); ++index) {
    task.m[impl_->schedule.moment_offset(index)] = m[index];
    task.v[impl_->schedule.moment_offset(index)] = v[index];
  }
  impl_->steps[tensor] = steps;
}

const Choice& AdamOptimizer::choice() const { return impl_->schedule.choice(); }

}  // namespace tftune
