#include "tune/search/surrogate.hpp"

#include <algorithm>
#include <cmath>

namespace tftune {
namespace {

/// The prior variance of the scores' unknown mean.
constexpr float level_variance = 1;

/// The part of that variance which all sources share.
constexpr float shared_level_variance = 0.7F;

/// For the nearest other source. It gives a correlation of 0.82.
constexpr float expected_source_distance = 0.2F;

/// A pending score is taken to be this many deviations worse than predicted, which spreads a batch out.
constexpr float pending_pessimism = 0.5F;

constexpr float expected_signal = 1;
constexpr float expected_noise = 0.02F;

/// Keeps the covariance well enough conditioned for single precision.
constexpr float least_noise = 1e-3F;

/// The standard deviation of each parameter's logarithm about the expected one.
constexpr float prior_spread = 1.0F;

/// The same for a source's distance. It is wider, since a source may be anything from a copy to useless.
constexpr float distance_spread = 2.0F;

/// Each call of learn() goes on from the last, so few steps are enough.
constexpr int learning_steps = 6;

float dot_product(const float* one, const float* other, size_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t index = 0; index < count; ++index) sum += one[index] * other[index];
  return sum;
}

/// Without `inline`, -O1 leaves this a call, and the loops around it are not vectorised.
inline float feature_gap(float one, float other) {
  const float gap = std::abs(one - other);
  return gap < 1 ? gap : 1;
}

}  // namespace

Surrogate::Surrogate(const std::vector<float>& weights, size_t other_sources)
    : expected_(weights), weights_(weights), distances_(other_sources + 1) {
  expected_.push_back(expected_signal);
  for (size_t source = 1; source <= other_sources; ++source)
    expected_.push_back(expected_source_distance * std::sqrt(static_cast<float>(source)));
  expected_.push_back(expected_noise);
  for (float& value : expected_) value = std::log(value);
  parameters_ = expected_;
  apply_parameters();
}

void Surrogate::apply_parameters() {
  for (size_t index = 0; index < weights_.size(); ++index) weights_[index] = std::exp(parameters_[index]);
  signal_ = std::exp(parameters_[weights_.size()]);
  for (size_t source = 1; source < distances_.size(); ++source)
    distances_[source] = std::exp(parameters_[weights_.size() + source]);
  noise_ = least_noise + std::exp(parameters_.back());
  clear();
}

void Surrogate::clear() {
  places_.clear();
  factor_.clear();
  solved_scores_.clear();
}

/// An exponential kernel, which has a kink at distance 0: run times are far from smooth.
float Surrogate::correlation(const Site& one, const Site& other) const {
  const float* const first = one.features.data();
  const float* const second = other.features.data();
  const float* const weights = weights_.data();
  const size_t count = weights_.size();
  float sum = one.source == other.source ? 0 : distances_[one.source] + distances_[other.source];
#pragma omp simd reduction(+ : sum)
  for (size_t index = 0; index < count; ++index) sum += weights[index] * feature_gap(first[index], second[index]);
  return std::exp(-sum);
}

void Surrogate::catch_up(Site& site) const {
  if (site.solved.empty()) site.solved.reserve(places_.size() + 1);
  for (size_t row = site.solved.size(); row < places_.size(); ++row) {
    const float level = site.source == places_[row].source ? level_variance : shared_level_variance;
    const float covariance = level + signal_ * correlation(site, places_[row]);
    const float value = (covariance - dot_product(factor_[row].data(), site.solved.data(), row)) / factor_[row][row];
    site.solved.push_back(value);
    site.explained += value * value;
  }
}

void Surrogate::observe(Site site) {
  catch_up(site);
  site.solved.push_back(
      std::sqrt(std::max(level_variance + signal_ - site.explained, 0.0F) + site.noise_factor * noise_));
  factor_.push_back(std::move(site.solved));
  places_.push_back(std::move(site));
}

void Surrogate::set_scores(std::span<const float> scores) {
  solved_scores_.resize(scores.size());
  for (size_t row = 0; row < scores.size(); ++row) {
    const float predicted = dot_product(factor_[row].data(), solved_scores_.data(), row);
    solved_scores_[row] = std::isnan(scores[row]) ? pending_pessimism : (scores[row] - predicted) / factor_[row][row];
  }
}

Surrogate::Prediction Surrogate::predict(Site& site) const {
  catch_up(site);
  return {dot_product(site.solved.data(), solved_scores_.data(), solved_scores_.size()),
          std::sqrt(std::max(level_variance + signal_ - site.explained, 0.0F) + noise_)};
}

float Surrogate::trust(size_t source) const { return std::exp(-2 * distances_[source]); }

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
        gradient.back() += excess * places_[row].noise_factor * (noise_ - least_noise) / 2;
        continue;
      }
      const float slope = excess * signal_ * correlation(places_[row], places_[column]);
      gradient[features] += slope;
      if (places_[row].source != places_[column].source) {
        // Source 0 has the distance 0, so it adds nothing to the signal's slope.
        for (const size_t source : {places_[row].source, places_[column].source})
          gradient[features + source] -= slope * distances_[source];
      }
      const float* const first = places_[row].features.data();
      const float* const second = places_[column].features.data();
      float* const sums = gradient.data();
#pragma omp simd
      for (size_t index = 0; index < features; ++index) sums[index] -= slope * feature_gap(first[index], second[index]);
    }
  }
  for (size_t index = 0; index < features; ++index) gradient[index] *= weights_[index];
  return gradient;
}

/// Each parameter has its own step, which grows while its slope keeps its sign and halves when the sign flips.
void Surrogate::learn(const std::vector<Site>& places, std::span<const float> scores) {
  std::vector<float> steps(parameters_.size(), 0.3F);
  std::vector<float> last_slopes(parameters_.size());
  clear();
  for (int step = 0; step < learning_steps; ++step) {
    for (const Site& place : places) observe(place);
    set_scores(scores);
    const std::vector<float> gradient = likelihood_gradient();
    for (size_t index = 0; index < parameters_.size(); ++index) {
      const bool distance = index > weights_.size() && index + 1 < parameters_.size();
      const float spread = distance ? distance_spread : prior_spread;
      const float slope = gradient[index] - (parameters_[index] - expected_[index]) / (spread * spread);
      if (step > 0) steps[index] *= slope * last_slopes[index] > 0 ? 1.2F : 0.5F;
      parameters_[index] += slope > 0 ? steps[index] : -steps[index];
      last_slopes[index] = slope;
    }
    apply_parameters();
  }
}

}  // namespace tftune
