// tftune.h: Adam on the CPU.
#include "boundary.hpp"

struct tftune_optimizer {  // NOLINT(readability-identifier-naming): C's name
  tftune::AdamOptimizer optimizer;
  std::vector<tftune::AdamTensor> tensors{};  ///< Kept from step to step, so that a step allocates nothing.
};

namespace tftune::c {
namespace {

auto& optimizer_of(auto* optimizer) { return required(optimizer, "optimizer").optimizer; }

}  // namespace

AdamSettings settings_of(const tftune_adam_settings* settings) {
  const tftune_adam_settings& given = required(settings, "settings");
  return {.learning_rate = given.learning_rate,
          .beta1 = given.beta1,
          .beta2 = given.beta2,
          .epsilon = given.epsilon,
          .weight_decay = given.weight_decay,
          .decoupled_decay = given.decoupled_decay,
          .maximize = given.maximize};
}

AdamStepOptions step_options_of(const tftune_adam_step_options* options) {
  if (options == nullptr) return {};
  const auto& [scale, zero_gradients, max_norm, seed, follow_copy] = *options;
  return {scale == 0 ? 1 : scale, zero_gradients, max_norm, seed, follow_copy};
}

#pragma GCC visibility push(default)
extern "C" {

tftune_adam_settings tftune_adam_defaults() {
  const auto [learning_rate, beta1, beta2, epsilon, weight_decay, decoupled_decay, maximize] = AdamSettings{};
  return {learning_rate, beta1, beta2, epsilon, weight_decay, decoupled_decay, maximize};
}

tftune_status tftune_adam_create(const tftune_context* context, int64_t size, const tftune_plan_options* options,
                                 tftune_plan** plan) {
  return created(plan, [&] { return AdamPlan(context_of(context), size, options_of(options)); });
}

tftune_status tftune_adam_run(const tftune_plan* plan, const tftune_adam_settings* settings, int64_t step,
                              tftune_floats parameters, tftune_const_floats gradients, tftune_floats m,
                              tftune_floats v) {
  return guarded([&] {
    plan_of<AdamPlan>(plan, "tftune_adam_create")
        .run(settings_of(settings), step, span_of(parameters), span_of(gradients), span_of(m), span_of(v));
  });
}

tftune_status tftune_adam_step(const tftune_context* context, const tftune_adam_update* updates, size_t count,
                               const tftune_adam_step_options* step_options, const tftune_plan_options* options,
                               double* gradient_norm) {
  return guarded([&] {
    std::vector<AdamTypedUpdate> list;
    for (const auto& [settings, step, precision, parameters, gradients, m, v, max_v, copy] : span_of(updates, count)) {
      list.push_back({settings_of(&settings), step, precision_of(precision), span_of(parameters), span_of(gradients),
                      span_of(m), span_of(v), span_of(max_v), span_of(copy)});
    }
    const AdamResult result = adam_step(context_of(context), list, step_options_of(step_options), options_of(options));
    if (gradient_norm != nullptr) *gradient_norm = result.gradient_norm;
  });
}

tftune_status tftune_optimizer_create(const tftune_context* context, const tftune_plan_options* options,
                                      tftune_optimizer** optimizer) {
  return created(optimizer, [&] { return AdamOptimizer(context_of(context), options_of(options)); });
}

void tftune_optimizer_destroy(tftune_optimizer* optimizer) { delete optimizer; }

tftune_status tftune_optimizer_add_group(tftune_optimizer* optimizer, const tftune_adam_settings* settings,
                                         int* group) {
  return guarded([&] {
    int& result = required(group, "group");
    result = optimizer_of(optimizer).add_group(settings_of(settings));
  });
}

tftune_status tftune_optimizer_set_settings(tftune_optimizer* optimizer, int group,
                                            const tftune_adam_settings* settings) {
  return guarded([&] { optimizer_of(optimizer).set_settings(group, settings_of(settings)); });
}

tftune_status tftune_optimizer_add_tensor(tftune_optimizer* optimizer, int group, int64_t size, int64_t* handle) {
  return guarded([&] {
    int64_t& result = required(handle, "handle");
    result = static_cast<int64_t>(optimizer_of(optimizer).add_tensor(group, size));
  });
}

tftune_status tftune_optimizer_remove_tensor(tftune_optimizer* optimizer, int64_t handle) {
  return guarded([&] { optimizer_of(optimizer).remove_tensor(AdamHandle{handle}); });
}

tftune_status tftune_optimizer_step(tftune_optimizer* optimizer, const tftune_adam_tensor* tensors, size_t count,
                                    double gradient_scale, bool zero_gradients) {
  return guarded([&] {
    auto& [adam, list] = required(optimizer, "optimizer");
    list.clear();
    for (const auto& [handle, parameters, gradients] : span_of(tensors, count)) {
      list.push_back({AdamHandle{handle}, span_of(parameters), span_of(gradients)});
    }
    adam.step(list, {gradient_scale, zero_gradients});
  });
}

tftune_status tftune_optimizer_export_state(const tftune_optimizer* optimizer, int64_t handle, tftune_floats m,
                                            tftune_floats v, int64_t* steps) {
  return guarded([&] {
    int64_t& result = required(steps, "steps");
    result = optimizer_of(optimizer).export_state(AdamHandle{handle}, span_of(m), span_of(v));
  });
}

tftune_status tftune_optimizer_import_state(tftune_optimizer* optimizer, int64_t handle, tftune_const_floats m,
                                            tftune_const_floats v, int64_t steps) {
  return guarded([&] { optimizer_of(optimizer).import_state(AdamHandle{handle}, span_of(m), span_of(v), steps); });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace tftune::c
