// The quantiser. It searches for the least squared error, first of each run alone and then under the block's scales.
#include "ops/matmul/formats/q4_k.hpp"

namespace tftune::formats {
namespace {

/// Sixteen levels: step * code - minimum. Neither number is negative.
struct Levels {
  float step;
  float minimum;
};

using RunCodes = std::array<int, 32>;

RunCodes nearest_codes(const float* run, Levels levels) {
  const float inverse = inverse_of(levels.step);
  RunCodes codes;
  for (int at = 0; at < 32; ++at) {
    const float position = (run[at] + levels.minimum) * inverse + 0.5F;
    codes[at] = static_cast<int>(std::min(std::max(position, 0.0F), 15.0F));
  }
  return codes;
}

float squared_error(const float* run, Levels levels) {
  const RunCodes codes = nearest_codes(run, levels);
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int at = 0; at < 32; ++at) {
    const float error = levels.step * static_cast<float>(codes[at]) - levels.minimum - run[at];
    sum += error * error;
  }
  return sum;
}

/// The least-squares line through the weights over the codes that `levels` give them.
Levels refitted(const float* run, Levels levels) {
  const RunCodes codes = nearest_codes(run, levels);
  float code_sum = 0, code_squares = 0, weight_sum = 0, products = 0;
#pragma omp simd reduction(+ : code_sum, code_squares, weight_sum, products)
  for (int at = 0; at < 32; ++at) {
    const auto code = static_cast<float>(codes[at]);
    code_sum += code;
    code_squares += code * code;
    weight_sum += run[at];
    products += code * run[at];
  }
  const float spread = 32 * code_squares - code_sum * code_sum;
  if (spread == 0) return levels;
  const float step = (32 * products - code_sum * weight_sum) / spread;
  const float minimum = (step * code_sum - weight_sum) / 32;
  return minimum >= 0 ? Levels{step, minimum} : Levels{products / code_squares, 0};
}

/// Starts from levels that span a little more or less than the weights do.
Levels best_levels(const float* run) {
  const auto [lowest, highest] = std::minmax_element(run, run + 32);
  const float minimum = std::max(-*lowest, 0.0F);
  const float span = *highest + minimum;
  Levels best{span / 15, minimum};
  float least = squared_error(run, best);
  for (int stretch = -4; stretch <= 8; ++stretch) {
    const float step = span / (15 + 0.2F * static_cast<float>(stretch));
    const Levels levels = refitted(run, {step, minimum - (span - 15 * step) / 2});
    if (const float error = squared_error(run, levels); error < least && levels.step >= 0 && levels.minimum >= 0) {
      best = levels;
      least = error;
    }
  }
  return best;
}

/// The 6-bit multiples of `unit`, at most one from the nearest, that suit the run best.
std::array<int, 2> best_multiples(const float* run, Levels ideal, Levels unit) {
  const auto nearest = [](float value, float scale) {
    return static_cast<int>(std::clamp(value * inverse_of(scale) + 0.5F, 1.0F, 62.0F));
  };
  const int step = nearest(ideal.step, unit.step);
  const int minimum = nearest(ideal.minimum, unit.minimum);
  std::pair<float, std::array<int, 2>> best{INFINITY, {}};
  for (int index = 0; index < 9; ++index) {
    const std::array tried{step + index / 3 - 1, minimum + index % 3 - 1};
    best = std::min(best, {squared_error(run, {unit.step * tried[0], unit.minimum * tried[1]}), tried});
  }
  return best.second;
}

}  // namespace

bool write_q4_k(const float* weights, uint8_t* block) {
  // Nothing larger fits, and this keeps the sums of squares finite.
  if (!(std::abs(extreme_weight(weights, 256)) < 15 * 63 * 65520.0F)) return false;
  Levels ideal[8];
  Levels largest{0, 0};
  for (int run = 0; run < 8; ++run) {
    ideal[run] = best_levels(weights + 32 * run);
    largest = {std::max(largest.step, ideal[run].step), std::max(largest.minimum, ideal[run].minimum)};
  }
  std::fill_n(block, q4_k.block_bytes, 0);
  if (!write_half(largest.step / 63, block) || !write_half(largest.minimum / 63, block + 2)) return false;
  const Levels unit{half_to_float(read_bytes<uint16_t>(block)), half_to_float(read_bytes<uint16_t>(block + 2))};
  for (int run = 0; run < 8; ++run, weights += 32) {
    const auto [step, minimum] = best_multiples(weights, ideal[run], unit);
    block[4 + run % 4] |= run < 4 ? step : step / 16 << 6;
    block[8 + run % 4] |= run < 4 ? minimum : minimum / 16 << 6;
    if (run >= 4) block[8 + run] = step % 16 + minimum % 16 * 16;
    const RunCodes codes = nearest_codes(weights, {unit.step * step, unit.minimum * minimum});
    for (int at = 0; at < 32; ++at) block[16 + run / 2 * 32 + at] |= codes[at] << (run % 2 * 4);
  }
  return true;
}

}  // namespace tftune::formats
