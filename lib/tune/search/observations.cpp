#include "tune/search/observations.hpp"

#include <algorithm>
#include <limits>
#include <unordered_set>

namespace tftune {
namespace {

/// A fault counts as a cost of this rank among those that worked, not as the worst: the best configs often lie right
/// beside those that exceed a hardware limit.
constexpr float fault_rank = 0.75F;

/// From a rank between 0 and 1. It tells good configs apart more than bad ones.
float score_of(float rank) { return 3.6F * (std::log(1 + 2 * rank) - 0.65F); }

}  // namespace

std::vector<Observation> borrow(const std::vector<Evaluation>& history, size_t source, const Lattice& lattice) {
  std::vector<Observation> all;
  for (const Evaluation& evaluation : history) {
    const bool worked = evaluation.fault == Fault::none && std::isfinite(evaluation.cost);
    if (const auto point = lattice.nearest_point(evaluation.config))
      all.push_back({*point, worked ? evaluation.cost : HUGE_VAL, source});
  }
  std::ranges::stable_sort(all, {}, &Observation::cost);
  std::unordered_set<GridPoint> seen;
  std::erase_if(all, [&](const Observation& one) { return !seen.insert(one.point).second; });
  return all;
}

ScoreScale::ScoreScale(const std::vector<Observation>& observations) {
  for (const auto& [point, cost, source] : observations) {
    ranges_.resize(std::max(ranges_.size(), source + 1));
    if (std::isfinite(cost))
      ranges_[source] = {std::min(ranges_[source].lowest, cost), std::max(ranges_[source].highest, cost)};
  }
  for (const Observation& observation : observations) {
    if (std::isfinite(observation.cost)) log_ratios_.push_back(log_ratio(observation));
  }
  std::ranges::sort(log_ratios_);
}

double ScoreScale::log_ratio(const Observation& observation) const {
  const auto [lowest, highest] = ranges_[observation.source];
  if (observation.cost == lowest) return 0;
  // Costs that are not all above zero have no ratios. They are taken to span a factor of two.
  const double excess = (observation.cost - lowest) / (lowest > 0 ? lowest : highest - lowest);
  return std::log1p(std::fmin(excess, std::numeric_limits<double>::max()));
}

float ScoreScale::score(double log_ratio) const {
  const auto [first, last] = std::equal_range(log_ratios_.begin(), log_ratios_.end(), log_ratio);
  const auto twice_rank = static_cast<float>(first - log_ratios_.begin() + (last - log_ratios_.begin()));
  return score_of(twice_rank / static_cast<float>(2 * log_ratios_.size()));
}

float ScoreScale::score(const Observation& observation) const {
  if (std::isnan(observation.cost)) return NAN;
  return std::isinf(observation.cost) ? score_of(fault_rank) : score(log_ratio(observation));
}

}  // namespace tftune
