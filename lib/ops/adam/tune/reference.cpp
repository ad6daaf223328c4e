#include <cmath>

#include "base/fail.hpp"
#include "ops/adam/tune/shared.hpp"

namespace tftune {

std::optional<std::string> adam_fault(const AdamSettings& used, AdamPrecision precision, const AdamElement& before,
                                      const AdamElement& after) {
  using namespace adam_array;
  const AdamArrays<int64_t> widths = adam_widths(precision);
  const auto value = [&](const AdamElement& element, size_t array) -> double {
    if (widths[array] == 4) return std::bit_cast<float>(element[array]);
    return precision == AdamPrecision::mixed_f16 ? half_to_float(element[array]) : bf16_to_float(element[array]);
  };
  double p = value(before, parameters);
  const double g = value(before, gradients) + (used.decoupled_decay ? 0 : used.weight_decay * p);
  const double mean = used.beta1 * value(before, m) + (1 - used.beta1) * g;
  const double square = used.beta2 * value(before, v) + (1 - used.beta2) * g * g;
  if (used.decoupled_decay) p -= used.learning_rate * used.weight_decay * p;
  p -= used.learning_rate * (mean / (1 - std::pow(used.beta1, trial_adam_step))) /
       (std::sqrt(square / (1 - std::pow(used.beta2, trial_adam_step))) + used.epsilon);
  for (const auto& [array, expected] : {std::pair(parameters, p), {m, mean}, {v, square}}) {
    // Every value is below 2 and takes a handful of roundings. A bf16 is one of the two neighbours of a
    // result whose step is right to 12 bits.
    const double allowed = 8 * 0x1p-24 + (widths[array] == 2 ? std::ldexp(1.0, std::ilogb(expected) - 7) +
                                                                   0x1p-12 * std::abs(expected - value(before, array))
                                                             : 0);
    if (!(std::abs(value(after, array) - expected) <= allowed))
      return fmt::format("{} has {}, not {}", names[array], value(after, array), expected);
  }
  if (widths[copy] > 0 && after[copy] != adam_bits(precision, copy, static_cast<float>(value(after, parameters))))
    return fmt::format("the copy of {} is {}", value(after, parameters), value(after, copy));
  return std::nullopt;
}

}  // namespace tftune
