// Checks of Adam in every precision, which the CPU's tests and the GPU's share.
#pragma once

#include <functional>

#include "ops/adam/arrays.hpp"

namespace tftune::test {

inline constexpr std::array all_precisions{AdamPrecision::f32, AdamPrecision::mixed_bf16, AdamPrecision::mixed_f16,
                                           AdamPrecision::bf16};

/// Steps tensors that have one precision, step and set of settings, under the config with that number, from 0 to 2.
using AdamStepper = std::function<AdamResult(std::span<const AdamTypedUpdate>, const AdamStepOptions&, int config)>;

void check_precisions_against_reference(const AdamStepper& step);
void check_same_bits_for_every_config(const AdamStepper& step);
void check_small_changes_add_up(const AdamStepper& step);
void check_non_finite_gradients(const AdamStepper& step);
void check_copies(const AdamStepper& step);

}  // namespace tftune::test
