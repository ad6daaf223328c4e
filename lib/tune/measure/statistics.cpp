#include "tune/measure/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tftune {
namespace {

/// The probability that Student's t lies within +-sqrt(degrees) tan(angle). For whole degrees it is a finite series.
double student_within(double angle, size_t degrees) {
  const double cosine = std::cos(angle);
  const bool odd = degrees % 2 == 1;
  double term = odd ? cosine : 1;
  double sum = 0;
  for (size_t power = degrees % 2; power + 2 <= degrees; power += 2) {
    sum += term;
    term *= cosine * cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  return odd ? (angle + std::sin(angle) * sum) * 2 / std::numbers::pi : std::sin(angle) * sum;
}

Ratio student_interval(const std::vector<double>& logs, double tail) {
  const auto count = static_cast<double>(logs.size());
  const double mean = std::accumulate(logs.begin(), logs.end(), 0.0) / count;
  double squares = 0;
  for (const double value : logs) squares += (value - mean) * (value - mean);
  const double margin = student_t(tail, logs.size() - 1) * std::sqrt(squares / (count - 1) / count);
  return {std::exp(mean), std::exp(mean - margin), std::exp(mean + margin)};
}

}  // namespace

double student_t(double tail, size_t degrees_of_freedom) {
  // Past 500 degrees the quantile hardly changes, and the cap only makes intervals slightly wider.
  const size_t degrees = std::min<size_t>(degrees_of_freedom, 500);
  double low = 0;
  double high = std::numbers::pi / 2;
  for (int step = 0; step < 50; ++step) {
    const double middle = (low + high) / 2;
    (student_within(middle, degrees) < 1 - 2 * tail ? low : high) = middle;
  }
  return std::sqrt(static_cast<double>(degrees)) * std::tan(high);
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double place = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - static_cast<double>(below));
}

size_t PairedSamples::blocks() const {
  return std::ranges::count_if(blocks_, [](const auto& block) { return !block.empty(); });
}

std::vector<double> PairedSamples::times(size_t side) const {
  std::vector<double> all;
  for (const auto& block : blocks_) {
    for (const auto& round : block) all.push_back(round[side]);
  }
  return all;
}

Ratio PairedSamples::ratio(size_t side, size_t reference, double tail) const {
  std::vector<double> medians;
  for (const auto& block : blocks_) {
    std::vector<double> logs(block.size());
    std::ranges::transform(block, logs.begin(),
                           [&](const auto& round) { return std::log(round[side] / round[reference]); });
    if (!logs.empty()) medians.push_back(median(logs));
  }
  return student_interval(medians, tail);
}

Ratio PairedSamples::ratio_of_best(size_t side, size_t reference) const {
  std::vector<double> logs;
  for (const auto& block : blocks_) {
    const auto best = [&](size_t of) {
      return std::ranges::min(block, {}, [&](const auto& round) { return round[of]; })[of];
    };
    if (!block.empty()) logs.push_back(std::log(best(side) / best(reference)));
  }
  return student_interval(logs, usual_tail);
}

}  // namespace tftune
