#include "tune/search/surrogate.hpp"

#include <algorithm>
#include <cmath>

namespace tftune {
namespace {

/// The prior variance of the scores' unknown mean.
constexpr float level_variance = 1;

constexpr float expected_signal = 1;
constexpr float expected_noise = 0.02F;

/// Keeps the covariance well enough conditioned for single precision.
constexpr float least_noise = 1e-3F;

/// The standard deviation of each parameter's logarithm about the expected one.
constexpr float prior_spread = 1.0F;

/// Each call of learn() goes on from the last, so few steps are enough.
constexpr int learning_steps = 10;

float dot_product(const float* one, const float* other, size_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t index = 0; index < count; ++index) sum += one[index] * other[index];
  return sum;
}

float feature_gap(float one, float other) {
  const float gap = std::abs(one - other);
  return gap < 1 ? gap : 1;
}

}  // namespace

Surrogate::Surrogate(const std::vector<float>& weights) : expected_(weights), weights_(weights) {
  expected_.insert(expected_.end(), {expected_signal, expected_noise});
  for (float& value : expected_) value = std::log(value);
  parameters_ = expected_;
  apply_parameters();
}

void Surrogate::apply_parameters() {
  for (size_t index = 0; index < weights_.size(); ++index) weights_[index] = std::exp(parameters_[index]);
  signal_ = std::exp(parameters_[weights_.size()]);
  noise_ = least_noise + std::exp(parameters_.back());
  clear();
}

void Surrogate::clear() {
  places_.clear();
  factor_.clear();
  solved_scores_.clear();
}

/// An exponential kernel, which has a kink at distance 0: run times are far from smooth.
float Surrogate::correlation(const Features& one, const Features& other) const {
  const float* const first = one.data();
  const float* const second = other.data();
  const float* const weights = weights_.data();
  const size_t count = weights_.size();
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t index = 0; index < count; ++index) sum += weights[index] * feature_gap(first[index], second[index]);
  return std::exp(-sum);
}

void Surrogate::catch_up(Site& site) const {
  for (size_t row = site.solved.size(); row < places_.size(); ++row) {
    const float covariance = level_variance + signal_ * correlation(site.features, places_[row]);
    const float value = (covariance - dot_product(factor_[row].data(), site.solved.data(), row)) / factor_[row][row];
    site.solved.push_back(value);
    site.explained += value * value;
  }
}

void Surrogate::observe(Features place) {
  Site site{std::move(place)};
  catch_up(site);
  site.solved.push_back(std::sqrt(std::max(level_variance + signal_ - site.explained, 0.0F) + noise_));
  factor_.push_back(std::move(site.solved));
  places_.push_back(std::move(site.features));
}

void Surrogate::set_scores(std::span<const float> scores) {
  solved_scores_.resize(scores.size());
  for (size_t row = 0; row < scores.size(); ++row) {
    const float predicted = dot_product(factor_[row].data(), solved_scores_.data(), row);
    solved_scores_[row] = std::isnan(scores[row]) ? 0 : (scores[row] - predicted) / factor_[row][row];
  }
}

Surrogate::Prediction Surrogate::predict(Site& site) const {
  catch_up(site);
  return {dot_product(site.solved.data(), solved_scores_.data(), solved_scores_.size()),
          std::sqrt(std::max(level_variance + signal_ - site.explained, 0.0F) + noise_)};
}

/// With K the covariance and a = inverse(K) scores, a parameter's slope is trace((a a' - inverse(K)) dK) / 2.
std::vector<float> Surrogate::likelihood_gradient() const {
  const size_t count = places_.size();
  // Column j of the factor's inverse, from its diagonal down.
  std::vector<std::vector<float>> inverse(count);
  std::vector<float> alpha(count);
  for (size_t column = 0; column < count; ++column) {
    std::vector<float>& values = inverse[column];
    values.resize(count - column);
    for (size_t row = column; row < count; ++row) {
      const float unit = row == column ? 1 : 0;
      values[row - column] =
          (unit - dot_product(&factor_[row][column], values.data(), row - column)) / factor_[row][row];
    }
    alpha[column] = dot_product(values.data(), &solved_scores_[column], count - column);
  }

  const size_t features = weights_.size();
  std::vector<float> gradient(parameters_.size());
  for (size_t row = 0; row < count; ++row) {
    for (size_t column = 0; column <= row; ++column) {
      const float excess =
          alpha[row] * alpha[column] - dot_product(inverse[row].data(), &inverse[column][row - column], count - row);
      if (column == row) {
        gradient[features] += excess * signal_ / 2;
        gradient.back() += excess * (noise_ - least_noise) / 2;
        continue;
      }
      const float slope = excess * signal_ * correlation(places_[row], places_[column]);
      gradient[features] += slope;
      const float* const first = places_[row].data();
      const float* const second = places_[column].data();
      float* const sums = gradient.data();
#pragma omp simd
      for (size_t index = 0; index < features; ++index) sums[index] -= slope * feature_gap(first[index], second[index]);
    }
  }
  for (size_t index = 0; index < features; ++index) gradient[index] *= weights_[index];
  return gradient;
}

/// Each parameter has its own step, which grows while its slope keeps its sign and halves when the sign flips.
void Surrogate::learn(const std::vector<Features>& places, std::span<const float> scores) {
  std::vector<float> steps(parameters_.size(), 0.3F);
  std::vector<float> last_slopes(parameters_.size());
  clear();
  for (int step = 0; step < learning_steps; ++step) {
    for (const Features& place : places) observe(place);
    set_scores(scores);
    const std::vector<float> gradient = likelihood_gradient();
    for (size_t index = 0; index < parameters_.size(); ++index) {
      const float slope = gradient[index] - (parameters_[index] - expected_[index]) / (prior_spread * prior_spread);
      if (step > 0) steps[index] *= slope * last_slopes[index] > 0 ? 1.2F : 0.5F;
      parameters_[index] += slope > 0 ? steps[index] : -steps[index];
      last_slopes[index] = slope;
    }
    apply_parameters();
  }
}

}  // namespace tftune
