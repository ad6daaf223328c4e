// What Adam's trials on the CPU and on a GPU have in common.
#pragma once

#include "base/short_floats.hpp"
#include "ops/adam/arrays.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {

/// A step large enough that no wrong element hides in rounding.
constexpr AdamSettings trial_adam_settings{.learning_rate = 0.01, .weight_decay = 0.1, .decoupled_decay = true};
constexpr int64_t trial_adam_step = 1000;

/// The bits of one element of each array.
using AdamElement = AdamArrays<uint32_t>;

/// The bits of a value in an array of that precision, rounded to nearest.
inline uint32_t adam_bits(AdamPrecision precision, size_t array, float value) {
  if (adam_widths(precision)[array] == 4) return std::bit_cast<uint32_t>(value);
  return precision == AdamPrecision::mixed_f16 ? narrow_to_half(value) : float_to_bf16(value);
}

/// Compares an element after step trial_adam_step with Kingma and Ba's update, as they wrote it, in double precision.
std::optional<std::string> adam_fault(const AdamSettings& used, AdamPrecision precision, const AdamElement& before,
                                      const AdamElement& after);

/// Of one set of arrays on a GPU.
double gpu_adam_bytes(const Problem& problem);

std::unique_ptr<Trial> open_cpu_adam_trial(const Context& context, const Problem& problem, std::vector<int64_t> sizes);
std::unique_ptr<Trial> open_gpu_adam_trial(const Context& context, const Problem& problem, std::vector<int64_t> sizes);

}  // namespace tftune
