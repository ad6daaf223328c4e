#include "tune/statistics.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace tftune {
namespace {

/// The 97.5th percentile of Student's t. Past the table its last value serves, which errs on the wide side.
double student_t(size_t degrees_of_freedom) {
  constexpr std::array table{12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179};
  return table[std::min(degrees_of_freedom, table.size()) - 1];
}

}  // namespace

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

Ratio PairedSamples::ratio(size_t side, size_t reference) const {
  std::vector<double> medians;
  for (const auto& block : blocks_) {
    std::vector<double> logs(block.size());
    std::ranges::transform(block, logs.begin(),
                           [&](const auto& round) { return std::log(round[side] / round[reference]); });
    if (!logs.empty()) medians.push_back(median(logs));
  }
  const auto count = static_cast<double>(medians.size());
  const double mean = std::accumulate(medians.begin(), medians.end(), 0.0) / count;
  double squares = 0;
  for (const double value : medians) squares += (value - mean) * (value - mean);
  const double margin = student_t(medians.size() - 1) * std::sqrt(squares / (count - 1) / count);
  return {std::exp(mean), std::exp(mean - margin), std::exp(mean + margin)};
}

}  // namespace tftune
