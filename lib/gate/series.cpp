#include "gate/series.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tune/measure/statistics.hpp"

namespace tftune {

std::optional<Ratio> Series::add(double log_ratio) {
  logs_.push_back(log_ratio);
  if (std::ssize(logs_) < std::lround(4 * std::exp2(looks_ / 2.0))) return std::nullopt;
  ++looks_;
  // Looks spend 1/3, 1/6, 1/10... of the error probability, so after k looks 2 / (k + 2) of it is left.
  return interval(2.0 / ((looks_ + 1) * (looks_ + 2)));
}

std::optional<Ratio> Series::last_look() const {
  return logs_.size() < 2 ? std::nullopt : std::optional(interval(2.0 / (looks_ + 2)));
}

// Tukey and McLaughlin's interval for a trimmed mean. Other load that spoils one block in eight has little effect.
Series::Estimate Series::estimate() const {
  std::vector<double> logs = logs_;
  std::ranges::sort(logs);
  const auto count = std::ssize(logs);
  const auto trimmed = count / 8;
  const auto kept = count - 2 * trimmed;
  const double estimate = std::accumulate(logs.begin() + trimmed, logs.end() - trimmed, 0.0) / kept;

  std::fill_n(logs.begin(), trimmed, logs[trimmed]);
  std::fill_n(logs.rbegin(), trimmed, logs[count - trimmed - 1]);
  const double mean = std::accumulate(logs.begin(), logs.end(), 0.0) / count;
  double squares = 0;
  for (const double value : logs) squares += (value - mean) * (value - mean);
  return {estimate, std::sqrt(squares / (kept * (kept - 1))), kept - 1};
}

Ratio Series::interval(double share) const {
  const auto [mean, error, degrees] = estimate();
  return {std::exp(mean), std::exp(mean - student_t(share * low_tail_, degrees) * error),
          std::exp(mean + student_t(share * high_tail_, degrees) * error)};
}

double Series::blocks_for(double reach) const {
  // The intervals of later looks reach about three standard errors, and the estimate may well be off by one more.
  return 4 + static_cast<double>(blocks()) * std::pow(4 * estimate().error / reach, 2);
}

}  // namespace tftune
