// The results that the models learn from, this search's and its neighbours', and the scale that they share.
#pragma once

#include <cmath>

#include "tune/search/lattice.hpp"

namespace tftune {

struct Observation {
  GridPoint point;
  double cost;        ///< NaN until the result is known; infinite after a fault.
  size_t source = 0;  ///< 0 for this search, and from 1 on for the neighbours.
};

/// A neighbour's history on this grid: each point once, the cheapest first. Some may be illegal here.
std::vector<Observation> borrow(const std::vector<Evaluation>& history, size_t source, const Lattice& lattice);

/// Turns costs into scores, which have a mean near 0 and a deviation near 1. A cost is divided by the lowest of its
/// source and then counts by its rank, so that neither a source's scale nor an outlier matters.
class ScoreScale {
 public:
  /// At least one of the observations must have worked.
  explicit ScoreScale(const std::vector<Observation>& observations);

  /// The logarithm of the cost over the lowest of its source, for one of the observations that worked.
  double log_ratio(const Observation& observation) const;

  float score(double log_ratio) const;

  /// NaN for a pending observation.
  float score(const Observation& observation) const;

 private:
  struct Range {
    double lowest = HUGE_VAL;
    double highest = -HUGE_VAL;
  };

  std::vector<Range> ranges_;       ///< For each source.
  std::vector<double> log_ratios_;  ///< Ascending.
};

}  // namespace tftune
