#include "tune/search/power_laws.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace tftune {
namespace {

constexpr size_t fit_count = 3;

// The prior: the deviation of the exponents' random starts, and the variances of the parameters about their starts.
constexpr float start_deviation = 0.2F;
constexpr float exponent_variance = 0.5F;
constexpr float factor_variance = 4;

/// The first fit takes four times as many.
constexpr int fitting_steps = 8;
constexpr float first_step = 0.05F;
constexpr float longest_step = 0.3F;

/// The expected error of a log ratio. It grows with the cost, since slow configs need not be fitted closely.
float expected_error(float log_ratio) { return 0.12F + 0.2F * log_ratio; }

/// An error pulls no harder than one of this many times the expected error, since compilers make outliers.
constexpr float strongest_pull = 2;

}  // namespace

PowerLaws::PowerLaws(size_t coordinates, std::mt19937_64& random) : fits_(fit_count) {
  std::normal_distribution<float> exponents(0, start_deviation);
  for (Fit& fit : fits_) {
    fit.start.resize(coordinates);
    for (Terms& row : fit.start) std::ranges::generate(row, [&] { return exponents(random); });
    fit.start.emplace_back().fill(-1);
    fit.current = fit.start;
  }
}

PowerLaws::Terms PowerLaws::evaluate(const Parameters& parameters, const Features& coordinates) {
  Terms values = parameters.back();
  for (size_t index = 0; index < coordinates.size(); ++index) {
    for (size_t term = 0; term < terms; ++term) values[term] += parameters[index][term] * coordinates[index];
  }
  // The bounds keep the sum finite and above zero in single precision.
  for (float& value : values) value = std::exp(std::clamp(value, -60.0F, 60.0F));
  return values;
}

float PowerLaws::predict(const Features& coordinates) const {
  float sum = 0;
  for (const Fit& fit : fits_) {
    const Terms values = evaluate(fit.current, coordinates);
    sum += std::log(std::accumulate(values.begin(), values.end(), 0.0F));
  }
  return sum / fit_count;
}

/// Of the negative logarithm of the posterior.
PowerLaws::Parameters PowerLaws::gradient(const Fit& fit, const std::vector<Sample>& samples) {
  Parameters slopes(fit.start.size());
  for (size_t index = 0; index < slopes.size(); ++index) {
    const float variance = index + 1 < slopes.size() ? exponent_variance : factor_variance;
    for (size_t term = 0; term < terms; ++term)
      slopes[index][term] = (fit.current[index][term] - fit.start[index][term]) / variance;
  }
  for (const auto& [coordinates, log_ratio, weight] : samples) {
    const Terms values = evaluate(fit.current, coordinates);
    const float sum = std::accumulate(values.begin(), values.end(), 0.0F);
    const float error = expected_error(log_ratio);
    const float pull =
        weight * std::clamp((std::log(sum) - log_ratio) / error, -strongest_pull, strongest_pull) / error;
    for (size_t term = 0; term < terms; ++term) {
      const float slope = pull * (values[term] / sum);
      for (size_t index = 0; index < coordinates.size(); ++index) slopes[index][term] += slope * coordinates[index];
      slopes.back()[term] += slope;
    }
  }
  return slopes;
}

/// Each parameter has its own step, which grows while its slope keeps its sign and halves when the sign flips.
void PowerLaws::fit(const std::vector<Sample>& samples) {
  const int step_count = std::exchange(fitted_, true) ? fitting_steps : 4 * fitting_steps;
  for (Fit& fit : fits_) {
    Parameters steps(fit.start.size());
    for (int count = 0; count < step_count; ++count) {
      const Parameters slopes = gradient(fit, samples);
      for (size_t index = 0; index < steps.size(); ++index) {
        for (size_t term = 0; term < terms; ++term) {
          float& step = steps[index][term];
          const float slope = slopes[index][term];
          const float length = count == 0 ? first_step : std::abs(step) * (step * slope > 0 ? 1.2F : 0.5F);
          step = std::copysign(std::min(length, longest_step), slope);
          fit.current[index][term] -= step;
        }
      }
    }
  }
}

}  // namespace tftune
